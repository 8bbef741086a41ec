"""The branch and bound of `branching`, on a `TensorRegion`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.box import CellBox, TableBox
from robusta_cli.attacks.derived import Rule
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.progress import SILENT, Progress
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search import WORK, Limits, Outcome, search


def search_region(
    forest: Forest,
    region: TensorRegion,
    *,
    tolerance: np.ndarray | None = None,
    cheapest: bool = False,
    work: float = WORK,
    deadline: float = math.inf,
    progress: Progress = SILENT,
) -> Outcome:
    """`branching.search` on rows that the attacker controls. A row without an evasion comes back
    as it was. `TensorRegion.repair` and the real model have the last word on the others."""
    box, limits = region.threat.box, limits_of(region)
    if isinstance(box, TableBox):
        forest, limits = _decoded(forest, limits, box, region)
    found = search(
        forest,
        limits,
        _array(region.labels),
        tolerance=tolerance,
        cheapest=cheapest,
        work=work,
        deadline=deadline,
        progress=progress,
    )
    if isinstance(box, TableBox):
        encoded = _array(box.encode(torch.from_numpy(found.examples).to(box.center)))
        examples = np.where(limits.whole, encoded, found.examples)
        found = replace(
            found, examples=np.where(found.examples == limits.x, _array(region.x), examples)
        )
    return found


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


def limits_of(region: TensorRegion) -> Limits:
    threat = region.threat
    given: dict[str, Any] = {"x": region.x, "low": region.low, "high": region.high}
    given["down"], given["up"] = threat.box.allowance(region.x)
    if isinstance(threat.box, CellBox):
        given["whole"] = threat.box.integer
    for kind in threat.swaps:
        given["feature"], legal = kind.feature, kind.legal_from(region.x) & region.active[:, None]
        if kind.flips:
            given["flips"], (given["settable"], given["blankable"]) = kind.count, legal.chunk(2, 1)
            given["category"] = kind.legal.view(2, -1).any(0)
        else:
            given |= {"deletions": kind.count, "deletable": legal, "deleted": kind.blank}
    if layout := threat.layout:
        given |= {"feature": layout.feature, "category": layout.category, "blanked": layout.blanked}
    if ball := threat.ball:
        given |= {"radius": ball.radius, "power": ball.power}
        given |= {"price_down": ball.down, "price_up": ball.up}
    if relations := threat.relations:
        given |= {"weights": relations.weights, "bounds": relations.bounds_for(region)}
        given["clause"] = relations.clause.unique(return_inverse=True)[1]
    if changes := threat.changes:
        given["changes"] = changes.count
    if (derived := threat.derived) and region.enclosure:
        given["deleted"] = torch.where(derived.columns, derived.layout.fill, region.options.deleted)
        given |= {"values": derived.values, "blank": derived.blanks(region)}
        given["may_blank"] = region.enclosure.may_blank
        given["formulas"] = [(rule.column, _steps(rule)) for rule in derived.rules]
    given |= {name: _array(values) for name, values in given.items() if isinstance(values, Tensor)}
    return Limits(**given)


def _steps(rule: Rule) -> list[int | float | str]:
    column = dict(zip(rule.formula.names, rule.parts.int().argmax(1).tolist(), strict=True))
    return rule.formula.fold(
        lambda step: [column[step] if isinstance(step, str) else float(step)],
        lambda sign, left, right: [*left, *right, sign],
    )


def _decoded(
    forest: Forest, limits: Limits, box: TableBox, region: TensorRegion
) -> tuple[Forest, Limits]:
    """Put the encoded columns of whole numbers back into their own units."""
    whole = _array(box.integer)

    def decoded(values: Tensor) -> np.ndarray:
        return np.where(whole, _array(box.decode(values.double())), _array(values))

    splits = np.flatnonzero(np.isin(forest.column, np.flatnonzero(whole)))
    edges = torch.from_numpy(forest.threshold[splits]).to(box.center)
    tested = box.restrict(torch.from_numpy(forest.column[splits]).to(edges.device))
    values, threshold = tested.decode(edges), forest.threshold.copy()
    below = values.nextafter(values.new_tensor(-math.inf))
    threshold[splits] = _array(torch.where(tested.encode(values) > edges, below, values))
    x, low, high = map(decoded, (region.x, region.low, region.high))
    deleted = decoded(torch.tensor(np.broadcast_to(limits.deleted, whole.shape)).to(edges))
    return replace(forest, threshold=threshold), replace(
        limits, x=x, low=low, high=high, deleted=deleted
    )
