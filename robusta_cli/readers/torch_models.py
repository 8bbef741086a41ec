"""torch modules. One that is a chain of linear layers and ReLUs can be read."""

from copy import deepcopy
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from scipy.special import expit, log_softmax
from torch import fx, nn

from robusta_cli.readers.insides import Layers, OnScores, Stack, Unreadable
from robusta_cli.readers.library import Model, Outputs, numbers, of_logits, unreadable

_PASSING = {"identity", "dropout", "flatten", "squeeze", "view", "reshape", "contiguous"}
_LAST: dict[str, OnScores] = {
    "sigmoid": expit,
    "softmax": of_logits,
    "logsoftmax": lambda sums: log_softmax(sums, axis=1),
}
_READ = "A chain of linear layers, ReLUs, batch normalisation and scaling could be read."


def of_module(module: nn.Module) -> Model:
    module, outputs = deepcopy(module).eval().cpu(), Outputs()
    dtype = next((each.dtype for each in module.parameters()), torch.float32)

    @torch.no_grad()
    def scores(rows: Any) -> np.ndarray:
        found = module(torch.tensor(numbers(rows), dtype=dtype))
        return outputs.scores(np.atleast_1d(found.to(torch.promote_types(dtype, torch.float32))))

    try:
        layers = _layers(module, outputs, dtype)
        insides: Any = lambda rows: layers  # noqa: E731
    except Unreadable as reason:
        insides = unreadable(f"{reason} {_READ}")
    return Model(
        "A torch module",
        scores,
        insides,
        probabilities=lambda rows: outputs.calibration(scores(rows)),
        calibration=outputs.calibration,
    )


def _layers(module: nn.Module, outputs: Outputs, dtype: torch.dtype) -> Layers:
    if dtype not in (torch.float32, torch.float64):
        raise Unreadable(f"It computes in {dtype}.")
    if any(each._forward_hooks or each._forward_pre_hooks for each in module.modules()):
        raise Unreadable("It has hooks.")
    try:
        traced = fx.symbolic_trace(nn.Sequential(module))
    except Exception:  # tracing runs the user's own code
        raise Unreadable("Its forward method cannot be traced.") from None
    first, *nodes, last = (node for node in traced.graph.nodes if node.op != "get_attr")
    stack, factor, shift, final = Stack(), np.ones(1), np.zeros(1), None
    for before, node in zip([first, *nodes], [*nodes, last], strict=True):
        variables = [each for each in node.all_input_nodes if each.op != "get_attr"]
        if variables != [before] or node.args[0] is not before:
            raise Unreadable("Its forward method branches.")
        if node is last:
            break
        part = traced.get_submodule(node.target) if node.op == "call_module" else None
        name = (
            getattr(node.target, "__name__", node.target) if part is None else type(part).__name__
        )
        if (name := name.lower().replace("_", "")) in _PASSING and not node.kwargs.get("training"):
            continue
        step = None if final else _scaling(name, node, part, traced)
        if step and stack.layers:
            stack.scale(*step)
        elif step:
            factor, shift = factor * step[0], shift * step[0] + step[1]
        elif not final and isinstance(part, nn.Linear):
            stack.linear(_array(part.weight), 0 if part.bias is None else _array(part.bias))
        elif not final and stack.layers and name == "relu":
            stack.relu()
        elif not final and name in _LAST:
            final = name
        else:
            raise Unreadable(f"It applies {name}.")
    if not stack.layers:
        raise Unreadable("It has no linear layer.")
    lone = len(stack.layers[-1][1]) == 1
    if final == "sigmoid" and not lone:
        raise Unreadable("It ends in several sigmoids, which may tie at 1.")
    outputs.are_probabilities = final in ("sigmoid", "softmax")
    return Layers(
        layers=stack.layers,
        inputs=lambda rows: numbers(rows) * factor + shift,
        link=_LAST["softmax" if final == "sigmoid" else final] if final else lambda sums: sums,
        single=dtype == torch.float32,
    )


def _scaling(name: str, node: fx.Node, part: Any, traced: nn.Module) -> tuple[Any, Any] | None:
    """Return the factor and the shift of a step that treats each unit alone."""
    if isinstance(part, nn.BatchNorm1d) and part.track_running_stats:
        factor = (_array(part.running_var) + part.eps) ** -0.5
        factor, shift = (
            (factor * _array(part.weight), _array(part.bias)) if part.affine else (factor, 0)
        )
        return factor, shift - factor * _array(part.running_mean)
    if name not in ("add", "sub", "mul", "truediv", "div") or part is not None or node.kwargs:
        return None
    other = node.args[1]
    value = _array(attrgetter(str(other.target))(traced) if isinstance(other, fx.Node) else other)
    if name in ("add", "sub"):
        return 1.0, value.ravel() * (1 if name == "add" else -1)
    return value.ravel() ** (1 if name == "mul" else -1), 0.0


def _array(values: Any) -> np.ndarray:
    return torch.as_tensor(values, dtype=torch.float64).detach().numpy()
