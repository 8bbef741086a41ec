"""The operating point of an audit."""

import numpy as np
import pytest
from sklearn import linear_model, svm
from sklearn.model_selection import FixedThresholdClassifier
from zoo import NUMERIC, lgbm, table

from robusta_cli import RobustaError, audit

ROWS, LABELS = table(300, 2, np.random.default_rng(0))
X, Y = ROWS[NUMERIC].fillna(0), np.array(["ham", "spam"])[LABELS]
MODEL = linear_model.LogisticRegression().fit(X, Y)
STILL = {"eps": 0, "flips": 0}


def stated(model=MODEL, threat=STILL, **keys):
    found = audit(model, X, Y, threat, **keys)
    return found.model.point.in_words(found.table.labels)


def test_the_threshold_is_stated_with_where_it_came_from():
    assert "“spam” from a probability of 0.5. That threshold is the usual" in stated()
    own = FixedThresholdClassifier(MODEL, threshold=0.3, pos_label="ham").fit(X, Y)
    assert "“ham” from a probability of 0.3. That threshold is the model's own" in stated(own)
    assert "“spam” from a probability of 0.7" in stated(own, positive="spam")
    asked = stated(own, STILL | {"attackers": ["spam"]}, positive="spam", threshold=0.2)
    assert "“spam” from a probability of 0.2. That threshold is as asked" in asked
    assert "set on the audited rows, so that at most 5%" in stated(positive="spam", fpr=0.05)


@pytest.mark.parametrize("model", [MODEL, lgbm().fit(X, Y)])
@pytest.mark.parametrize("fpr", [0, 0.05, 0.3])
def test_fpr_gives_the_most_recall_within_its_false_alarms(model, fpr):
    found = audit(model, X, Y, STILL | {"attackers": ["spam"]}, fpr=fpr)
    scores = model.predict_proba(X)[:, 1]
    fitting = [each for each in [*scores, 1] if np.mean(scores[Y == "ham"] >= each) <= fpr]
    assert ((scores >= found.threshold) == (scores >= min(fitting))).all()
    assert found.recall["spam"]["certified"] == pytest.approx(
        100 * np.mean(scores[Y == "spam"] >= min(fitting)), abs=1e-3
    )


def test_a_score_is_the_models_own_probability():
    model = audit(MODEL, X, Y, STILL).model
    assert model.confidence(X.to_numpy(), 1) == pytest.approx(MODEL.predict_proba(X)[:, 1])
    machine = svm.LinearSVC().fit(X, Y)
    model = audit(machine, X, Y, STILL).model
    assert model.confidence(X.to_numpy(), 0) == pytest.approx(-machine.decision_function(X))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"threshold": 0.2}, "Say which class"),
        ({"positive": "eggs"}, "the classes are 'ham', 'spam'"),
        ({"positive": "spam", "threshold": 0.2, "fpr": 0.1}, "not both"),
        ({"positive": "spam", "threshold": 20}, "at most 1"),
        ({"positive": "spam", "threshold": np.nan}, "a finite number"),
        ({"positive": "spam", "fpr": 1}, "under 1"),
        ({"positive": "spam", "fpr": 0.1, "model": svm.LinearSVC().fit(X, Y)}, "gives none"),
    ],
)
def test_a_bad_operating_point_is_refused(keys, message):
    with pytest.raises(RobustaError, match=message):
        stated(**keys)
