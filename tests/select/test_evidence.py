"""The rivals' rankings and the columns' substitutes, on tables whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from robusta_cli.select.evidence import RANKINGS, substitutes
from robusta_cli.select.settings import SelectSettings
from robusta_cli.select.task import SelectTask
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions


def task_of(frame):
    return SelectTask.of(
        prepare(frame, TableOptions(target="y")), SelectSettings.from_keys({}), None
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["LASSO", "Top k by mutual information"])
def test_a_ranking_finds_the_number_and_the_category_that_tell_the_class(name, classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=900)
    frame = pd.DataFrame(rng.normal(size=(900, 4)).round(3)).add_prefix("noise")
    frame.insert(1, "town", rng.choice(list("pqrstu"), 900))
    frame["kind"] = np.array(list("abc"))[
        np.where(rng.random(900) < 0.7, y, rng.integers(3, size=900))
    ]
    frame["huge"] = 1e6 * rng.normal(1.5 * y)
    task = task_of(frame.assign(y=y))
    first, second, *_ = dict.fromkeys(RANKINGS[name](task, 2))
    assert {task.table.schema.names[first], task.table.schema.names[second]} == {"kind", "huge"}


def test_a_substitute_is_correlated_as_a_whole_and_not_by_one_rare_level():
    rng = np.random.default_rng(0)
    size = rng.normal(size=2000)
    town = rng.choice(["Bonn", "Ulm", "Kiel", "none"], 2000, p=[0.33, 0.33, 0.32, 0.02])
    frame = pd.DataFrame(
        {
            "size": size,
            "town": town,
            "opposite": -size + rng.normal(0, 0.5, 2000),
            "code": pd.Series(town).str[:2],
            "street": np.where(town == "none", "none", rng.choice(["High", "Low"], 2000)),
            "noise": rng.normal(size=2000),
        }
    )
    (of_size,), (of_town,) = substitutes(
        task_of(frame.assign(y=rng.integers(2, size=2000))), [0, 1]
    )
    assert of_size == {"name": "opposite", "correlation": pytest.approx(1.25**-0.5, abs=0.02)}
    assert of_town == {"name": "code", "correlation": pytest.approx(1, abs=1e-4)}
