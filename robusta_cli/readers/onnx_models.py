"""ONNX models: what their outputs mean, and their insides.

A graph can be read if it is three parts in a row: steps that treat each column alone; its *core*,
which is trees or the layers of a network; and nodes that only name the greatest sum.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import NodeProto, TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data
from scipy.special import expit, log_softmax

from robusta_cli.errors import DataError
from robusta_cli.readers.library import (
    REGRESSION,
    Layers,
    Levels,
    LibraryModel,
    OnScores,
    Outputs,
    Stack,
    Trees,
    Unreadable,
    check_bytes,
    of_logits,
    with_coded_levels,
)
from robusta_cli.readers.onnx_graphs import (
    SHAPING,
    Graph,
    Session,
    attributes,
    classifier_trees,
    ensemble_trees,
)

_PICKING = {"Gather", "ArrayFeatureExtractor"}
_MOVING = SHAPING | _PICKING | {"Concat", "Slice", "Split", "Imputer"}
_NAMING = SHAPING | _PICKING | {"Concat", "ZipMap", "ArgMax"}
_SCALING = {"Add", "Sub", "Mul", "Div", "Scaler", "BatchNormalization"}
_ENCODERS = {"OneHotEncoder", "LabelEncoder", "CategoryMapper"}
_TREES = {"TreeEnsembleClassifier", "TreeEnsemble"}
_CORES = _TREES | {"LinearClassifier", "MatMul", "Gemm"}
_LABEL_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL, TensorProto.STRING)
_TRANSFORMS = (
    "NONE",
    "SOFTMAX",
    "LOGISTIC",
    "SOFTMAX_ZERO",
    "PROBIT",
)  # as TreeEnsemble numbers them
_LINKS: dict[str, OnScores] = {
    "NONE": np.asarray,
    "LOGISTIC": expit,
    "SIGMOID": expit,
    "SOFTMAX": of_logits,
    "LOGSOFTMAX": partial(log_softmax, axis=1),
}
_FIRST = 123_456  # stands for the first column: no imputer takes that for a blank
_NO_CLASSES = "It does not list its classes. Use audit() with a function that runs it."


def read(path: Path) -> LibraryModel:
    proto = onnx.load_model_from_string(path.read_bytes())
    _load_weights(proto, path.parent)
    session = Session(proto)
    graph = Graph(proto)
    last_operators = {graph.origin(output.name) for output in graph.outputs}
    if all(kind.endswith("Regressor") for kind in last_operators):
        raise DataError(REGRESSION)
    classes = _classes(graph)
    outputs = Outputs(False if last_operators <= {"Gemm", "MatMul", "Add"} else None)

    def predict(rows: Any) -> np.ndarray:
        labels = next(output.ravel() for output in session(rows) if output.dtype.kind != "f")
        if classes is not None:
            return pd.Index(classes).get_indexer(labels)
        if labels.dtype == object:
            raise DataError(_NO_CLASSES)
        return labels.astype(int)

    def floats(rows: Any) -> np.ndarray:
        """The first floats are the scores."""
        for declared, output in zip(graph.outputs, session(rows), strict=True):
            if output.dtype.kind != "f":
                continue
            if classes and declared.type.HasField("sequence_type"):
                return output.take(np.argsort(np.argsort(classes)), 1)
            return output
        if classes is None:
            raise DataError(_NO_CLASSES)
        return 2 * np.eye(len(classes))[predict(rows)]  # which cannot pass for probabilities

    def levels(rows: Any) -> Levels:
        texts = [place for place, wanted in enumerate(session.inputs) if "string" in wanted.type]
        return {place: [] for place in texts if session.names} | _levels(graph, rows)

    model = outputs.model(
        "ONNX",
        floats,
        lambda rows: _insides(graph, rows, outputs, floats(rows).size == rows.shape[0]),
    )
    model = replace(model, names=session.names, width=session.width, classes=classes, levels=levels)
    if all(output.type.tensor_type.elem_type not in _LABEL_TYPES for output in graph.outputs):
        return model
    if any(map(_is_classifier, graph.nodes)):
        # Scores beside a label, such as a support vector machine's, need not be logits.
        model = replace(model, probabilities=model.scores, calibration=np.asarray)
    return replace(model, predict=predict)


def _load_weights(proto: onnx.ModelProto, folder: Path) -> None:
    """Fetch the weights that lie in files beside the model's, as torch writes them."""
    size = 0
    for stored in map(ExternalDataInfo, filter(uses_external_data, proto.graph.initializer)):
        file = folder / stored.location
        if file.resolve().parent != folder.resolve() or not file.is_file():
            raise DataError(f"Its weights are in {stored.location!r}, which must lie beside it.")
        size += stored.length or file.stat().st_size
    check_bytes(size)
    onnx.load_external_data_for_model(proto, str(folder))


