"""Exact answers for networks and forests under every limit, row by row, by a solver."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.verify.base import Verdicts, Verifier
from robusta_cli.verify.models import ForestWriter, Written, write_network
from robusta_cli.verify.solver import solve

FAIR_SHARES = 4  # a row may take this many times its share of the time that is left
LEAST_SECONDS, MOST_SECONDS = 1.0, 60.0
MOST_CUTS = 30


def _solve(
    classifier: ForestClassifier | Network, region: TensorRegion, deadline: float
) -> Verdicts:
    """Rows that run out of their share of the time get what the others leave."""
    write: Callable[[TensorRegion], Written] = (
        partial(write_network, classifier)
        if isinstance(classifier, Network)
        else ForestWriter(classifier)
    )
    safe, broken = torch.zeros_like(region.active), torch.zeros_like(region.active)
    rows, examples = list(range(len(safe))), region.x.clone()
    for _ in range(2):
        late = []
        for done, row in enumerate(rows):
            if (left := deadline - (now := time.monotonic())) <= 0:
                break
            share = max(LEAST_SECONDS, FAIR_SHARES * left / (len(rows) - done))
            stop, part = now + min(left, share, MOST_SECONDS), region[row : row + 1]
            safe[row], example = _settle(classifier, part, write(part), stop)
            if example is not None:
                broken[row], examples[row] = True, example
            elif not safe[row] and time.monotonic() >= stop and share < MOST_SECONDS:
                late.append(row)
        rows = late
    return Verdicts(safe, broken, examples)


def _settle(
    classifier: Classifier, region: TensorRegion, written: Written, stop: float
) -> tuple[bool, Tensor | None]:
    """Return whether one row is safe, and a row that breaks it if one is found."""
    program, scores, needed, bounds, pattern = written
    for limit in region.threat.limits:
        limit.write(program)
    label, safe = int(region.labels[0]), True
    for target in np.argsort(-bounds).tolist():
        if target == label or bounds[target] < -needed[target]:
            continue
        goal, best = scores[[target]] - scores[[label]] + needed[target], False
        for _ in range(MOST_CUTS):
            solution, infeasible = solve(program, goal, stop - time.monotonic(), best)
            if solution is None:
                break
            points, deleted = program.points(solution)
            found = region[torch.zeros(len(points), dtype=torch.long)].repair(points, deleted)
            answers = classifier(torch.cat([points[:1], found])).argmax(1)
            if len(fooling := found[answers[1:] != label]):
                return False, fooling[0]
            if pattern and answers[0] == label and program.agrees(points[0], solution):
                on = pattern[pattern.at(solution) > 0.5]  # a near tie that holds: rule it out
                program.require(len(on) - 1 - on.total())
            elif not sum(cut(solution) for cut in program.cuts):
                if best:
                    break
                # The first solution may only just have reached the goal.
                best, stop = True, min(stop, time.monotonic() + LEAST_SECONDS)
        safe &= infeasible
    return safe, None


MILP = Verifier(lambda model, _: isinstance(model, Network | ForestClassifier), _solve, costly=True)
