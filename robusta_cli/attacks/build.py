"""Tensor threats: from the paper's settings, and from a table's `Threat` or `Region`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.bridge import TableRules
from robusta_cli.attacks.budgets import Box, CellBox, Swaps, TableBox
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.errors import RobustaError
from robusta_cli.settings.experiment import ThreatSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Schema, number_feature
from robusta_cli.threats.region import Region
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import MOST_BUDGET, ThreatSpec
from robusta_cli.threats.threat import Threat, check_eps, resolve_threat

CPU = torch.device("cpu")


def linf(eps: float, width: int, bounds: tuple[float, float], device: torch.device) -> TensorThreat:
    check_eps(eps)
    return TensorThreat(Box.ball(torch.full((width,), float(eps), device=device), *bounds))


def deletion(
    count: float, settings: ThreatSettings, width: int, device: torch.device
) -> TensorThreat:
    if count != int(count) or not 0 <= count <= width:
        raise RobustaError(
            f"eps={count:g}: under deletion, eps is the number of features deleted, "
            f"a whole number from 0 to {width}."
        )
    if any(column >= width for column in settings.protect):
        raise RobustaError(f"threat.protect: features are numbered from 0 to {width - 1}.")
    allowed: Tensor = torch.ones(width, dtype=torch.bool, device=device)
    allowed[list(settings.protect)] = False
    blank = torch.full((width,), settings.deleted_value, device=device)
    swaps = Swaps(int(count), torch.arange(width, device=device), allowed, blank)
    return TensorThreat(Box.ball(torch.zeros_like(blank)), (swaps,))


def matrix_threat(
    spec: ThreatSpec, x: Tensor, names: Sequence[str], labels: Sequence[str], eps: float | None
) -> TensorThreat:
    """Apply a threat to a matrix whose columns are numbers in their own units.

    It can hold no blank, so a deleted number becomes 0, or the bound nearest to that.
    """
    schema = Schema(list(map(number_feature, names, x.cpu().double().numpy().T)))
    threat = resolve_threat(spec, Scope(schema.features, labels), eps)
    encoding = Encoding(schema, fills=np.clip(0, threat.low, threat.high))
    on_inputs = input_threat(threat, encoding, x.device)
    return _in_float32(on_inputs, encoding, curved=np.zeros(len(names), bool))


def table_threat(
    threat: Threat, values: np.ndarray, device: torch.device = CPU, scaled: bool = True
) -> TensorThreat:
    """Return the threat on a table's `Encoding.scaled`, or else on its `Encoding.inputs`.

    A derived column moves as far as it can in any of the rows `values`.
    """
    encoding = Encoding(threat.schema)
    on_inputs = input_threat(threat, encoding, device)
    if threat.derived:
        on_inputs = replace(on_inputs, box=_fitted_box(on_inputs.box, threat, values))
    return _in_float32(on_inputs, encoding, encoding.is_number) if scaled else on_inputs


def input_region(region: Region, encoding: Encoding) -> TensorRegion:
    """Return a region on the float64 inputs of a network, which reads its first features."""
    rules = TableRules(region, encoding)
    x, low, high = map(torch.from_numpy, rules.input_limits())
    threat = region.threat
    # A column that can only have its blank filled in has a box too.
    threat = replace(threat, up=np.where(threat.fillable & ~threat.movable, 1.0, threat.up))
    return TensorRegion(
        input_threat(threat, encoding, CPU),
        x,
        torch.tensor(region.labels, dtype=torch.long),
        low,
        high,
        torch.from_numpy(region.active),
        rules if rules.bind else None,
    )


def input_threat(threat: Threat, encoding: Encoding, device: torch.device) -> TensorThreat:
    """Return the box and the swaps that hold all that `threat` can do to `encoding.inputs`."""

    def tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=device)

    feature = encoding.feature
    # A derived column may be anywhere, until its formula narrows that down for each row.
    loose = threat.follows & ~threat.frozen
    box = CellBox(
        down=tensor(np.where(loose, MOST_BUDGET, threat.down)[feature]),
        up=tensor(np.where(loose, MOST_BUDGET, threat.up)[feature]),
        low=tensor(np.where(loose, -np.inf, threat.low)[feature]),
        high=tensor(np.where(loose, np.inf, threat.high)[feature]),
        down_share=tensor(threat.down_share[feature]),
        up_share=tensor(threat.up_share[feature]),
        integer=tensor(threat.integer[feature]),
        level=tensor(np.where(encoding.is_number, -1, encoding.level)),
    )
    swaps = []
    if threat.flippable[feature].any():
        to_level = np.zeros(len(feature), bool)
        to_blank = np.zeros(len(feature), bool)
        for flippable in np.unique(feature[threat.flippable[feature]]):
            reachable = threat.flip_tables[flippable].shortest < np.inf
            to_level[feature == flippable] = reachable[:-1]
            to_blank[feature == flippable] = reachable[-1]
        flips = Swaps(
            threat.flips,
            tensor(feature),
            allowed=tensor(to_level),
            blank=torch.zeros_like(box.down),
            flips=True,
            blankable=tensor(to_blank),
        )
        if any(len(table.lengths) > 1 for table in threat.flip_tables):
            flips = replace(flips, origins=tensor(_flip_origins(threat, encoding)))
        swaps.append(flips)
    if threat.deletable[feature].any():
        deleted = tensor(encoding.inputs(threat.deleted_value[None])[0])
        deletable = tensor(threat.deletable[feature])
        swaps.append(Swaps(threat.deletions, tensor(feature), deletable, deleted))
    attackers = None if threat.attackers.all() else tensor(threat.attackers)
    return TensorThreat(box, tuple(swaps), attackers)


def _flip_origins(threat: Threat, encoding: Encoding) -> np.ndarray:
    """Return `Swaps.origins`."""
    origins = np.zeros((len(encoding.feature), 2, encoding.level.max() + 2), bool)
    for feature in np.unique(encoding.feature[threat.flippable[encoding.feature]]):
        table = threat.flip_tables[feature]
        allowed = (table.lengths < np.inf)[np.roll(table.origins, 1)]  # the blank comes first
        columns = encoding.feature == feature
        origins[columns, 0, : len(allowed)] = allowed[:, :-1].T
        origins[columns, 1, : len(allowed)] = allowed[:, -1]
    return origins


def _fitted_box(box: Box, threat: Threat, values: np.ndarray) -> Box:
    """Narrow the derived columns of the box to what they can become in these rows."""
    everyone = replace(threat, attackers=np.ones_like(threat.attackers))
    region = Region.around(everyone, values, np.zeros(len(values), int))
    encoding = Encoding(threat.schema)
    x, low, high = TableRules(region, encoding).input_limits()
    bounded = threat.follows & ~threat.frozen & ~region.enclosure.unbounded.any(0)
    columns = torch.as_tensor(bounded[encoding.feature], device=box.low.device)

    def narrowed(wide: Tensor, narrow: np.ndarray) -> Tensor:
        return torch.where(columns, wide.new_tensor(narrow), wide)

    return replace(
        box,
        down=narrowed(box.down, (x - low).max(0)),
        up=narrowed(box.up, (high - x).max(0)),
        low=narrowed(box.low, low.min(0)),
        high=narrowed(box.high, high.max(0)),
    )


def _in_float32(threat: TensorThreat, encoding: Encoding, curved: np.ndarray) -> TensorThreat:
    like = threat.box.low
    box = TableBox(
        **vars(threat.box),
        center=like.new_tensor(encoding.center),
        scale=like.new_tensor(encoding.scale),
        curved=like.new_tensor(curved, dtype=torch.bool),
    )
    swaps = tuple(
        replace(kind, blank=kind.blank.float() if kind.flips else box.encode(kind.blank))
        for kind in threat.swaps
    )
    return TensorThreat(box, swaps, threat.attackers)
