"""An export as one ONNX graph, from the chosen columns' cells to labels, all in float64."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from robusta_cli.progress import State
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Feature
from robusta_cli.trees.forest import Forest

if TYPE_CHECKING:
    from robusta_cli.export.export import Export

ML = "ai.onnx.ml"
IR_VERSION = 10
HUGE = 1e100  # from here on x² may overflow, and asinh x is log 2x
NEVER = -1  # the code of nothing, since a set cannot be empty
# TreeEnsemble's modes of a split:
AT_MOST = 0
MEMBER = 6


class Graph:
    """Collects nodes. An argument is the name of a value, or else a constant."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.taken = set(inputs)

    def __call__(self, operator: str, *arguments: Any, out: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        inputs = [self._input(argument) for argument in arguments]
        output = self._new_name(out)
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _input(self, argument: Any) -> str:
        if isinstance(argument, str):
            return argument
        constant = np.asarray(argument)
        if constant.dtype == np.float32:
            constant = constant.astype(np.float64)
        name = self._new_name()
        self.constants.append(numpy_helper.from_array(constant, name))
        return name

    def _new_name(self, wanted: str = "") -> str:
        """Inputs are named by the user, so any other name gives way to them."""
        name = wanted or f"v{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def to_onnx(export: "Export") -> bytes:
    graph = Graph(export.names)
    declare = helper.make_tensor_value_info
    inputs = []
    columns = []
    for feature in export.schema.features:
        if feature.levels:
            inputs.append(declare(feature.name, TensorProto.STRING, ["rows", 1]))
            columns.append(_category(graph, feature, export.spellings(feature)))
        else:
            inputs.append(declare(feature.name, TensorProto.DOUBLE, ["rows", 1]))
            columns.append(_number(graph, feature.name, export.missing_numbers))
    values = graph("Concat", *columns, axis=1)

    structure = export.structure
    if isinstance(structure, Forest):
        scores = _forest(graph, structure, export.schema.features, values)
        ml_version = 5
    else:
        scores = _network(graph, structure.form, _encoded(graph, structure.encoding, values))
        ml_version = 2
    decision = graph("ArgMax", scores, axis=1, keepdims=0)
    labels = graph("Gather", np.array(export.labels, object), decision, out="label")
    logits = graph("Mul", scores, float(export.calibration.scale))
    logits = graph("Add", logits, np.array(export.calibration.bias, float))
    probabilities = graph("Softmax", logits, axis=1, out="probabilities")
    outputs = [
        declare(labels, TensorProto.STRING, ["rows"]),
        declare(probabilities, TensorProto.DOUBLE, ["rows", len(export.labels)]),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "robusta", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(ML, ml_version)],
        ir_version=IR_VERSION,
        producer_name="robusta-fs",
        producer_version=version("robusta-fs"),
    )
    helper.set_model_props(model, {"labels": json.dumps(export.labels)})
    return model.SerializeToString()


def _number(graph: Graph, name: str, missing: list[float]) -> str:
    """Return a column with NaN in place of infinities and of the `missing=` codes."""
    present = graph("Less", graph("Abs", name), np.inf)
    for code in missing:
        present = graph("And", present, graph("Not", graph("Equal", name, code)))
    return graph("Where", present, name, np.nan)


def _category(graph: Graph, feature: Feature, codes: dict[str, int]) -> str:
    """Return a column's codes. That of a blank or an unseen level comes after all others."""
    encoded = graph(
        "LabelEncoder",
        feature.name,
        domain=ML,
        keys_strings=["", *codes],  # there must be one
        values_int64s=[feature.width, *codes.values()],
        default_int64=feature.width,
    )
    return graph("Cast", encoded, to=TensorProto.DOUBLE)


def _encoded(graph: Graph, encoding: Encoding, values: str) -> str:
    """Return a network's inputs, as `Encoding.inputs` does."""
    spread = graph("Gather", values, encoding.feature, axis=1)
    numbers = graph("Where", graph("IsNaN", spread), encoding.fill, spread)
    one_hot = graph("Equal", spread, encoding.level.astype(float))
    one_hot = graph("Cast", one_hot, to=TensorProto.DOUBLE)
    return graph("Where", encoding.is_number, numbers, one_hot)


