"""Seeds, devices, and torch state as the arrays that the store holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robusta_cli.progress import State


def derived_seed(*parts: int) -> int:
    """Mix numbers into a seed, so that (0, 1) and (1, 0) give unrelated streams."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


def generator(*parts: int) -> torch.Generator:
    """Return a CPU generator: drawing there gives every device the same numbers."""
    return torch.Generator().manual_seed(derived_seed(*parts))


@contextmanager
def seeded(*parts: int) -> Iterator[None]:
    """Seed the initial weights of modules built inside, and leave the caller's stream alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derived_seed(*parts))
        yield


def to_arrays(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def to_tensors(arrays: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}


def optimizer_state(optimizer: torch.optim.Optimizer) -> State:
    return {str(i): to_arrays(slots) for i, slots in optimizer.state_dict()["state"].items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, state: State) -> None:
    slots = {int(i): to_tensors(arrays) for i, arrays in state.items()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": slots})
    # Fused optimizers walk raw memory, so a moment needs the layout of its parameter.
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if moment.dim():
                moments[name] = torch.empty_like(parameter).copy_(moment)
