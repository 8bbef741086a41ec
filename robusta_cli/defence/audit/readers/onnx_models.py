"""ONNX graphs. A tree ensemble or a linear classifier on the graph's input can be read."""

import json
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import onnx
import pandas as pd
from scipy.special import softmax

from robusta_cli.defence.audit.readers.model import (
    Linear,
    Model,
    Trees,
    by_class,
    check_size,
    joined,
    library,
    numbers,
)
from robusta_cli.errors import DataError
from robusta_cli.runtime.forest import Tree, through_float32
from robusta_cli.tables.read.cells import level

_TYPES = {
    "float": np.float32,
    "double": np.float64,
    "int64": np.int64,
    "int32": np.int32,
    "bool": bool,
}
_PASSING = {"Identity", "Cast", "ZipMap"}
_FOR_PROBABILITIES = {"Normalizer", "Mul"}


def read(content: bytes) -> Model:
    proto = onnx.load_model_from_string(content)
    if any(tensor.external_data for tensor in proto.graph.initializer):
        raise DataError("Its weights are in other files. Save it as one.")
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
    inputs, nodes = session.get_inputs(), list(proto.graph.node)
    named = len(inputs) > 1 or (
        inputs[0].shape[1:] == [1] and proto.producer_name.startswith("robusta")
    )
    width = len(inputs) if named else next(iter(inputs[0].shape[1:]), None)
    listed = (found for node in nodes for key, found in _attributes(node, "classlabels_").items())
    classes = next(listed, None)

    def run(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        parts = [rows.iloc[:, [place]] for place in range(len(inputs))] if named else [rows]
        feed = {each.name: _fed(each, part) for each, part in zip(inputs, parts, strict=True)}
        return _outputs(session.run(None, feed), classes)

    if classes is None and (metadata := {p.key: p.value for p in proto.metadata_props}).get(
        "labels"
    ):
        classes = json.loads(metadata["labels"])
    return Model(
        "ONNX",
        run,
        [each.name for each in inputs] if named else None,
        width if isinstance(width, int) else None,
        classes,
        None if named or not isinstance(width, int) else _insides(nodes, inputs[0], width),
        lambda rows: {at: [] for at, each in enumerate(inputs) if named and "string" in each.type},
    )


def _attributes(node: Any, prefix: str = "") -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value).tolist()
        if isinstance(value, list):
            return [each.decode() if isinstance(each, bytes) else each for each in value]
        return value.decode() if isinstance(value, bytes) else value

    wanted = [each for each in node.attribute if each.name.startswith(prefix)]
    return {
        each.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(each))
        for each in wanted
    }


def _fed(wanted: Any, rows: pd.DataFrame) -> np.ndarray:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    if kind == "string":
        values = (
            rows.astype(object)
            .map(
                lambda cell: "" if pd.isna(cell) else cell if isinstance(cell, str) else level(cell)
            )
            .to_numpy(object)
        )
    else:
        values = numbers(rows)
        if kind not in ("float", "double") and (values % 1 != 0).any():
            raise DataError(f"Its input {wanted.name} takes whole numbers only.")
        values = values.astype(_TYPES[kind])
    return values.ravel() if len(wanted.shape) == 1 else values


