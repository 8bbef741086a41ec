"""A model as a detector: its false alarms, and how well its scores rank the positive class."""

from dataclasses import dataclass

import numpy as np

from robusta_cli.report.scores import Estimate

RESAMPLES = 200
CURVE_POINTS = 150


@dataclass(frozen=True)
class Curves:
    """Shares, thinned to a few hundred points."""

    false_alarms: list[float]
    recall: list[float]
    precision: list[float]


@dataclass(frozen=True)
class Detection:
    positive: str
    fpr: float | None  # the share that was asked for
    false_alarms: Estimate
    attacked_false_alarms: Estimate
    roc_auc: Estimate
    average_precision: Estimate
    precision: float | None
    curves: Curves


class Ranking:
    """The rows by falling score, with equal scores in one rank."""

    def __init__(self, scores: np.ndarray, is_positive: np.ndarray) -> None:
        values, ranks = np.unique(-scores, return_inverse=True)
        self.count = len(values)
        self.positives = ranks[is_positive]
        self.negatives = ranks[~is_positive]

    def _by_rank(self, ranks: np.ndarray) -> np.ndarray:
        return np.bincount(ranks, minlength=self.count)

    def curves(self) -> Curves:
        caught = self._by_rank(self.positives).cumsum()
        alarms = self._by_rank(self.negatives).cumsum()
        # The low false-alarm rates are the ones that matter, so the points crowd there.
        by_alarms = alarms.searchsorted(np.geomspace(0.5, alarms[-1] + 0.5, CURVE_POINTS)) - 1
        by_recall = caught.searchsorted(np.linspace(0, caught[-1], CURVE_POINTS))
        kept = np.union1d(by_alarms, by_recall).clip(0, self.count - 1)
        shares = np.array([alarms / alarms[-1], caught / caught[-1], caught / (caught + alarms)])
        return Curves(*shares[:, kept].round(6).tolist())

    def areas(self) -> list[Estimate]:
        """Return ROC AUC and average precision, with 95% intervals by a bootstrap within each
        class. scikit-learn's two functions would sort the rows again for each resample."""
        rng = np.random.default_rng(0)
        sides = self.positives, self.negatives
        draws = [
            self._areas(*(rng.choice(side, len(side)) for side in sides)) for _ in range(RESAMPLES)
        ]
        figures = np.vstack([self._areas(*sides), np.quantile(draws, (0.025, 0.975), axis=0)])
        return [Estimate(*area) for area in figures.T.tolist()]

    def _areas(self, positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
        hits = self._by_rank(positives)
        alarms = self._by_rank(negatives)
        caught = hits.cumsum()
        roc = alarms @ (caught - hits / 2) / len(negatives)
        precision = hits @ (caught / np.maximum(caught + alarms.cumsum(), 1))
        return 100 * roc / len(positives), 100 * precision / len(positives)
