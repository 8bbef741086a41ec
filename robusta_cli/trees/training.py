"""`model=robust_trees`: stock LightGBM, trained on a bound of its own worst case.

Each movable number goes in twice, one copy constrained to raise the score and one to lower it, so
that f(x) = g(x, x). On a box, f then lies between g(low, high) and g(high, low), and training on
those corners is plain monotone boosting.

Flips and deletions are no box. So between stages the exact search attacks the trees so far, and
each evasion adds a box with its flips and deletions made.
"""

import numpy as np

from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import stratified_split
from robusta_cli.threats.region import Region
from robusta_cli.trees.boosting import Boosting
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.objective import Boxes, evaded, unswapped

STAGE = 8  # the rounds between two searches, and two looks at the rows that are set aside
MOST_STAGES = 24
SMALL_STAGES = 5  # for rows that are too few to tell when to stop
MOST_TREES = 1000  # each round grows a tree for each class
ASIDE = 0.15
LEAST_ROWS = 2000
LEAST_GAIN = 0.005  # of the loss on those rows, in a stage


def fit(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """Return trees for the rows of `region`, and how far each feature lowered their loss.

    They read the first `width` features, by default all. They grow while the loss falls on rows
    that are set aside, and then two stages on all rows.
    """
    training = _Training(region, weights, settings, width or region.x.shape[1])
    boosting = training.boosting
    if not len(boosting.scored):
        return boosting.forest(), boosting.gains()
    most_rounds = MOST_TREES // len(boosting.scored)
    rounds = max(1, min(STAGE, most_rounds // SMALL_STAGES))
    last_stages = SMALL_STAGES
    if len(region) >= LEAST_ROWS:
        last_stages = 2
        aside = np.zeros(len(region), bool)
        aside[stratified_split(region.labels, (1 - ASIDE, ASIDE), 0)[1]] = True
        before = np.inf
        for _ in range(min(MOST_STAGES, most_rounds // rounds) - last_stages):
            training.grow(rounds, weights * ~aside)
            loss = boosting.objective.loss(boosting.scores, weights * aside)
            if loss >= before * (1 - LEAST_GAIN):
                break
            before = loss
    for _ in range(last_stages):
        training.grow(rounds, weights)
    return boosting.forest(), boosting.gains()


def fit_plain(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """`model=boosting`: the same trees undefended, as users would otherwise ship."""
    return fit(region, weights, settings.updated(clean_weight=1), width)


class _Training:
    """Holds the boxes that the trees are trained on, and adds those of evasions."""

    def __init__(
        self, region: Region, weights: np.ndarray, settings: ModelSettings, width: int
    ) -> None:
        threat = region.threat
        self.region = region
        self.settings = settings
        self.rng = np.random.default_rng(0)
        boxes = unswapped(region)
        if settings.clean_weight == 1:
            boxes = Boxes(boxes.rows[:0], boxes.low[:0], boxes.high[:0])
        priors = np.bincount(region.labels, weights, len(threat.attackers)) / weights.sum()
        with np.errstate(divide="ignore"):
            base = np.log(priors)
        schema = threat.schema.subset(range(width))
        self.boosting = Boosting(schema, region.x, region.labels, base, boxes)
        self.boxes = [self.boosting.corners(boxes)]
        can_swap = (threat.flippable | threat.deletable)[:width].any()
        self.searches = settings.evasions and can_swap and len(boxes.rows) > 0

    def grow(self, rounds: int, weights: np.ndarray) -> None:
        boosting = self.boosting
        if not boosting.boosters:
            boosting.train_on(self.boxes, self.settings.clean_weight)
        elif self.searches:
            self.boxes.append(boosting.corners(evaded(boosting.forest(), self.region, self.rng)))
            boosting.train_on(self.boxes, self.settings.clean_weight)
        boosting.grow(rounds, weights.astype(np.float32))
