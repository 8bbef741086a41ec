"""A classifier of encoded columns, as a classifier of the cells that they were made from."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from robusta_cli.attacks.on_cells import scaling_of
from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import to_arrays
from robusta_cli.problem import CPU
from robusta_cli.progress import State
from robusta_cli.tables.schema import Schema


class Scaling(NamedTuple):
    """The encoder's map in float64: `curved` columns become asinh((x - center) / scale)."""

    center: Tensor
    scale: Tensor
    curved: Tensor

    def apply(self, x: Tensor) -> Tensor:
        return torch.where(self.curved, ((x - self.center) / self.scale).asinh(), x)

    def undo(self, z: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        center, scale, curved = (values[columns] for values in self)
        return torch.where(curved, z.double().sinh() * scale + center, z.double())


@dataclass(frozen=True)
class Scaled:
    scaling: Scaling
    inner: Classifier

    def __call__(self, x: Tensor) -> Tensor:
        return self.inner(self.scaling.apply(x))

    @property
    def differentiable(self) -> bool:
        return self.inner.differentiable

    def shifted(self, offsets: Tensor) -> "Scaled":
        return replace(self, inner=self.inner.shifted(offsets))

    def state(self) -> State:
        return {"kind": "scaled", **to_arrays(self.scaling._asdict()), "inner": self.inner.state()}


def on_cells(classifier: Classifier, encoder: Schema, device: torch.device = CPU) -> Classifier:
    """`encoder` has the classifier's features only. Thresholds move into the table's own units."""
    scaling = Scaling(*scaling_of(encoder, device))
    if isinstance(classifier, Network) and (steps := classifier.steps):
        unscaled = scaling.undo(steps.threshold, steps.column)
        return replace(classifier, steps=Thermometer(steps.column, unscaled))
    if unscale := getattr(classifier, "unscaled", None):
        return unscale(scaling)
    return Scaled(scaling, classifier)
