"""The operating point of an audit."""

import numpy as np
import pytest
from sklearn import linear_model, svm
from sklearn.model_selection import FixedThresholdClassifier
from zoo import NUMERIC, lgbm, table

from robusta_cli import RobustaError, audit
from robusta_cli.readers.operating_point import threshold_for_fpr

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
@pytest.mark.parametrize("fpr", [0.01, 0.05, 0.3])
def test_fpr_gives_the_most_recall_within_its_false_alarms(model, fpr):
    found = audit(model, X, Y, STILL | {"attackers": ["spam"]}, fpr=fpr)
    scores = model.predict_proba(X)[:, 1]
    ham = np.append(scores[Y == "ham"], np.inf)  # a new row might be an alarm
    fitting = [score for score in [*scores, 1] if np.mean(ham >= score) <= fpr]
    assert ((scores >= found.threshold) == (scores >= min(fitting))).all()
    assert found.recall["spam"]["certified"] == pytest.approx(
        100 * np.mean(scores[Y == "spam"] >= min(fitting)), abs=1e-3
    )


@pytest.mark.parametrize(("rows", "fpr"), [(19, 0.05), (39, 0.05), (50, 0.1), (7, 0.3)])
def test_the_false_alarm_rate_holds_on_a_new_row(rows, fpr):
    """Each of the scores in turn is the new one, so the mean is the expectation."""
    scores = np.random.default_rng(rows).normal(size=rows + 1)
    alarms = [
        score >= threshold_for_fpr(np.delete(scores, new), fpr) for new, score in enumerate(scores)
    ]
    assert fpr - 2 / (rows + 1) < np.mean(alarms) <= fpr


def test_a_threshold_lies_halfway_between_scores_and_follows_weights():
    scores = np.arange(19.0)
    assert threshold_for_fpr(scores, 0.1) == 17.5
    assert threshold_for_fpr(scores, 0.1, np.full(19, 0.1)) == 17.5
    assert threshold_for_fpr(scores, 0.05, others=[3, 20, 30]) == 19
    assert threshold_for_fpr(scores, 0.15, np.where(scores < 14, 1, 0.1)) == 13.5
    assert threshold_for_fpr(np.r_[np.zeros(16), 0.3, 0.1 + 0.2, 1], 0.15) == pytest.approx(0.65)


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
        ({"positive": "spam", "fpr": 0}, "above 0"),
        ({"positive": "spam", "fpr": 0.001}, "fpr=0.001 needs at least 999 rows"),
        ({"positive": "spam", "fpr": 0.1, "model": svm.LinearSVC().fit(X, Y)}, "gives none"),
    ],
)
def test_a_bad_operating_point_is_refused(keys, message):
    with pytest.raises(RobustaError, match=message):
        stated(**keys)
