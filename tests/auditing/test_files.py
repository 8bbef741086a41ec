"""The audit of a file, against brute force through the library's own predict on that file."""

import catboost
import numpy as np
import pandas as pd
import pytest
from odd_files import CODE, SEEDS, THREAT, odd_table, saved, within_reach
from zoo import histogram, lgbm, xgb

from robusta_cli import audit

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]
AUDITED = 60


def catboost_model():
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoostClassifier(
        8, 0.8, 3, cat_features=["place", "member"], one_hot_max_size=9, **quiet
    )


LIBRARIES = {
    "lightgbm": lgbm,
    "xgboost": lambda: xgb(enable_categorical=True),
    "scikit-learn": histogram,
    "catboost": catboost_model,
}


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_audit_of_a_file_equals_brute_force(seed, library, suffix, coded):
    rng = np.random.default_rng([seed, len(library), len(suffix), coded])
    hashes = library == "catboost"  # it refuses a blank level, as XGBoost does an infinity
    table = odd_table(rng, blank_levels=not hashes, infinities=library != "xgboost")
    training = saved(table, f"train{suffix}")
    rows = saved(table[:AUDITED], f"rows{suffix}")
    places = sorted(training.place.dropna().unique())

    def typed(frame):
        frame = frame.drop(columns="label")
        frame["count"] = frame["count"].mask(coded & (frame["count"] == CODE))
        if hashes:
            return frame
        place = pd.Categorical(frame.place, places)
        return frame.assign(place=place, member=frame.member.astype(float))

    model = LIBRARIES[library]().fit(typed(training), training.label)
    keys = {"missing": str(CODE)} if coded else {}
    found = audit(model, f"rows{suffix}", "label", THREAT, train=f"train{suffix}", **keys)

    rows["count"] = typed(rows)["count"]
    if hashes:
        tried = within_reach(rows, [*places, "unseen"], [False, True, "unseen"])
    else:
        tried = within_reach(rows, [*places, np.nan], [False, True, np.nan])
    holds = (tried.label == model.predict(typed(tried))).groupby(level=0).all()
    clean = rows.label == model.predict(typed(rows))
    assert 0 < holds.sum() < clean.sum()
    assert found.clean == pytest.approx(100 * clean.mean())
    assert found.verdicts.certified.tolist() == holds.tolist(), found.notes
    assert found.white_box == found.certified
