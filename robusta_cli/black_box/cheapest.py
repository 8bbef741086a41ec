"""Making evasions cheap and plain: the least cost, no needless change, and short decimals."""

import time
from contextlib import suppress

import torch
from torch import Tensor

from robusta_cli.attacks.edit import same
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim
from robusta_cli.black_box.decimals import shortened
from robusta_cli.black_box.enumeration import CHEAPEST_VARIANT
from robusta_cli.classifiers.base import Classifier
from robusta_cli.progress import Progress
from robusta_cli.verify.chain import verify
from robusta_cli.verify.trees import CHEAPEST_WORK, branch_and_bound

HALVINGS = 12
SHARES = (1e-3, -1e-3, 1e-5, -1e-5, 1e-8)  # of a move, by which it may grow, or else shrink
LEAST_SECONDS = 2.0  # for thinning and rounding, even when no time is given


def cheapened(
    classifier: Classifier,
    region: TensorRegion,
    evasions: Tensor,
    seconds: float,
    progress: Progress,
) -> tuple[Tensor, Tensor]:
    """Return better `evasions` of float64 rows, and for each row a cost that none can be under.

    The least cost is found for trees, and where every allowed row can be tried.
    """
    started, threat = time.monotonic(), region.threat
    work = _Evasions(Victim(classifier), region, evasions.clone())
    rest, floors = torch.arange(len(evasions)).to(region.labels), evasions.new_zeros(len(evasions))
    work.victim.deadline = started + 0.4 * seconds
    exact = branch_and_bound(CHEAPEST_WORK, progress, cheapest=True)
    if not (trees := exact.supports(classifier, threat)):
        exact = CHEAPEST_VARIANT
        with suppress(OutOfTime):
            if threat.ball:  # where each change adds to the cost
                work.thin(rest)
            work.shrink(rest)
    if exact.supports(classifier, threat):
        found = verify(classifier, region, [exact], deadline=started + 0.7 * seconds)
        new, old = (region.cost(each) for each in (found.examples, work.points))
        better = found.broken & (new <= old * (1 + 1e-9))
        work.points[better], rest = found.examples[better], rest[~(better & trees)]
        assert found.floors is not None
        floors = found.floors.masked_fill(found.safe, 0).minimum(old)
    left = max(LEAST_SECONDS, started + seconds - time.monotonic())
    with suppress(OutOfTime):
        work.victim.deadline = time.monotonic() + left / 2
        work.thin(rest)
    with suppress(OutOfTime):
        work.victim.deadline += left / 2
        work.shorten()
    return work.points, floors


class _Evasions:
    """Each method changes `points` in place, so that running out of time loses nothing."""

    def __init__(self, victim: Victim, region: TensorRegion, points: Tensor) -> None:
        self.victim, self.region, self.points = victim, region, points

    def _offer(self, rows: Tensor, tried: Tensor, mending: bool = False) -> Tensor:
        """Take the `tried` rows that are allowed, or can be mended, and still evade."""
        part = self.region[rows]
        tried = part.repair(tried) if mending else part.follow(tried)
        good = part.allows(tried)
        if good.any():
            good[good.clone()] = self.victim.fooled(tried[good], part.labels[good])
        self.points[rows[good]] = tried[good]
        return good

    def thin(self, rows: Tensor) -> None:
        """Undo each change that an evasion does not need."""
        x, layout = self.region.x, self.region.layout
        changed = ~same(self.points[rows], x[rows]) & ~layout.derived
        for feature in layout.feature[changed.any(0)].unique():
            own = layout.feature == feature
            some = rows[changed[:, own].any(1)]
            self._offer(some, torch.where(own, x[some], self.points[some]))

    def shrink(self, rows: Tensor) -> None:
        """Bisect: in a ball, along the line to the row; and otherwise, on the size of the box."""
        part, start = self.region[rows], self.points[rows]
        layout, (down, up) = part.layout, part.threat.box.allowance(part.x)
        moved = ~(same(start, part.x) | part.deleted(start) | layout.category | layout.derived)
        if not moved.any():
            return
        move, cost = start - part.x, part.cost(start)
        low, high = torch.zeros_like(cost), torch.ones_like(cost)
        for _ in range(HALVINGS):
            share = ((low + high) / 2)[:, None]
            near = part.x + (
                share * move if part.threat.ball else move.clamp(-share * down, share * up)
            )
            whole = torch.where(move > 0, near.floor().fmax(part.x), near.ceil().fmin(part.x))
            near = torch.where(layout.integer, whole, near).clamp(part.low, part.high)
            tried = part.repair(torch.where(moved, near, start))
            good = part.cost(tried) <= cost
            good[good.clone()] = self._offer(rows[good], tried[good])
            low, high = torch.where(good, low, share[:, 0]), torch.where(good, share[:, 0], high)

    def shorten(self) -> None:
        """Give each moved number few digits. At last, one that a relation ties to it may follow."""
        rows = torch.arange(len(self.points)).to(self.region.labels)
        for share, mending in [*((share, False) for share in SHARES), (SHARES[0], True)]:
            tried = shortened(self.region[rows], self.points[rows], share)
            changed = ~same(tried, self.points[rows]).all(1)
            if not changed.any():
                return
            rows = rows[changed][~self._offer(rows[changed], tried[changed], mending)]
