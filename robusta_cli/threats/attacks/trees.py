"""A local search for a forest, which finds the exact gain of every single change at once."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.region.box import TableBox
from robusta_cli.threats.region.leaves import Leaves
from robusta_cli.threats.region.states import Choices, array
from robusta_cli.threats.region.threat import Region
from robusta_cli.threats.victim import Victim

UNDONE = 0.3  # the share of a row's changes that is taken back at a local optimum
ALONGSIDE = 0.5  # early on, the share of features that make their own best move too


def attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    leaves = Leaves(victim.model.forest, region.threat)  # type: ignore[attr-defined]
    draws = np.random.default_rng(int(torch.randint(2**31, (), generator=rng)))
    found = region.x.clone()
    rows = (region.active & ~victim.fooled(region.x, region.labels)).nonzero()[:, 0]
    for batch, choices in leaves.batches(region[rows]):
        chosen = _search(leaves, choices, settings.steps * settings.restarts, draws)
        found[rows[batch]] = torch.from_numpy(choices.cells(chosen, choices.nearest)).to(found)
    box = region.threat.box
    if isinstance(box, TableBox):  # encoded bins know nothing of whole numbers
        values = box.decode(found)
        whole = box.encode(torch.where(found > region.x, values.ceil(), values.floor()))
        moved = box.integer & (found != region.x) & (found == found.clamp(region.low, region.high))
        found = torch.where(moved, whole.clamp(region.low, region.high), found)
    return found


def _search(leaves: Leaves, choices: Choices, steps: int, draws: np.random.Generator) -> np.ndarray:
    """Return the best states found. Relations are left to `Region.repair`."""
    states, value = leaves.states, leaves.value.astype(np.float32)
    labels, classes = array(choices.region.labels), np.eye(value.shape[1], dtype=np.float32)
    # What each state takes of each budget that the features share.
    shared = [choices.spent(choices.nearest)]
    shared += [choices.flips / max(1, states.flips), choices.deletions / max(1, states.deletions)]
    shared = [takes for takes in shared if takes.any()]
    bounds = leaves.margin_bounds(choices, leaves.reachable(choices))
    best, best_margin = choices.home.copy(), np.full(len(labels), -np.inf)
    rows = np.flatnonzero(bounds.max(1) >= 0)
    chosen, targets = choices.home[rows], np.full(len(labels), -1)
    for step in range(steps + 1):
        within = np.zeros((len(rows), len(states)), bool)
        np.put_along_axis(within, chosen, True, 1)
        met = leaves.met(within)
        missed = leaves.missed(met)
        here = (missed == 0).astype(np.float32)
        scores = here.T @ value + leaves.forest.base
        margins = scores - np.take_along_axis(scores, labels[rows, None], 1)
        margins[bounds[rows] < 0] = -np.inf
        better = margins.max(1) > best_margin[rows]
        best[rows[better]], best_margin[rows[better]] = chosen[better], margins.max(1)[better]
        standing = best_margin[rows] <= 0
        if step == steps or not standing.any():
            break
        targets[rows] = np.where(targets[rows] < 0, margins.argmax(1), targets[rows])

        # A leaf is one change away if it misses one condition. Those reached may be lost.
        gain = value @ (classes[targets[rows]] - classes[labels[rows]]).T
        kept, won = (leaves.needs.T @ (gain * near) for near in (here, missed == 1))
        totals = np.cumsum(leaves.runs.T @ np.where(met, kept, won), 0).T
        current = chosen[:, states.owner]
        gains = totals - np.take_along_axis(totals, current, 1)
        possible, price = choices.open[rows] & ~within, np.zeros(gains.shape)
        for takes in (each[rows] for each in shared):
            more = takes - np.take_along_axis(takes, current, 1)
            possible &= (
                more <= 1 - np.take_along_axis(takes, chosen, 1).sum(1, keepdims=True) + 1e-12
            )
            price += np.maximum(more, 0)
        merit = np.where(possible & (gains > 1e-5), gains, 0)
        if shared:
            merit /= price + draws.uniform(0.01, 0.3, (len(rows), 1))

        stuck = merit.max(1) == 0
        if 2 * step < steps:
            free = np.where(price == 0, merit, 0)
            tops = (free > 0) & (
                free == np.maximum.reduceat(free, states.starts, 1)[:, states.owner]
            )
            row, state = (
                tops & (draws.random(chosen.shape) < ALONGSIDE)[:, states.owner]
            ).nonzero()
            chosen[row, states.owner[state]] = state
        undone = stuck[:, None] & (draws.random(chosen.shape) < UNDONE)
        chosen = np.where(undone, choices.home[rows], chosen)
        merit[stuck] = possible[stuck] * draws.random((stuck.sum(), len(states)))
        targets[rows[stuck]] = (margins + draws.gumbel(size=margins.shape))[stuck].argmax(1)
        row, state = np.flatnonzero(merit.max(1) > 0), merit.argmax(1)
        chosen[row, states.owner[state[row]]] = state[row]
        rows, chosen = rows[standing], chosen[standing]
    return best