def _is_classifier(node: NodeProto) -> bool:
    return node.op_type.endswith("Classifier")


def _classes(graph: Graph) -> list[Any] | None:
    for node in graph.nodes:
        for stored in node.attribute:
            if stored.name.startswith("classlabels_"):
                return attributes(node)[stored.name]
    for entry in graph.proto.metadata_props:
        if entry.key == "labels" and entry.value:
            return json.loads(entry.value)
    for node in graph.nodes:
        picks_constants = node.op_type in _PICKING and node.input[0] in graph.constants
        if picks_constants and graph.origin(node.input[1]) == "ArgMax":
            return graph.constants[node.input[0]].ravel().tolist()
    return None


def _core(graph: Graph) -> NodeProto | None:
    return next((node for node in graph.nodes if node.op_type in _CORES), None)


def _levels(graph: Graph, rows: Any) -> Levels:
    """An encoder's column is found by feeding the graph each column's position."""
    levels: Levels = {}
    encoders = [
        node
        for node in graph.nodes
        if node.op_type in _ENCODERS
        and all(earlier.op_type in _MOVING for earlier in graph.before(node.input[0]))
    ]
    if encoders:
        session = graph.up_to(*(node.input[0] for node in encoders))
        positions = session([_FIRST + np.arange(rows.shape[1])])
        for node, places in zip(encoders, positions, strict=True):
            prefixes = ("keys", "cats_strings" if places.dtype == object else "cats_int64s")
            keys = next(
                keys for name, keys in attributes(node).items() if name.startswith(prefixes)
            )
            named = [key for key in keys if pd.notna(key) and key != ""]
            for place in places.ravel():
                levels.setdefault(int(place) - _FIRST, []).extend(named)
    core = _core(graph)
    if core and core.op_type in _TREES and not graph.before(core.input[0]):
        with suppress(Unreadable):
            trees, _ = _read_core(graph, core, rows.shape[1])
            levels |= with_coded_levels(rows, trees.codes(), {})
    return levels


def _refusal(what: str) -> Unreadable:
    return Unreadable(
        f"Its graph has {what}. Trees, or linear layers with ReLUs, could be read behind scalers, "
        "imputers and encoders."
    )


def _insides(graph: Graph, rows: Any, outputs: Outputs, gives_one_score: bool) -> Trees | Layers:
    core = _core(graph)
    if core is None:
        raise _refusal("neither trees nor a linear layer")
    _check_front(graph, core.input[0], encoded=False)
    front_nodes = graph.before(core.input[0])
    front = graph.up_to(core.input[0])
    width = front(rows)[0].size // rows.shape[0]
    insides, chain = _read_core(graph, core, width)
    done = {node.output[0] for node in chain + front_nodes}
    tail = [node for node in graph.nodes if node.output[0] not in done]
    later_values = {name for node in (chain[-1], *tail) for name in node.output}
    if not all(later_values.issuperset(graph.variables(node)) for node in tail):
        raise _refusal("a way around the model")
    transform, normalised = _read_tail(graph, core, tail)

    if isinstance(insides, Trees):
        terms = np.array([*insides.leaves, insides.base]).T  # of each class's sum
        has_one_sum = len(terms) == 2 and not terms[0].any()
    else:
        terms = np.column_stack(insides.layers[-1])
        has_one_sum = len(terms) == 1
    opposed = len(terms) == 2 and (terms[0] == -terms[1]).all()
    if _LINKS[transform] is expit and not (has_one_sum or opposed or _is_classifier(core)):
        raise _refusal("several sigmoids, which may tie at 1")

    def link(sums: np.ndarray) -> np.ndarray:
        if opposed:
            sums = sums - sums.mean(1, keepdims=True)
        scores = _LINKS[transform](sums)
        if has_one_sum or gives_one_score:
            return outputs.scores(scores[:, 1])
        return scores / abs(scores).sum(1, keepdims=True) if normalised else scores

    return replace(
        insides,
        inputs=lambda rows: front(rows, floor=True)[0].reshape(-1, width).astype(float),
        link=link,
        by_margin=has_one_sum or opposed or "SOFTMAX" in transform or not outputs.are_probabilities,
        transformed=bool(front_nodes or front.names),
    )


def _has_one_variable(graph: Graph, node: NodeProto) -> bool:
    """Say whether all of a node's inputs are constants but the first, or either if they commute."""
    variables = graph.variables(node)
    return variables == node.input[:1] or (node.op_type in ("Add", "Mul") and len(variables) == 1)


