import numpy as np
import pytest
from scipy.special import softmax

from robusta_cli.select.candidates import calibrate, threshold


def test_the_threshold_allows_what_the_rate_does_and_splits_no_tie():
    assert threshold(np.arange(100.0), 0.05) == 94.5
    assert threshold(np.array([0.0] * 90 + [1] * 8 + [3] * 2), 0.05) == 2
    assert 99 < threshold(np.arange(100.0), 0.001) < 99.01
    assert threshold(np.arange(4.0), 0.25, np.array([1, 1, 1, 9.0])) > 3


def test_calibration_recovers_a_known_temperature_and_prior():
    rng = np.random.default_rng(0)
    scores = 4 * rng.normal(size=(20000, 3))
    truth = softmax(0.5 * scores + [0, 1, -1], axis=1)
    labels = (truth.cumsum(1) < rng.random((len(truth), 1))).sum(1)
    calibration = calibrate(scores, labels, np.ones(len(labels)), biased=True)
    assert calibration.scale == pytest.approx(0.5, abs=0.02)
    assert np.abs(calibration(scores) - truth).max() < 0.03
    plain = calibrate(scores, labels, np.ones(len(labels)), biased=False)
    assert np.array_equal(plain(scores).argmax(1), scores.argmax(1))
