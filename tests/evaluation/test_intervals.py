import numpy as np
import pytest
from scipy.stats import binomtest

from robusta_cli.presentation.intervals import interval, paired


@pytest.mark.parametrize("hits", [0, 7, 40])
def test_is_wilsons_interval(hits):
    expected = binomtest(hits, 40).proportion_ci(method="wilson")
    found = interval(np.arange(40) < hits)
    assert found == pytest.approx((2.5 * hits, 100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize("balanced", [False, True])
def test_the_intervals_cover_the_truth_nineteen_times_in_twenty(balanced):
    rng, labels = np.random.default_rng(0), np.arange(200) < 40
    chances = np.where(labels, 0.6, 0.9)
    truth = 75 if balanced else 84
    covered = []
    for _ in range(600):
        draws = rng.random(200)
        own = interval(draws < chances, labels, balanced)
        lead = paired(draws < chances, draws < chances - 0.1, labels, balanced)
        covered.append([own.low <= truth <= own.high, lead.low <= 10 <= lead.high])
    assert np.mean(covered, 0) == pytest.approx([0.955, 0.955], abs=0.03)


def test_pairing_sees_a_lead_that_separate_intervals_would_hide():
    ahead, behind = np.arange(400) < 212, np.arange(400) < 200
    assert interval(ahead).low < interval(behind).high
    assert paired(ahead, behind).low > 0
    assert paired(ahead, ahead).low <= 0 <= paired(ahead, ahead).high
