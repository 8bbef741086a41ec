"""An ONNX graph can be read if it is three parts in a row: steps that treat each column alone;
trees or the layers of a network; and nodes that only name the greatest sum."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import NodeProto, TensorProto
from scipy.special import expit, log_softmax

from robusta_cli.readers import onnx_trees
from robusta_cli.readers.insides import (
    Insides,
    Layers,
    OnScores,
    Stack,
    Trees,
    Unreadable,
)
from robusta_cli.readers.library import (
    Levels,
    Outputs,
    by_class,
    coded_levels,
    of_logits,
)
from robusta_cli.readers.onnx_sessions import Session, attributes

_SHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Dropout"}
_MOVING = _SHAPING | {"Concat", "Gather", "ArrayFeatureExtractor", "Slice", "Split", "Imputer"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_SCALING = _ARITHMETIC | {"Scaler", "BatchNormalization"}
_ENCODERS = {"OneHotEncoder", "LabelEncoder", "CategoryMapper"}
_TREES, _LINEAR = {"TreeEnsembleClassifier", "TreeEnsemble"}, {"LinearClassifier", "MatMul", "Gemm"}
_NAMING = _SHAPING | {"ZipMap", "ArgMax", "Concat", "Gather", "ArrayFeatureExtractor"}
_FIRST = 123_456  # stands for the first column: no imputer takes that for a blank
_LINKS: dict[str, OnScores] = {
    "NONE": lambda sums: sums,
    "LOGISTIC": expit,
    "SIGMOID": expit,
    "SOFTMAX": of_logits,
    "LOGSOFTMAX": lambda sums: log_softmax(sums, axis=1),
}


def _refusal(what: str) -> Unreadable:
    return Unreadable(
        f"Its graph has {what}. Trees, or linear layers with ReLUs, could be read behind scalers, "
        "imputers and encoders."
    )


class Graph:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto, self.nodes = proto, [n for n in proto.graph.node if n.op_type != "Constant"]
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
        for node in proto.graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = np.array(*attributes(node).values())
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.has_classifier = any(node.op_type.endswith("Classifier") for node in self.nodes)
        self.core = next((node for node in self.nodes if node.op_type in _TREES | _LINEAR), None)

    def origin(self, name: str) -> str:
        """Return the operator that computes a value, whatever then changes its shape."""
        node = self.producers.get(name)
        if node and node.op_type in _SHAPING:
            return self.origin(node.input[0])
        return node.op_type if node else ""

    def levels(self, rows: Any) -> Levels:
        """An encoder's column is found by feeding the graph each column's position."""
        found: Levels = {}
        encoders = [
            node
            for node in self.nodes
            if node.op_type in _ENCODERS
            and all(each.op_type in _MOVING for each in self._before(node.input[0]))
        ]
        if encoders:
            session = self._up_to([node.input[0] for node in encoders])
            fed = session(pd.DataFrame([_FIRST + np.arange(rows.shape[1])]))
            for node, places in zip(encoders, fed, strict=True):
                kinds = ("cats_strings",) if places.dtype == object else ("cats_int64s",)
                keys = next(
                    v for k, v in attributes(node).items() if k.startswith(("keys", *kinds))
                )
                for place in places.ravel():
                    found.setdefault(int(place) - _FIRST, []).extend(
                        k for k in keys if k == k and k != ""
                    )
        if self.core and self.core.op_type in _TREES and not self._before(self.core.input[0]):
            try:
                found |= coded_levels(rows, self._trees[0].coded())
            except Unreadable:
                return found
        return found

    def insides(self, rows: Any, outputs: Outputs, lone: bool) -> Insides:
        """`lone` says that the graph gives one score."""
        if (core := self.core) is None:
            raise _refusal("neither trees nor a linear layer")
        self._check_front(core.input[0], encoded=False)
        front = self._up_to([core.input[0]])
        width = front(rows)[0].size // rows.shape[0]
        read, transform, chain = self._read(core, width)
        done = {node.output[0] for node in (*chain, *self._before(core.input[0]))}
        rest = [node for node in self.nodes if node.output[0] not in done]
        later = {name for node in (chain[-1], *rest) for name in node.output}
        if any(name not in later for node in rest for name in self._variables(node)):
            raise _refusal("a way around the model")
        link, by_margin = self._link(read, transform, rest, outputs, lone)
        return replace(
            read,
            inputs=lambda rows: front(rows, floor=True)[0].reshape(-1, width).astype(np.float64),
            link=link,
            by_margin=by_margin,
            transformed=bool(self._before(core.input[0]) or front.names),
        )

    def _before(self, name: str) -> list[NodeProto]:
        """Return the nodes that a value depends on, in the graph's order."""
        needed, found = {name}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                found.append(node)
        return found[::-1]

    def _up_to(self, names: list[str]) -> Session:
        """Return a session whose outputs are these values."""
        proto = deepcopy(self.proto)
        needed = {node.output[0] for name in names for node in self._before(name)}
        kept = [
            n for n in self.proto.graph.node if n.op_type == "Constant" or n.output[0] in needed
        ]
        del proto.graph.node[:], proto.graph.output[:]
        proto.graph.node.extend(kept)
        for number, name in enumerate(names):
            proto.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name} {number}"]))
            proto.graph.output.add().name = f"{name} {number}"
        if all(each.domain for each in proto.opset_import):
            proto.opset_import.add(domain="", version=13)
        return Session(proto)

    def _variables(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self.constants]

    def _check_front(self, name: str, encoded: bool) -> None:
        """A value that is then `encoded` is a category, and may be rounded but not scaled."""
        if (node := self.producers.get(name)) is None:
            return
        kind, keys, variables = node.op_type, attributes(node), self._variables(node)
        alone = variables == node.input[:1] or (kind in ("Add", "Mul") and len(variables) == 1)
        rounds = keys.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE)
        rounds |= kind == "Imputer" and not np.isnan(keys.get("replaced_value_float", 0))
        allowed = _MOVING | _ENCODERS | (set() if encoded else _SCALING)
        if kind not in allowed or not (alone or kind == "Concat") or (rounds and not encoded):
            raise _refusal(f"a node {kind} before the model")
        for each in variables:
            self._check_front(each, encoded or kind in _ENCODERS)

    @cached_property
    def _trees(self) -> tuple[Trees, str]:
        assert self.core
        (fed,) = self._up_to([self.core.input[0]]).outputs
        return onnx_trees.read(self.core, single="double" not in fed.type)

    def _chain(self, name: str) -> Iterator[NodeProto]:
        """Yield the nodes that follow a value for as long as one alone takes it, and only it."""
        ends = {each.name for each in self.proto.graph.output}
        while len(takers := [n for n in self.nodes if name in n.input]) == 1 and name not in ends:
            if self._variables(takers[0]) != [name]:
                return
            yield takers[0]
            name = takers[0].output[0]

    def _read(self, core: NodeProto, width: int) -> tuple[Insides, str, list[NodeProto]]:
        """Return the trees or layers, the core's post_transform, and the nodes that they are."""
        stack, trees, chain = Stack(), None, [core]
        if core.op_type in _TREES:
            trees, transform = self._trees
            scored = attributes(core).get("n_targets", 1)
            stack.linear(np.eye(scored))
        else:
            transform = attributes(core).get("post_transform", "NONE")
            if not self._add(stack, core, width):
                raise _refusal(f"a node {core.op_type} that is not a layer")
        if transform == "NONE" and not core.op_type.endswith("Classifier"):
            for node in self._chain(core.output[0]):
                if (trees and node.op_type == "Relu") or not self._add(stack, node, width):
                    break
                chain.append(node)
        if trees is None:
            return Layers(layers=stack.layers, inputs=np.asarray, single=True), transform, chain
        forest = replace(trees.forest, sets=np.zeros((0, width), bool))
        if len(chain) > 1:
            ((weight, bias),) = stack.layers
            value = forest.value[:, -scored:] @ weight.T
            base = weight @ forest.base[-scored:] + bias
            forest = replace(forest, value=by_class(value), base=by_class([base])[0])
        return replace(trees, forest=forest), transform, chain

    def _add(self, stack: Stack, node: NodeProto, width: int) -> bool:
        """Put a node on the stack, if it is one of a network's."""
        kind, keys = node.op_type, attributes(node)
        given = [
            self.constants[name].astype(np.float64) for name in node.input if name in self.constants
        ]
        if self._variables(node) != node.input[:1] and kind not in ("Add", "Mul"):
            return False
        match kind:
            case "LinearClassifier" if not stack.layers:
                stack.linear(
                    np.reshape(keys["coefficients"], (-1, width)), keys.get("intercepts", 0)
                )
            case "MatMul":
                stack.linear(np.atleast_2d(given[0].T))
            case "Gemm" if not keys.get("transA"):
                weight = given[0] if keys.get("transB") else given[0].T
                stack.linear(keys.get("alpha", 1) * weight, keys.get("beta", 1) * sum(given[1:]))
            case "Add" | "Sub":
                stack.scale(1, given[0] if kind == "Add" else -given[0])
            case "Mul" | "Div":
                stack.scale(given[0] if kind == "Mul" else 1 / given[0])
            case "BatchNormalization" if not keys.get("training_mode"):
                scale, shift, mean, variance = given
                factor = scale / np.sqrt(variance + keys.get("epsilon", 1e-5))
                stack.scale(factor, shift - factor * mean)
            case "Relu":
                stack.relu()
            case _:
                floats = (TensorProto.FLOAT, TensorProto.DOUBLE)
                return kind in _SHAPING and keys.get("to", TensorProto.FLOAT) in floats
        return True

    def _link(
        self, read: Insides, transform: str, rest: list[NodeProto], outputs: Outputs, lone: bool
    ) -> tuple[OnScores, bool]:
        """Return the way from sums to scores, and whether the sums' differences say all."""
        assert self.core
        own_label = self.core.op_type.endswith("Classifier")
        labels = {self.core.output[0]} if own_label else set()
        normalised = False
        for node in rest:
            kind = node.op_type
            on_label = bool(labels.intersection(node.input))
            labels.update(node.output if on_label else ())
            complement = kind == "Sub" and np.all(self.constants.get(node.input[0]) == 1)
            if kind.upper() in _LINKS and transform == "NONE" and not on_label:
                transform = kind.upper()
            elif kind in ("Normalizer", "Mul") and own_label and not on_label:
                normalised |= kind == "Normalizer"
            elif not (kind in _NAMING or (complement and not on_label)):
                raise _refusal(f"a node {kind} after the model")
        if transform not in _LINKS:
            raise _refusal(f"the transform {transform}")
        if isinstance(read, Trees):
            sums = np.vstack([read.forest.value, read.forest.base]).T
            one = not sums[0].any() and len(sums) == 2
        else:
            sums = np.column_stack([*read.layers[-1]])  # type: ignore[attr-defined]
            one = len(sums) == 1
        opposed = len(sums) == 2 and (sums[0] == -sums[1]).all()
        if _LINKS[transform] is expit and not (one or opposed or own_label):
            raise _refusal("several sigmoids, which may tie at 1")

        def link(sums: np.ndarray) -> np.ndarray:
            scores = _LINKS[transform](sums - opposed * sums.mean(1, keepdims=True))
            if one or lone:
                return outputs.scores(scores[:, 1])
            return scores / abs(scores).sum(1, keepdims=True) if normalised else scores

        return link, bool(one or opposed or "SOFTMAX" in transform or not outputs.are_probabilities)
