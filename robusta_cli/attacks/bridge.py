"""Between a classifier's columns, in torch, and a table's values and `Region`, in NumPy."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.budgets import Box, CellBox, Swaps
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Feature, Schema, same
from robusta_cli.threats.budgets import FlipTable
from robusta_cli.threats.region import Region
from robusta_cli.threats.relations import ROUNDING
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Threat, resolve_threat


@dataclass(frozen=True)
class TableRules:
    """A table's region, as the `Rules` of a network that reads `encoding.inputs`."""

    region: Region
    encoding: Encoding

    def __getitem__(self, rows: Tensor | slice) -> "TableRules":
        return replace(self, region=self.region[rows.numpy() if isinstance(rows, Tensor) else rows])

    @property
    def bind(self) -> bool:
        """Whether moves and swaps, made one by one, can leave the region."""
        threat = self.region.threat
        if threat.ball or threat.relations or threat.derived:
            return True
        if self.region.can_fill.any() or self.region.can_blank.any():
            return True
        if any(
            len(table.lengths) > 1 for table in threat.flip_tables
        ):  # they depend on their origin
            return True
        return bool(threat.changes < (~threat.frozen).sum())

    def input_limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' inputs, and the least and the greatest that they can become by moves,
        and by filling every blank in."""
        region = self.region
        may_blank = region.can_blank
        if region.threat.derived:
            may_blank = may_blank | region.enclosure.may_blank
        blanked = np.where(may_blank, np.nan, region.x)
        ends = (region.x, region.filled.low, region.filled.high, blanked)
        inputs = list(map(self.encoding.inputs, ends))
        return inputs[0], reduce(np.minimum, inputs), reduce(np.maximum, inputs)

    def values(self, point: Tensor) -> np.ndarray:
        """Return the values of changed inputs. Features that the network lacks stay as they are."""
        region = self.region
        read = self._read(point.numpy())
        unchanged = same(read, self._read(self.encoding.inputs(region.x)))
        values = np.where(unchanged, region.x, read)

        # An input does not show whether a number was deleted, or has moved to what fills a blank.
        deleted_value = region.threat.deleted_value[None]
        fills = self._read(self.encoding.inputs(deleted_value))
        doubtful = region.can_delete & ~unchanged & (read == fills)
        if not doubtful.any():
            return region.follow(values)
        as_deleted = region.follow(np.where(doubtful, deleted_value, values))
        in_box = (region.low <= values) & (values <= region.high)
        as_moved = region.follow(np.where(in_box, values, as_deleted))
        return np.where(region.contains(as_deleted)[:, None], as_deleted, as_moved)

    def _read(self, inputs: np.ndarray) -> np.ndarray:
        values = self.encoding.values(inputs)
        unread = self.region.x.shape[1] - values.shape[1]
        return np.pad(values, ((0, 0), (0, unread)), constant_values=np.nan)

    def project(self, point: Tensor) -> Tensor:
        return torch.from_numpy(self.encoding.inputs(self.region.project(self.values(point))))

    def ball_shares(self, moves: Tensor, columns: Tensor) -> Tensor | None:
        threat = self.region.threat
        if not (threat.ball and threat.ball.radius):
            return None
        features = self.encoding.feature[columns.numpy()]
        down, up = torch.from_numpy(threat.cost[features]).T
        # Only these cells' inputs are as far from the row as their price says.
        priced = ~(threat.follows | self.region.can_fill | self.region.can_blank)
        lengths = moves * torch.where(moves > 0, up, -down) * torch.tensor(priced[:, features])
        return (lengths / (threat.ball.radius * (1 + ROUNDING))) ** threat.ball.power


class Bridge:
    """Reads the columns of a box as a table's values, for the searches that work on those.

    Without `decoding`, a number is its column as it stands, and need not be whole.
    """

    def __init__(self, box: Box, decoding: bool = True) -> None:
        self.box = box if decoding else Box(box.down, box.up, box.low, box.high)
        levels = np.full(len(box.low), -1)
        self.integer = np.zeros(len(levels), bool)
        if isinstance(box, CellBox):
            levels = box.level.cpu().numpy()
            self.integer = box.integer.cpu().numpy() & decoding
        self.first_columns = np.flatnonzero(levels <= 0)
        widths = np.diff(self.first_columns, append=len(levels))
        features = []
        for first, width in zip(self.first_columns, widths, strict=True):
            if levels[first] < 0:
                features.append(Feature(f"x{first}", "number"))
            else:
                features.append(Feature(f"x{first}", "category", tuple(map(str, range(width)))))
        self.encoding = Encoding(Schema(features))

    def values(self, columns: Tensor) -> np.ndarray:
        return self.encoding.values(self.box.decode(columns.detach().double()).cpu().numpy())

    def columns(self, values: np.ndarray, like: Tensor) -> Tensor:
        """Undo `values`, in the type and on the device of `like`."""
        inputs = torch.as_tensor(self.encoding.inputs(values), device=like.device)
        return self.box.encode(inputs).to(like.dtype)

    def changed_columns(self, values: np.ndarray, x: Tensor) -> Tensor:
        """Undo `values` for changed copies of the rows `x`. What is unchanged stays so exactly."""
        unchanged = same(values, self.values(x))[:, self.encoding.feature]
        return torch.where(x.new_tensor(unchanged, dtype=torch.bool), x, self.columns(values, x))

    def region(self, region: TensorRegion, n_classes: int) -> Region:
        """Return the same box and swaps, around the values of the same rows."""
        x = self.values(region.x)
        low = np.minimum(self.values(region.low), x)
        high = np.maximum(self.values(region.high), x)
        scope = Scope(self.encoding.schema.features, list(map(str, range(n_classes))))
        threat = replace(
            resolve_threat(ThreatSpec(eps=0, flips=0), scope),
            down=np.nan_to_num(x - low).max(0, initial=0),
            up=np.nan_to_num(high - x).max(0, initial=0),
            low=np.full(x.shape[1], -np.inf),
            integer=self.integer[self.first_columns],
            attackers=region.threat.attacks(torch.arange(n_classes).to(region.labels))
            .cpu()
            .numpy(),
        )
        for kind in region.threat.swaps:
            threat = self._with_swaps(threat, kind)
        return Region(threat, x, region.labels.cpu().numpy(), low, high)

    def _with_swaps(self, threat: Threat, swaps: Swaps) -> Threat:
        if not swaps.flips:
            return replace(
                threat,
                deletions=swaps.count,
                deletable=swaps.allowed.cpu().numpy()[self.first_columns],
                deleted_value=self.values(swaps.blank[None])[0],
            )
        # Row k has level k in each category, or a blank in those that have no such level.
        probes = np.arange(1 if swaps.origins is None else self.encoding.level.max() + 2)
        one_hot = swaps.blank.new_tensor(self.encoding.level == probes[:, None])
        to_level, to_blank = np.split(swaps.legal_from(one_hot).cpu().numpy(), 2, axis=1)
        tables = []
        for first, feature in zip(self.first_columns, threat.features, strict=True):
            size = len(feature.levels)
            allowed = np.column_stack([to_level[:, first : first + size], to_blank[:, first]])
            lengths = np.where(allowed[: size + 1], 1.0, np.inf)
            tables.append(FlipTable(lengths, np.arange(size + 1) % len(lengths)))
        flippable = np.array([table.allows_any for table in tables])
        return replace(threat, flips=swaps.count, flippable=flippable, flip_tables=tuple(tables))
