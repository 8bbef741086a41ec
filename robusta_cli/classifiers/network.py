"""A trained network: linear layers with ReLUs between them, perhaps behind thresholds."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.tensors import to_arrays
from robusta_cli.progress import State

Layer = tuple[Tensor, Tensor]  # (weight, bias), as in `torch.nn.Linear`


@dataclass(frozen=True)
class Network:
    """It computes in the precision of its input. Thresholds and one layer make it additive."""

    layers: tuple[Layer, ...]
    steps: Thermometer | None = None
    # Where it stands for another library's model: that one's `SavedNetwork.error`.
    error: Callable[[np.ndarray, np.ndarray], np.ndarray | float] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return self.on_bits(self.steps(x) if self.steps else x)

    def on_bits(self, x: Tensor) -> Tensor:
        """The part behind the thresholds."""
        *hidden, (last_weight, last_bias) = self.layers_as(x)
        for weight, bias in hidden:
            x = torch.addmm(bias, x, weight.T).relu_()
        return torch.addmm(last_bias, x, last_weight.T)

    def layers_as(self, x: Tensor) -> tuple[Layer, ...]:
        if x.dtype == self.layers[-1][1].dtype:
            return self.layers
        return tuple((weight.to(x.dtype), bias.to(x.dtype)) for weight, bias in self.layers)

    @property
    def differentiable(self) -> bool:
        return self.steps is None

    @property
    def n_classes(self) -> int:
        return len(self.layers[-1][1])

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
            "layers": [to_arrays({"weight": weight, "bias": bias}) for weight, bias in self.layers],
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
