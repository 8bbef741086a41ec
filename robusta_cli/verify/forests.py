"""Proofs for forests, and exact answers for them and for linear and additive models."""

import time

import numpy as np
import torch

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.runtime.forest import Forest, Tree
from robusta_cli.threats.region.leaves import Leaves
from robusta_cli.threats.region.states import Choices, array
from robusta_cli.threats.region.threat import Region, Threat
from robusta_cli.verify.base import Verdicts, Verifier
from robusta_cli.verify.milp import FAIR_SHARES, INFEASIBLE, LEAST_SECONDS, SOLVER_MARGIN
from robusta_cli.verify.pieces import PieceProgram

MOST_CUTS = 30


def _is_forest(classifier: object, _: Threat) -> bool:
    return isinstance(classifier, ForestClassifier)


def _pieces(classifier: ForestClassifier | Network, width: int) -> tuple[Forest, np.ndarray | None]:
    """Return a model as trees and a linear part. An additive model is a stump for each bit."""
    if isinstance(classifier, ForestClassifier):
        return classifier.forest, None
    weight, bias = (array(values).astype(np.float64) for values in classifier.layers[0])
    no_sets = np.zeros((0, width), bool)
    if classifier.steps is None:
        return Forest.join([], bias, no_sets), weight
    bits = zip(
        array(classifier.steps.column), array(classifier.steps.threshold), weight.T, strict=True
    )
    sides, blank_left = np.array([[1, 0, 0], [2, 0, 0]]), np.ones(3, bool)
    stumps = [
        Tree(
            np.array([column, -1, -1]),
            np.full(3, edge),
            blank_left,
            sides[0],
            sides[1],
            np.outer([0, 0, 1], rise),
        )
        for column, edge, rise in bits
    ]
    return Forest.join(stumps, bias, no_sets), None


def _solve(classifier: ForestClassifier | Network, region: Region, deadline: float) -> Verdicts:
    """Rows that run out of their share of the time get what the others leave."""
    forest, slopes = _pieces(classifier, region.x.shape[1])
    leaves, examples = Leaves(forest, region.threat), region.x.clone()
    safe, broken = torch.zeros_like(region.active), torch.zeros_like(region.active)
    rows = list(range(len(safe)))
    for _ in range(2):
        late = []
        for done, row in enumerate(rows):
            if (left := deadline - (now := time.monotonic())) <= 0:
                break
            stop = now + min(left, max(LEAST_SECONDS, FAIR_SHARES * left / (len(rows) - done)))
            choices = Choices(leaves.states, region[row : row + 1])
            safe[row], example = _settle(classifier, leaves, choices, slopes, stop)
            if example is not None:
                broken[row], examples[row] = True, example
            elif not safe[row] and time.monotonic() >= stop:
                late.append(row)
        rows = late
    return Verdicts(safe, broken, examples)


def _settle(
    classifier: Classifier, leaves: Leaves, choices: Choices, slopes: np.ndarray | None, stop: float
) -> tuple[bool, torch.Tensor | None]:
    """Return whether one row is safe, and a row that breaks it if one is found."""
    program, region = PieceProgram(leaves, choices, slopes), choices.region
    bounds, label = (
        leaves.margin_bounds(choices, leaves.reachable(choices))[0],
        int(region.labels[0]),
    )
    if slopes is not None:
        bounds[bounds > -np.inf] = np.inf
    votes = slopes is None and not (leaves.value % 1).any() and not (leaves.forest.base % 1).any()
    safe = True
    for target in np.argsort(-bounds)[: (bounds >= -SOLVER_MARGIN).sum()].tolist():
        least = 0.5 if votes and target > label else -SOLVER_MARGIN  # the first class wins a tie
        for _ in range(MOST_CUTS):
            result = program.solve(target, least, max(0.01, stop - time.monotonic()))
            if result.x is None:
                break
            solved = torch.from_numpy(program.rows(result.x)).to(region.x)
            copies = region[torch.zeros(len(solved), dtype=torch.long)]
            found = copies.repair(solved)
            if len(fooling := found[classifier(found).argmax(1) != label]):
                return False, fooling[0]
            # The same leaves give the same scores, so a near tie that holds is ruled out.
            if slopes is None and classifier(solved[:1]).argmax() == label:
                program.exclude(result.x)
            elif not program.tighten(result.x):
                break
        safe &= result.status == INFEASIBLE
    return safe, None


def _is_in_pieces(classifier: object, threat: Threat) -> bool:
    linear = isinstance(classifier, Network) and classifier.linear
    return _is_forest(classifier, threat) or (linear and bool(threat.limits))


PIECES = Verifier(_is_in_pieces, _solve, costly=True)
