"""`model=robust_trees`: stock LightGBM, trained on a bound of its own worst case.

Each movable number goes in twice, one copy constrained to raise the score and one to lower it, so
that f(x) = g(x, x). On a box, f then lies between g(low, high) and g(high, low), and training on
those corners is plain monotone boosting.

Flips and deletions are no box. So before each stage, a row gets a second box, with those of them
made that now harm it most.
"""

import numpy as np

from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import stratified_split
from robusta_cli.threats.region import Region
from robusta_cli.trees.boosting import Boosting
from robusta_cli.trees.boxes import Swaps, unswapped
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.objective import log_odds

STAGE = 16  # the rounds between two looks at the rows that are set aside
MOST_STAGES = 12
MOST_TREES = 1000  # each round grows a tree for each class
ASIDE = 0.15
LEAST_ROWS = 2000  # fewer cannot tell when to stop, and get two stages
LEAST_GAIN = 0.01  # of the loss on those rows, in a stage


def fit(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """Return trees for the rows of `region`, and how far each feature lowered their loss.

    They read the first `width` features, by default all. They grow while the loss falls on rows
    that are set aside, and then one stage on all rows.
    """
    training = _Training(region, weights, settings, width or region.x.shape[1])
    boosting = training.boosting
    if not len(boosting.scored):
        return boosting.forest(), boosting.gains()
    most_rounds = MOST_TREES // len(boosting.scored)
    rounds = max(1, min(STAGE, most_rounds // 2))
    stages = min(MOST_STAGES, most_rounds // rounds) if len(region) >= LEAST_ROWS else 2
    weights = weights.astype(np.float32)
    aside = np.zeros(len(region), bool)
    if stages > 2:
        aside[stratified_split(region.labels, (1 - ASIDE, ASIDE), 0)[1]] = True
    before = np.inf
    for _ in range(max(1, stages - 1)):
        training.stage(rounds, weights * ~aside)
        loss = boosting.objective.loss(boosting.scores, weights * aside)
        if loss >= before * (1 - LEAST_GAIN):
            break
        before = loss
    training.stage(rounds, weights)
    return boosting.forest(), boosting.gains()


def fit_plain(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """`model=boosting`: the same trees undefended, as users would otherwise ship."""
    return fit(region, weights, settings.updated(clean_weight=1), width)


class _Training:
    """Holds the boxes that the trees are trained on, and renews those with swaps."""

    def __init__(
        self, region: Region, weights: np.ndarray, settings: ModelSettings, width: int
    ) -> None:
        threat = region.threat
        self.settings = settings
        self.boxes = unswapped(region, width)
        if settings.clean_weight == 1:
            self.boxes = self.boxes[:0]
        with np.errstate(divide="ignore"):
            base = np.log(
                np.bincount(region.labels, weights, len(threat.attackers)) / weights.sum()
            )
        self.boosting = Boosting(
            threat.schema.subset(range(width)), region.x[:, :width], region.labels, base, self.boxes
        )
        self.swaps = None
        if len(self.boxes) and (threat.flippable | threat.deletable)[:width].any():
            self.swaps = Swaps(region, width, np.random.default_rng(0))
            # Each swap's box, and then each row's own to compare it with.
            self.probes = self.swaps.singly() + self.boxes
            self.probe_inputs = self.boosting.corners(self.probes)
            self.probe_scores = 0.0

    def stage(self, rounds: int, weights: np.ndarray) -> None:
        boosting = self.boosting
        if self.swaps and self.settings.evasions:
            for half in (rounds // 2, rounds - rounds // 2):
                boosting.train_on(
                    self.boxes + self.swaps.worst(self._harms(self.swaps)),
                    self.settings.clean_weight,
                )
                boosting.grow(half, weights)
            return
        if not boosting.boosters:
            swapped = self.swaps.worst(self._harms(self.swaps)) if self.swaps else self.boxes[:0]
            boosting.train_on(self.boxes + swapped, self.settings.clean_weight)
        boosting.grow(rounds, weights)

    def _harms(self, swaps: Swaps) -> np.ndarray:
        """Return how far each swap lowers the odds of its row's class. Before any tree, guess."""
        boosting = self.boosting
        if not boosting.boosters:
            return np.random.default_rng(0).random(len(swaps.table))
        self.probe_scores += boosting.raw_scores(self.probe_inputs, first_booster=-1)
        odds = log_odds(self.probe_scores + boosting.start, boosting.labels[self.probes.rows])
        swapped, own = np.split(odds, [len(swaps.table)])
        return own[self.boxes.rows.searchsorted(swaps.table.row)] - swapped
