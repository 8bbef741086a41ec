"""A trained classifier: one linear layer, or two with a ReLU between them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robusta_cli.classifiers.tensors import to_arrays
from robusta_cli.progress import State


@dataclass(frozen=True)
class Network:
    layers: tuple[tuple[Tensor, Tensor], ...]  # (weight, bias), as in `torch.nn.Linear`

    def __call__(self, x: Tensor) -> Tensor:
        for weight, bias in self.layers[:-1]:
            x = torch.addmm(bias, x, weight.T).relu_()
        weight, bias = self.layers[-1]
        return torch.addmm(bias, x, weight.T)

    @property
    def linear(self) -> bool:
        return len(self.layers) == 1

    def state(self) -> State:
        return {"layers": [to_arrays({"weight": w, "bias": b}) for w, b in self.layers]}

    @staticmethod
    def restore(state: State, device: torch.device) -> "Network":
        return Network(
            tuple(
                (torch.tensor(arrays["weight"]).to(device), torch.tensor(arrays["bias"]).to(device))
                for arrays in state["layers"]
            )
        )


def random_layer(inputs: int, outputs: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Draw a layer as `torch.nn.Linear` does."""
    values = (2 * torch.rand(outputs, inputs + 1, generator=rng) - 1) / max(inputs, 1) ** 0.5
    return values[:, :-1].clone(), values[:, -1].clone()


def standardizer(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centre and a scale per column. The range keeps rare values from blowing up."""
    scale = torch.maximum(x.std(0, correction=0), (x.amax(0) - x.amin(0)) / 10)
    return x.mean(0), torch.where(scale > 0, scale, 1)