def _outputs(outputs: list[Any], classes: list[Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """A label decides, where there is one. The first floats are the scores."""
    arrays = [
        np.array([[row[label] for label in classes or sorted(row)] for row in each])
        if isinstance(each, list)
        else each
        for each in outputs
    ]
    scores = next((each for each in arrays if each.dtype.kind == "f"), None)
    labels = next((each.ravel() for each in arrays if each.dtype.kind != "f"), None)
    if scores is not None:
        scores = by_class(
            scores, 0.5 if ((scores >= 0) & (scores <= 1)).all() and labels is not None else 0
        )
    if labels is None:
        if scores is None or arrays[0].size == len(scores):
            raise DataError("It gives neither a label nor a score for each class.")
        return scores, scores.argmax(1)
    if classes is None and (labels.dtype.kind == "O" or scores is None):
        raise DataError("It does not list its classes. Use audit() with a function that runs it.")
    decided = labels.astype(np.int64) if classes is None else pd.Index(classes).get_indexer(labels)
    return np.eye(len(classes or ()))[decided] if scores is None else scores, decided


def _insides(nodes: list[Any], source: Any, width: int) -> Trees | Linear | None:
    """Read a graph that is one classifier, with nothing around it that could change a label."""
    kinds = [node.op_type for node in nodes]
    place = next((at for at, kind in enumerate(kinds) if kind.endswith("Classifier")), None)
    if place is None or set(kinds[place + 1 :]) - _PASSING - _FOR_PROBABILITIES:
        return None
    labels = {nodes[place].output[0]}
    for node in nodes[place + 1 :]:
        if labels & set(node.input):
            if node.op_type not in _PASSING:
                return None
            labels.update(node.output)
    keys = _attributes(nodes[place])
    if kinds[: place + 1] == ["TreeEnsembleClassifier"]:
        return _trees(keys, width, single=source.type == "tensor(float)")
    if kinds[: place + 1] in (["LinearClassifier"], ["Scaler", "LinearClassifier"]):
        scaler = _attributes(nodes[0]) if place else {"offset": 0, "scale": 1}
        weight, bias = np.reshape(keys["coefficients"], (-1, width)), keys.get("intercepts", 0)
        return Linear(
            lambda rows: by_class(
                (numbers(rows) - scaler["offset"]) * scaler["scale"] @ weight.T + bias
            )
        )
    return None


def _trees(keys: dict[str, Any], width: int, single: bool) -> Trees | None:
    modes, transform = np.array(keys["nodes_modes"]), keys.get("post_transform", "NONE")
    if set(modes) - {"LEAF", "BRANCH_LEQ", "BRANCH_LT"} or transform not in (
        "NONE",
        "LOGISTIC",
        "SOFTMAX",
    ):
        return None
    classes = len(keys.get("classlabels_int64s") or keys["classlabels_strings"])
    check_size(len(modes), classes)
    edges, strict = np.array(keys["nodes_values"], np.float64), modes == "BRANCH_LT"
    if single:
        edges = np.where(strict, through_float32(edges, strict=True), through_float32(edges))
    else:
        edges = np.where(strict, np.nextafter(edges, -np.inf), edges)
    owners = keys["nodes_treeids"]
    row_of = {key: row for row, key in enumerate(zip(owners, keys["nodes_nodeids"], strict=True))}
    members = defaultdict(list)
    for row, owner in enumerate(owners):
        members[owner].append(row)

    # Of two classes, only one may be scored. That sum is a margin, or a share if never negative.
    lone = classes == 2 and len(set(keys["class_ids"])) == 1
    value, base = np.zeros((len(modes), classes)), np.zeros(classes)
    leaves = [row_of[key] for key in zip(keys["class_treeids"], keys["class_nodeids"], strict=True)]
    np.add.at(value, (leaves, 1 if lone else keys["class_ids"]), keys["class_weights"])
    given = keys.get("base_values", [])
    base[classes - len(given) :] = given
    link: Any = (lambda sums: sums) if transform == "NONE" else partial(softmax, axis=1)
    if lone:
        share = min(keys["class_weights"]) >= 0
        if share != (transform == "NONE") or len(given) > 1:
            return None
        if share:
            base[0], link = 0.5, lambda sums: by_class(sums[:, 1], 0.5)
    elif classes == 2 or transform == "LOGISTIC":
        return None

    blank_left = np.array(keys.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool)
    column, trees = np.where(modes == "LEAF", -1, keys["nodes_featureids"]), []
    for owner, rows in members.items():
        local = {row: place for place, row in enumerate(rows)}
        left, right = (
            np.array([local[row_of[owner, ids[row]]] if column[row] >= 0 else 0 for row in rows])
            for ids in (keys["nodes_truenodeids"], keys["nodes_falsenodeids"])
        )
        trees.append(Tree(column[rows], edges[rows], blank_left[rows], left, right, value[rows]))
    return Trees(joined(trees, [{}] * len(trees), base, width)[0], numbers, {}, link)
