import numpy as np
import pytest
from scipy.special import softmax

from robusta_cli.readers.operating_point import threshold_for_fpr
from robusta_cli.select.candidates import calibrate


def test_new_rows_pass_the_threshold_at_the_rate_asked():
    """Of uniform scores, the share above a threshold is one less that threshold."""
    samples = np.random.default_rng(0).random((2000, 59))
    rates = [1 - threshold_for_fpr(scores, 0.05) for scores in samples]
    assert 0.04 < np.mean(rates) < 0.0515


def test_the_threshold_splits_no_tie_and_heeds_weights():
    assert 1 < threshold_for_fpr(np.array([0.0] * 90 + [1] * 8 + [3] * 2), 0.05) <= 3
    assert threshold_for_fpr(np.arange(40.0), 0.25, np.r_[[1] * 39, 15.0]) > 39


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
