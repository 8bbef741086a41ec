"""An export as one ONNX graph, from the chosen columns' cells to labels, all in float64."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from robusta_cli.export.export import Export
from robusta_cli.progress import State
from robusta_cli.tables.read.cells import PLAIN_NUMBER
from robusta_cli.tables.schema import Feature
from robusta_cli.trees.forest import Forest

ML = "ai.onnx.ml"
IR_VERSION = 10
HUGE = 1e100  # from here on x² may overflow, and asinh x is log 2x


class Graph:
    """Collects nodes. An argument is the name of a value, or else a constant."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.taken = set(inputs)

    def name(self, wanted: str | None = None) -> str:
        """Inputs are named by the user, so any other name gives way to them."""
        name = wanted or f"v{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def __call__(self, operator: str, *arguments: Any, out: str | None = None, **keys: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        self.nodes.append(helper.make_node(operator, inputs, [name := self.name(out)], **keys))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), name := self.name()))
        return name


def convertible(form: State) -> bool:
    """Whether a form is built in. A plug-in's arithmetic is its own."""
    return convertible(form["inner"]) if form["kind"] == "scaled" else form["kind"] in _FORMS


def to_onnx(export: Export) -> bytes:
    graph, features = Graph(export.names), export.encoder.features
    marks = export.reading["missing"]
    codes = [float(mark) for mark in marks if PLAIN_NUMBER.fullmatch(mark)]
    columns = [
        _number(graph, feature, codes) if feature.kind == "number" else _category(graph, feature)
        for feature in features
    ]
    scores = _scores(graph, export.form, graph("Concat", *columns, axis=1))
    decision = graph("ArgMax", scores, axis=1, keepdims=0)
    labels = graph("Gather", np.array(export.labels, dtype=object), decision, out="label")
    logits = graph("Mul", scores, float(export.calibration.scale))
    logits = graph("Add", logits, _double(export.calibration.bias))
    probabilities = graph("Softmax", logits, axis=1, out="probabilities")

    types = {"number": TensorProto.DOUBLE, "category": TensorProto.STRING}
    declare = helper.make_tensor_value_info
    inputs = [declare(feature.name, types[feature.kind], ["rows", 1]) for feature in features]
    outputs = [
        declare(labels, TensorProto.STRING, ["rows"]),
        declare(probabilities, TensorProto.DOUBLE, ["rows", len(export.labels)]),
    ]
    has_trees = any(node.op_type == "TreeEnsemble" for node in graph.nodes)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "robusta", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(ML, 5 if has_trees else 2)],
        ir_version=IR_VERSION,
        producer_name="robusta-fs",
        producer_version=version("robusta-fs"),
    )
    helper.set_model_props(model, {"labels": json.dumps(export.labels)})
    return model.SerializeToString()


def _double(values: Any) -> np.ndarray:
    return np.asarray(values, np.float64)


def _number(graph: Graph, feature: Feature, codes: list[float]) -> str:
    present = graph("Less", graph("Abs", feature.name), np.inf)  # false for NaN too
    for code in codes:
        present = graph("And", present, graph("Not", graph("Equal", feature.name, code)))
    return graph("Where", present, feature.name, float(feature.center))


def _category(graph: Graph, feature: Feature) -> str:
    index = feature.spellings()
    level = graph(
        "LabelEncoder",
        feature.name,
        domain=ML,
        keys_strings=list(index),
        values_int64s=list(index.values()),
        default_int64=-1,
    )
    return graph("Cast", graph("Equal", level, np.arange(feature.width)), to=TensorProto.DOUBLE)


def _scores(graph: Graph, form: State, x: str) -> str:
    return _FORMS[form["kind"]](graph, form, x)


def _network(graph: Graph, form: State, x: str) -> str:
    if steps := form.get("steps"):
        if not len(steps["column"]):  # no step survived, so the first layer is its bias
            steps = {"column": [0], "threshold": [np.inf]}
            first, *others = form["layers"]
            form = {"layers": [first | {"weight": np.zeros((len(first["bias"]), 1))}, *others]}
        tested = graph("Gather", x, np.asarray(steps["column"], np.int64), axis=1)
        bits = graph("Greater", tested, _double(steps["threshold"]))
        x = graph("Cast", bits, to=TensorProto.DOUBLE)
    for depth, layer in enumerate(form["layers"]):
        x = graph("Max", x, 0.0) if depth else x
        x = graph("Add", graph("MatMul", x, _double(layer["weight"]).T), _double(layer["bias"]))
    return x


def _scaled(graph: Graph, form: State, x: str) -> str:
    """ONNX Runtime's own Asinh takes float32 only."""
    z = graph("Div", graph("Sub", x, _double(form["center"])), _double(form["scale"]))
    size = graph("Min", graph("Abs", z), np.finfo(np.float64).max)
    root = graph("Sqrt", graph("Add", graph("Mul", size, size), 1.0))
    asinh = graph(
        "Where",
        graph("Less", size, HUGE),
        graph("Log", graph("Add", size, root)),
        graph("Add", graph("Log", size), np.log(2)),
    )
    curved = graph("Mul", graph("Sign", z), asinh)
    return _scores(graph, form["inner"], graph("Where", np.asarray(form["curved"]), curved, x))


def _forest(graph: Graph, form: State, x: str) -> str:
    """An ONNX leaf adds to one class, so a tree is written once for each class that it scores."""
    forest = Forest.from_state(form)
    if len(forest.sets):
        x = graph("Concat", x, graph("MatMul", x, _double(forest.sets).T), axis=1)
    base = forest.base.copy()
    splits: list[int] = []
    sides: dict[str, list[int]] = {"true": [], "false": []}
    weights: list[float] = []
    roots, targets = [], []
    is_leaf = forest.column < 0
    for root, end in zip(forest.roots, [*forest.roots[1:], len(is_leaf)], strict=False):
        if is_leaf[root]:
            base += forest.value[root]
            continue
        nodes = np.arange(root, end)
        inner, leaves = nodes[~is_leaf[nodes]], nodes[is_leaf[nodes]]
        for target in np.flatnonzero(forest.value[leaves].any(0)):
            number = np.empty(len(nodes), np.int64)
            number[inner - root] = len(splits) + np.arange(len(inner))
            number[leaves - root] = len(weights) + np.arange(len(leaves))
            roots.append(len(splits))
            splits += inner.tolist()
            sides["true"] += number[forest.left[inner] - root].tolist()
            sides["false"] += number[forest.right[inner] - root].tolist()
            weights += forest.value[leaves, target].tolist()
            targets += [int(target)] * len(leaves)
    if not roots:
        return graph("Add", graph("Mul", graph("Gather", x, [0], axis=1), 0.0), base)
    sums = graph(
        "TreeEnsemble",
        x,
        domain=ML,
        n_targets=len(base),
        tree_roots=roots,
        nodes_featureids=forest.column[splits].tolist(),
        nodes_splits=numpy_helper.from_array(forest.threshold[splits]),
        nodes_modes=numpy_helper.from_array(np.zeros(len(splits), np.uint8)),  # x <= threshold
        nodes_truenodeids=sides["true"],
        nodes_trueleafs=is_leaf[forest.left[splits]].astype(int).tolist(),
        nodes_falsenodeids=sides["false"],
        nodes_falseleafs=is_leaf[forest.right[splits]].astype(int).tolist(),
        leaf_targetids=targets,
        leaf_weights=numpy_helper.from_array(_double(weights)),
    )
    return graph("Add", sums, base)


_FORMS = {"network": _network, "scaled": _scaled, "forest": _forest}
