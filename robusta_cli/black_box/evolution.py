"""An attack that needs only the model's scores: each row evolves towards a wrong class."""

import time
from functools import partial

import numpy as np

from robusta_cli.tables.schema import same
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import OnValues, Search, Verdicts

POPULATION = 16  # mutants of each row in one call of the model
CELLS_AT_ONCE = 2**21
FIRST_ROWS = 16  # at once. More follow while the model is quick, so as not to miss a deadline
ROUND_SECONDS = 0.25
PATIENCE = 3  # rounds without a gain, and more for many columns
TRADE = 0.3  # how often a mutant takes back some changes, to free a shared budget
STRAY = 0.1  # how often a mutant changes many columns at once, to leave a plateau
CUT_SHORT = "The time limit cut the search short."


def evolution(scores: OnValues, queries: int, seed: int) -> Search:
    """Ask the model about each row so many times."""
    rounds = -(-queries // (POPULATION + 1))
    return Search(partial(_attack, scores, rounds, seed), proves=False)


def _attack(scores: OnValues, rounds: int, seed: int, region: Region, deadline: float) -> Verdicts:
    verdicts = Verdicts.unknown(region)
    rng = np.random.default_rng(seed)
    most_rows = max(1, CELLS_AT_ONCE // (POPULATION * region.x.shape[1]))
    size = most_rows if deadline == np.inf else FIRST_ROWS
    start = 0
    while start < len(region) and not verdicts.timed_out and not region.threat.frozen.all():
        rows = slice(start, start + size)
        population = _Population(scores, region[rows], rng)
        for _ in range(rounds):
            started = time.monotonic()
            if started > deadline:
                verdicts.timed_out = True
                verdicts.warnings.add(CUT_SHORT)
                break
            if not population.evolve():
                break
        verdicts.broken[rows] = population.loss == np.inf
        verdicts.evasions[rows] = population.parents
        start += size
        if time.monotonic() - started < ROUND_SECONDS:
            size = min(most_rows, 4 * size)
    return verdicts


class _Population:
    """Each row's best point so far, and the lead there of the class that it aims at. That `loss`
    is infinite once the model is fooled."""

    def __init__(self, scores: OnValues, region: Region, rng: np.random.Generator) -> None:
        self.scores = scores
        self.region = region
        self.rng = rng
        wrong = scores(region.x).astype(float)
        wrong[np.arange(len(region)), region.labels] = -np.inf
        self.targets = np.argsort(-wrong, axis=1)[:, :-1]  # the likeliest first
        self.attempts = np.zeros(len(region), int)
        self.stale = np.zeros(len(region), int)
        self.parents = region.x.copy()
        self.loss = self._loss(np.arange(len(region)), region.x)

    def _loss(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        scores = self.scores(points)
        labels = self.region.labels[rows]
        targets = self.targets[rows, self.attempts[rows] % self.targets.shape[1]]
        each = np.arange(len(rows))
        leads = scores[each, targets] - scores[each, labels]
        return np.where(scores.argmax(1) == labels, leads, np.inf)

    def evolve(self) -> bool:
        """Try some mutants of each row that stands, and then all the changes that helped at once.
        Return whether any still stands."""
        rows = np.flatnonzero(self.loss < np.inf)
        parents = self.parents[rows]
        brood = rows.repeat(POPULATION)
        mutants = _mutated(self.region[brood], self.parents[brood], self.rng)
        losses = self._loss(brood, mutants).reshape(-1, POPULATION)
        mutants = mutants.reshape(len(rows), POPULATION, -1)

        gains = (losses - self.loss[rows, None]).clip(0, 1e30)
        credit = ~same(mutants, parents[:, None]) * gains[:, :, None]
        donated = np.take_along_axis(mutants, credit.argmax(1)[:, None], 1)[:, 0]
        blend = np.where(credit.any(1), donated, parents)
        blend = self.region[rows].project(blend, priority=credit.max(1))
        mutants = np.hstack([mutants, blend[:, None]])
        losses = np.column_stack([losses, self._loss(rows, blend)])

        # Ties are taken, at random, so that the search drifts over flat ground.
        top = losses.max(1)
        best = np.where(losses == top[:, None], self.rng.random(losses.shape), -1).argmax(1)
        taken = top >= self.loss[rows]
        self.parents[rows[taken]] = mutants[taken, best[taken]]
        self.stale[rows] = np.where(top > self.loss[rows], 0, self.stale[rows] + 1)
        self.loss[rows] = np.maximum(self.loss[rows], top)

        # A row that has stalled starts again, towards its next target class.
        stalled = rows[self.stale[rows] > PATIENCE + parents.shape[1] // POPULATION]
        self.parents[stalled] = self.region.x[stalled]
        self.loss[stalled] = -np.inf
        self.stale[stalled] = 0
        self.attempts[stalled] += 1
        return bool((top < np.inf).any())


@np.errstate(all="ignore")  # a blank has no range
def _mutated(region: Region, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change one cell of each row, or now and then several, and make the row an allowed one."""
    threat = region.threat

    def by_row() -> np.ndarray:
        return rng.random((len(points), 1))

    def by_cell() -> np.ndarray:
        return rng.random(points.shape)

    box = region.filled
    can_move = (box.low < box.high) & ~threat.follows
    levels = np.array([min(feature.width, POPULATION) for feature in threat.features])
    swap_odds = region.can_flip * levels + region.can_fill + region.can_delete
    odds = can_move + swap_odds
    draws = by_cell()
    keys = np.log(draws) / odds  # the greatest is a draw in proportion to the odds
    chosen = keys == keys.max(1, keepdims=True)
    chosen |= (by_row() < STRAY) & (draws > 1 - 0.5 * by_row())
    chosen &= odds > 0

    # Each of these about as often: to a limit, on the way to one, and a short step.
    start = np.where(np.isnan(points), box.x, points)
    limit = np.where(by_cell() < 0.5, box.low, box.high)
    style = by_row()
    share = by_row() ** np.where(style < 0.7, 1, 4)
    fresh = np.where(style < 0.35, limit, start + share * (limit - start))
    fresh = np.where(by_cell() * odds < swap_odds, region.random_swaps(rng), fresh)
    if threat.codes:
        fresh[region.can_blank & (by_cell() < 0.25)] = np.nan
    fresh = np.where(style < 0.92, fresh, region.x)

    if threat.ball or threat.relations:
        points = np.where((by_row() < TRADE) & (by_cell() < by_row()), region.x, points)
    return region.project(np.where(chosen, fresh, points), priority=chosen + by_cell())
