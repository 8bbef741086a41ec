"""`model=robust_trees`: stock LightGBM, trained on a bound of its own worst case.

Each movable number goes in twice, one copy constrained to raise the score and one to lower it, so
that f(x) = g(x, x). On a box, f then lies between g(low, high) and g(high, low), and training on
those corners is plain monotone boosting.

Flips, fills and deletions are no box. So between stages the exact search attacks the trees so far,
and each evasion adds a box with those made.
"""

import numpy as np

from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import stratified_split
from robusta_cli.threats.region import Region
from robusta_cli.trees.boosting import Boosting
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.objective import Boxes, evaded, stretched, unswapped
from robusta_cli.trees.tuning import tuned

MARGIN = 0.25  # unless `model.margin` says otherwise
HELD_OUT = 0.3  # of the rows, to choose the parameters on
STAGES = 6  # with a search between each two


def fit(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """Return trees for the rows of `region`, and how far each feature lowered their loss.

    They read the first `width` features, by default all.
    """
    threat = region.threat
    width = width or region.x.shape[1]
    rng = np.random.default_rng(0)
    region = stretched(region, MARGIN if settings.margin is None else settings.margin, rng)
    boxes = unswapped(region)
    if settings.clean_weight == 1:
        boxes = Boxes(boxes.rows[:0], boxes.low[:0], boxes.high[:0])
    priors = np.bincount(region.labels, weights, len(threat.attackers)) / weights.sum()
    with np.errstate(divide="ignore"):
        base = np.log(priors)
    boosting = Boosting(threat.schema.subset(range(width)), region.x, region.labels, base, boxes)
    if not len(boosting.scored):
        return boosting.forest(), boosting.gains()

    held_out = np.ones(len(region), bool)
    held_out[stratified_split(region.labels, (1 - HELD_OUT, HELD_OUT), 0)[0]] = False
    parameters = tuned(region, weights, held_out, settings.lightgbm)
    rounds = np.arange(parameters.pop("num_iterations"))
    can_swap = (region.can_swap | region.can_blank)[:, :width].any()
    searches = settings.evasions and can_swap and len(boxes.rows) > 0
    corners = [boosting.corners(boxes)]
    for stage in np.array_split(rounds, min(len(rounds), STAGES) if searches else 1):
        if boosting.boosters:
            corners.append(boosting.corners(evaded(boosting.forest(), region, rng)))
        boosting.train_on(corners, settings.clean_weight, parameters)
        boosting.grow(len(stage), weights.astype(np.float32))
    return boosting.forest(), boosting.gains()


def fit_plain(
    region: Region, weights: np.ndarray, settings: ModelSettings, width: int | None = None
) -> tuple[Forest, np.ndarray]:
    """`model=boosting`: the same trees undefended, as users would otherwise ship."""
    return fit(region, weights, settings.updated(clean_weight=1), width)
