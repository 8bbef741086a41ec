"""torch modules. One that is a chain of linear layers and ReLUs can be read."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import fx, nn
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from robusta_cli.readers.library import (
    Layers,
    LibraryModel,
    OnScores,
    Outputs,
    Stack,
    Unreadable,
    numbers,
    of_logits,
    unreadable,
)

_PASSING = {"identity", "dropout", "flatten", "squeeze", "view", "reshape", "contiguous"}
_LINKS: dict[str, OnScores] = {
    "sigmoid": of_logits,  # of a lone output, beside a zero for the other class
    "softmax": of_logits,
    "logsoftmax": lambda sums: log_softmax(sums, axis=1),
}
_REWEIGHING = (BasePruningMethod, SpectralNorm, WeightNorm)  # hooks that only compute a weight
_READABLE = "A chain of linear layers, ReLUs, batch normalisation and scaling could be read."


def of_module(module: nn.Module) -> LibraryModel:
    # The weights that hooks compute hang on autograd's graph, which cannot be copied.
    held = [value for part in module.modules() for value in vars(part).values()]
    detached = {id(value): value.detach() for value in held if torch.is_tensor(value)}
    module = deepcopy(module, detached).eval().cpu()
    dtype = next((parameter.dtype for parameter in module.parameters()), torch.float32)
    outputs = Outputs()

    @torch.no_grad()
    def run(rows: Any) -> np.ndarray:
        scores = module(torch.tensor(numbers(rows), dtype=dtype))
        return np.atleast_1d(scores.to(torch.promote_types(dtype, torch.float32)))

    try:
        layers = _layers(module, outputs, dtype)
    except Unreadable as reason:
        return outputs.model("A torch module", run, unreadable(f"{reason} {_READABLE}"))
    return outputs.model("A torch module", run, lambda rows: layers)


def _layers(module: nn.Module, outputs: Outputs, dtype: torch.dtype) -> Layers:
    """Return the module's layers, and tell `outputs` whether they end in probabilities."""
    if dtype not in (torch.float32, torch.float64):
        raise Unreadable(f"It computes in {dtype}.")
    stack = Stack()
    input_factor = np.ones(1)
    input_shift = np.zeros(1)
    link = ""
    for name, part, scaling in _operations(module):
        if link:
            raise Unreadable(f"It applies {name}.")
        if scaling and stack.layers:
            stack.scale(*scaling)
        elif scaling:
            factor, shift = scaling
            input_factor = input_factor * factor
            input_shift = input_shift * factor + shift
        elif isinstance(part, nn.Linear):
            stack.linear(_array(part.weight), 0 if part.bias is None else _array(part.bias))
        elif name == "relu" and stack.layers:
            stack.relu()
        elif name in _LINKS:
            link = name
        else:
            raise Unreadable(f"It applies {name}.")
    if not stack.layers:
        raise Unreadable("It has no linear layer.")
    if link == "sigmoid" and len(stack.layers[-1][1]) > 1:
        raise Unreadable("It ends in several sigmoids, which may tie at 1.")
    outputs.are_probabilities = link in ("sigmoid", "softmax")
    return Layers(
        layers=stack.layers,
        inputs=lambda rows: numbers(rows) * input_factor + input_shift,
        link=_LINKS.get(link, np.asarray),
        single=dtype == torch.float32,
    )


def _operations(module: nn.Module) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the submodule and the `_scaling` of each step that changes a value."""
    for hooked in module.modules():
        for hook in (*hooked._forward_hooks.values(), *hooked._forward_pre_hooks.values()):
            if not isinstance(hook, _REWEIGHING):
                raise Unreadable("It has hooks.")
            hook(hooked, None)
    try:
        traced = fx.symbolic_trace(nn.Sequential(module))
    except Exception:  # tracing runs the user's own code
        raise Unreadable("Its forward method cannot be traced.") from None
    for before, node in pairwise(node for node in traced.graph.nodes if node.op != "get_attr"):
        variables = [source for source in node.all_input_nodes if source.op != "get_attr"]
        if variables != [before] or node.args[0] is not before:
            raise Unreadable("Its forward method branches.")
        if node.op == "output":
            return
        part: nn.Module | None = None
        name = str(getattr(node.target, "__name__", node.target))
        if node.op == "call_module":
            part = traced.get_submodule(node.target)
            name = type(part).__name__
        name = name.lower().replace("_", "")
        if name not in _PASSING or node.kwargs.get("training"):
            yield name, part, _scaling(name, node, part, traced)


def _scaling(name: str, node: fx.Node, part: Any, traced: nn.Module) -> tuple[Any, Any] | None:
    """Return the factor and the shift of a step, if it treats each unit alone."""
    if isinstance(part, nn.BatchNorm1d) and part.track_running_stats:
        factor = (_array(part.running_var) + part.eps) ** -0.5
        shift = np.zeros(1)
        if part.affine:
            factor *= _array(part.weight)
            shift = _array(part.bias)
        return factor, shift - factor * _array(part.running_mean)
    if name not in ("add", "sub", "mul", "truediv", "div") or part is not None or node.kwargs:
        return None
    operand = node.args[1]
    if isinstance(operand, fx.Node):
        operand = attrgetter(str(operand.target))(traced)
    constant = _array(operand).ravel()
    if name in ("add", "sub"):
        return 1.0, constant if name == "add" else -constant
    return constant if name == "mul" else 1 / constant, 0.0


def _array(values: Any) -> np.ndarray:
    return torch.as_tensor(values, dtype=torch.float64).detach().numpy()
