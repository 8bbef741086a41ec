"""A trained network: linear layers with ReLUs between them, perhaps behind thresholds."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.tensors import to_arrays
from robusta_cli.progress import State

Layer = tuple[Tensor, Tensor]  # (weight, bias), as in `torch.nn.Linear`
SCALING_STEPS = 8  # roundings besides a sum's own: casts, a scaler's steps, the product and bias


@dataclass(frozen=True)
class Network:
    """It computes in the precision of its input. Thresholds and one layer make it additive."""

    layers: tuple[Layer, ...]
    steps: Thermometer | None = None
    # Of a model that this one stands for: the unit roundoff of the type that it computes in,
    # and the size (m,) of what it subtracts from its inputs there.
    rounding: float = 0.0
    offset: Tensor | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return self.on_bits(self.steps(x) if self.steps else x)

    def on_bits(self, x: Tensor) -> Tensor:
        """The part behind the thresholds."""
        *hidden, (last_weight, last_bias) = self.layers_as(x)
        for weight, bias in hidden:
            x = torch.addmm(bias, x, weight.T).relu_()
        return torch.addmm(last_bias, x, last_weight.T)

    def error(self, low: Tensor, high: Tensor) -> Tensor:
        """Bound how far rounding can move each score (n, classes) of a row within these limits.

        A sum of k terms is off by at most k roundoffs of their sizes, in whatever order it is made.
        """
        error = torch.zeros_like(low)
        if not self.rounding:
            return error.new_zeros(len(low), len(self.layers[-1][1]))
        size = torch.maximum(-low, high)
        if self.offset is not None:
            size[:, : len(self.offset)] += 2 * self.offset.to(size)
        for weight, bias in self.layers_as(low):
            share = math.expm1((weight.shape[1] + SCALING_STEPS) * self.rounding)
            error = (error + share * (size + error)) @ weight.abs().T + share * bias.abs()
            middle, half = (low + high) / 2 @ weight.T + bias, (high - low) / 2 @ weight.abs().T
            low, size = (middle - half).relu(), (high := (middle + half).relu())
        return error

    def layers_as(self, x: Tensor) -> tuple[Layer, ...]:
        if x.dtype == self.layers[-1][1].dtype:
            return self.layers
        return tuple((weight.to(x.dtype), bias.to(x.dtype)) for weight, bias in self.layers)

    @property
    def differentiable(self) -> bool:
        return self.steps is None

    @property
    def linear(self) -> bool:
        """Whether there is one layer, so that the worst case has a closed form."""
        return len(self.layers) == 1

    def shifted(self, offsets: Tensor) -> "Network":
        *hidden, (weight, bias) = self.layers
        return replace(self, layers=(*hidden, (weight, bias + offsets.to(bias))))

    def state(self) -> State:
        steps = self.steps and {"column": self.steps.column, "threshold": self.steps.threshold}
        return {
            "kind": "network",
            "layers": [to_arrays({"weight": w, "bias": b}) for w, b in self.layers],
            "steps": to_arrays(steps) if steps else None,
        }

    @staticmethod
    def restore(state: State, device: torch.device) -> "Network":
        def pair(arrays: State, first: str, second: str) -> Layer:
            return torch.tensor(arrays[first]).to(device), torch.tensor(arrays[second]).to(device)

        steps = state.get("steps")
        return Network(
            tuple(pair(arrays, "weight", "bias") for arrays in state["layers"]),
            Thermometer(*pair(steps, "column", "threshold")) if steps else None,
        )


def random_layer(inputs: int, outputs: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw a layer as `torch.nn.Linear` does."""
    values = (2 * torch.rand(outputs, inputs + 1, generator=rng) - 1) / max(inputs, 1) ** 0.5
    return values[:, :-1].clone(), values[:, -1].clone()


def standardizer(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centre and a scale per column. The range keeps rare values from blowing up."""
    scale = torch.maximum(x.std(0, correction=0), (x.amax(0) - x.amin(0)) / 10)
    return x.mean(0), torch.where(scale > 0, scale, 1)