def _rounds(node: NodeProto) -> bool:
    """Say whether a node casts to something else than a float, or replaces some number."""
    keys = attributes(node)
    if node.op_type == "Imputer":
        return not np.isnan(keys.get("replaced_value_float", 0))
    return keys.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE)


def _check_front(graph: Graph, name: str, encoded: bool) -> None:
    """A value that is then `encoded` is a category, and may be rounded but not scaled."""
    node = graph.producers.get(name)
    if node is None:
        return
    kind = node.op_type
    if encoded:
        allowed = kind in _MOVING | _ENCODERS
    else:
        allowed = kind in _MOVING | _ENCODERS | _SCALING and not _rounds(node)
    if not (allowed and (kind == "Concat" or _has_one_variable(graph, node))):
        raise _refusal(f"a node {kind} before the model")
    for variable in graph.variables(node):
        _check_front(graph, variable, encoded or kind in _ENCODERS)


def _read_core(graph: Graph, core: NodeProto, width: int) -> tuple[Any, list[NodeProto]]:
    """Return the trees or the layers, and the nodes that they are made of."""
    keys = attributes(core)
    is_trees = core.op_type in _TREES
    stack = Stack()
    chain = [core]
    if is_trees:
        stack.linear(np.eye(keys.get("n_targets", 1)))
    elif not _add_to_stack(graph, core, stack, width):
        raise _refusal(f"a node {core.op_type} that is not a layer")
    if _post_transform(core) == "NONE" and not _is_classifier(core):
        for node in graph.chain(core.output[0]):
            if (is_trees and node.op_type == "Relu") or not _add_to_stack(
                graph, node, stack, width
            ):
                break
            chain.append(node)
    if not is_trees:
        return Layers(layers=stack.layers, inputs=np.asarray, single=True), chain
    single = "double" not in graph.up_to(core.input[0]).runtime.get_outputs()[0].type
    if _is_classifier(core):
        return classifier_trees(keys, single, width), chain
    return ensemble_trees(keys, single, width, *stack.layers), chain


def _post_transform(core: NodeProto) -> str:
    transform = attributes(core).get("post_transform", "NONE")
    return _TRANSFORMS[transform] if isinstance(transform, int) else transform


def _add_to_stack(graph: Graph, node: NodeProto, stack: Stack, width: int) -> bool:
    """Put a node on the stack, and say so, if it is one of a network's."""
    if not _has_one_variable(graph, node):
        return False
    keys = attributes(node)
    given = [graph.constants[name].astype(float) for name in node.input if name in graph.constants]
    match node.op_type:
        case "LinearClassifier" if not stack.layers:
            stack.linear(np.reshape(keys["coefficients"], (-1, width)), keys.get("intercepts", 0))
        case "MatMul":
            stack.linear(np.atleast_2d(given[0].T))
        case "Gemm" if not keys.get("transA"):
            weight = given[0] if keys.get("transB") else given[0].T
            stack.linear(keys.get("alpha", 1) * weight, keys.get("beta", 1) * sum(given[1:]))
        case "Add":
            stack.scale(1, given[0])
        case "Sub":
            stack.scale(1, -given[0])
        case "Mul":
            stack.scale(given[0])
        case "Div":
            stack.scale(1 / given[0])
        case "BatchNormalization" if not keys.get("training_mode"):
            scale, shift, mean, variance = given
            factor = scale / np.sqrt(variance + keys.get("epsilon", 1e-5))
            stack.scale(factor, shift - factor * mean)
        case "Relu":
            stack.relu()
        case kind:
            return kind in SHAPING and not _rounds(node)
    return True


def _read_tail(graph: Graph, core: NodeProto, tail: list[NodeProto]) -> tuple[str, bool]:
    """Return the transform from the core's sums to scores, and whether those are normalised."""
    transform = _post_transform(core)
    labels = {core.output[0]} if _is_classifier(core) else set()
    normalised = False
    for node in tail:
        kind = node.op_type
        if labels.intersection(node.input):
            labels.update(node.output)
        elif kind.upper() in _LINKS and transform == "NONE":
            transform = kind.upper()
            continue
        elif kind in ("Normalizer", "Mul") and _is_classifier(core):
            normalised |= kind == "Normalizer"
            continue
        elif kind == "Sub" and np.all(graph.constants.get(node.input[0]) == 1):
            continue  # the other class's probability
        if kind not in _NAMING:
            raise _refusal(f"a node {kind} after the model")
    if transform not in _LINKS:
        raise _refusal(f"the transform {transform}")
    return transform, normalised
