"""Making evasions cheap and plain: a low cost, no needless change, and short decimals."""

import time

import numpy as np

from robusta_cli.tables.schema import same
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import OnValues

HALVINGS = 12
SHARES = (1e-3, -1e-3, 1e-5, -1e-5, 1e-8)  # of a move, by which it may grow, or else shrink
TINY = 1e-6  # a move under this share of its budget only crosses a threshold at the row's value


class Polisher:
    """Each method improves `evasions` in place until its deadline, so a late one loses nothing."""

    def __init__(self, predict: OnValues, region: Region, evasions: np.ndarray) -> None:
        self.predict = predict
        self.region = region
        self.evasions = evasions

    def offer(self, rows: np.ndarray, tried: np.ndarray) -> np.ndarray:
        """Take those of the `tried` rows that are allowed and still evade, and say which."""
        part = self.region[rows]
        tried = part.follow(tried)
        good = part.contains(tried)
        if good.any():
            good[good] = self.predict(tried[good]) != part.labels[good]
        self.evasions[rows[good]] = tried[good]
        return good

    def thin(self, among: np.ndarray, deadline: float) -> None:
        """Undo each change that an evasion of the marked rows does not need."""
        changed = self.region.changed(self.evasions) & among[:, None]
        for feature in np.flatnonzero(changed.any(0)):
            if time.monotonic() > deadline:
                return
            rows = np.flatnonzero(changed[:, feature])
            tried = self.evasions[rows]
            tried[:, feature] = self.region.x[rows, feature]
            self.offer(rows, tried)

    def shrink(self, deadline: float) -> None:
        """Bisect: in a ball, along the line to the row; and otherwise, on the size of the box."""
        region = self.region
        start = self.evasions.copy()
        moved = _moved(region, start)
        move = np.subtract(start, region.x, where=moved, out=np.zeros_like(start))
        down, up = region.threat.budgets(region.x)
        cost = region.cost(start)
        low = np.zeros((len(region), 1))
        high = np.ones_like(low)
        for _ in range(HALVINGS):
            if time.monotonic() > deadline or not moved.any():
                return
            share = (low + high) / 2
            shorter = share * move if region.threat.ball else move.clip(-share * down, share * up)
            tried = region.project(
                np.where(moved, region.towards(start, region.x + shorter), start)
            )
            good = region.cost(tried) <= cost
            good[good] = self.offer(np.flatnonzero(good), tried[good])
            low[~good] = share[~good]
            high[good] = share[good]

    def shorten(self, deadline: float) -> None:
        """Give each moved number few digits. At last, one that a relation ties to it may follow."""
        rows = np.arange(len(self.region))
        for turn, share in enumerate([*SHARES, SHARES[0]]):
            tried = _shortened(self.region[rows].filled, self.evasions[rows], share)
            changed = ~same(tried, self.evasions[rows]).all(1)
            rows = rows[changed]
            tried = tried[changed]
            if time.monotonic() > deadline or not len(rows):
                return
            if turn == len(SHARES):
                tried = self.region[rows].project(tried)
            rows = rows[~self.offer(rows, tried)]


def _moved(region: Region, point: np.ndarray) -> np.ndarray:
    """The numbers that were changed within their box."""
    in_box = (region.low <= point) & (point <= region.high)
    return (
        region.changed(point)
        & in_box
        & ~(region.can_delete & (point == region.threat.deleted_value))
    )


def _shortened(region: Region, point: np.ndarray, share: float) -> np.ndarray:
    """Give each moved number the fewest digits, within about `share` of its move: farther from
    the row where the box has room, or nearer if `share` is negative."""
    moved = _moved(region, point) & (point != point.round())
    # From here on, every move is upwards.
    sign = np.sign(point[moved] - region.x[moved])
    now = sign * point[moved]
    start = sign * region.x[moved]
    edge = np.where(sign > 0, region.high[moved], -region.low[moved])
    move = now - start
    budget = np.where(np.isfinite(edge), edge - start, move)
    room = abs(share) * np.where(move < TINY * budget, budget, np.minimum(budget, 2 * move))
    inwards = (share < 0) | (edge - now < TINY * room)
    least = np.where(inwards, np.maximum(start, now - room), now)
    most = np.minimum(now + room, edge) if share > 0 else now
    point = point.copy()
    point[moved] = sign * shortest(least, most, now) + 0.0  # never -0.0
    return point


@np.errstate(all="ignore")
def shortest(low: np.ndarray, high: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Return the numbers of fewest digits from `low` to `high`, and of those the nearest."""
    best = near
    place = np.floor(np.log10(high - low))
    for exponent in (place, place + 1):  # the second has at most one multiple in the range
        large = 10.0 ** np.maximum(exponent, 0)
        small = 10.0 ** np.maximum(-exponent, 0)
        nearest = np.round(near * small / large)
        for step in (1, -1, 0):
            value = (nearest + step) * large / small
            best = np.where((low <= value) & (value <= high), value, best)
    return best