def _network(graph: Graph, form: State, x: str) -> str:
    if form["kind"] == "scaled":
        standard = graph("Div", graph("Sub", x, form["center"]), form["scale"])
        scaled = graph("Where", form["curved"], _asinh(graph, standard), x)
        return _network(graph, form["inner"], scaled)
    steps = form.get("steps")
    if steps:
        tested = graph("Gather", x, steps["column"], axis=1)
        x = graph("Cast", graph("Greater", tested, steps["threshold"]), to=TensorProto.DOUBLE)
    for depth, layer in enumerate(form["layers"]):
        if depth:
            x = graph("Max", x, 0.0)
        x = graph("Add", graph("MatMul", x, layer["weight"].T), layer["bias"])
    return x


def _asinh(graph: Graph, x: str) -> str:
    """ONNX Runtime's own Asinh takes float32 only."""
    size = graph("Min", graph("Abs", x), np.finfo(np.float64).max)
    root = graph("Sqrt", graph("Add", graph("Mul", size, size), 1.0))
    of_small = graph("Log", graph("Add", size, root))
    of_huge = graph("Add", graph("Log", size), np.log(2))
    of_size = graph("Where", graph("Less", size, HUGE), of_small, of_huge)
    return graph("Mul", graph("Sign", x), of_size)


def _forest(graph: Graph, forest: Forest, features: list[Feature], values: str) -> str:
    """An ONNX leaf adds to one class, so a tree is written once for each class that it scores."""
    is_leaf = forest.feature < 0
    is_root = np.isin(np.arange(len(is_leaf)), forest.roots)
    base = forest.base + forest.value[is_root & is_leaf].sum(0)
    tree = is_root.cumsum() - 1
    scores_class = np.add.reduceat(abs(forest.value), forest.roots) > 0
    written = scores_class[tree].T & ~(is_root & is_leaf)  # (classes, nodes)
    split_class, splits = np.nonzero(written & ~is_leaf)
    leaf_class, leaves = np.nonzero(written & is_leaf)
    number = np.empty(written.shape, int)  # splits and leaves are numbered apart
    number[split_class, splits] = range(len(splits))
    number[leaf_class, leaves] = range(len(leaves))
    if not len(splits):  # a product of no columns is zero for each row
        no_columns = graph("Gather", values, np.zeros(0, int), axis=1)
        return graph("Add", graph("MatMul", no_columns, np.zeros((0, len(base)))), base)

    is_set = forest.level_set[splits] >= 0
    if_true = forest.left[splits]
    if_false = forest.right[splits]
    members: list[float] = []
    for index in np.flatnonzero(is_set):
        node = splits[index]
        width = features[forest.feature[node]].width
        listed = np.append(forest.sets[forest.level_set[node], :width], forest.blank_left[node])
        if listed.mean() > 0.5:  # of thousands of levels, list the fewer
            listed = ~listed
            if_true[index] = forest.right[node]
            if_false[index] = forest.left[node]
        members += [*np.flatnonzero(listed), NEVER, np.nan]  # NaN ends the set
    sums = graph(
        "TreeEnsemble",
        values,
        domain=ML,
        n_targets=len(base),
        tree_roots=np.flatnonzero(is_root[splits]),
        nodes_featureids=forest.feature[splits],
        nodes_modes=numpy_helper.from_array(np.where(is_set, MEMBER, AT_MOST).astype(np.uint8)),
        nodes_splits=numpy_helper.from_array(forest.threshold[splits]),
        membership_values=numpy_helper.from_array(np.array(members)) if members else None,
        nodes_missing_value_tracks_true=forest.blank_left[splits].astype(int),
        nodes_truenodeids=number[split_class, if_true],
        nodes_trueleafs=is_leaf[if_true].astype(int),
        nodes_falsenodeids=number[split_class, if_false],
        nodes_falseleafs=is_leaf[if_false].astype(int),
        leaf_targetids=leaf_class,
        leaf_weights=numpy_helper.from_array(forest.value[leaves, leaf_class]),
    )
    return graph("Add", sums, base)
