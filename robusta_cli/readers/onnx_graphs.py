"""An ONNX graph as it is stored: running it or its start, walking it, and its trees."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import takewhile
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import NodeProto
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.readers.library import (
    Split,
    Trees,
    Unreadable,
    as_text,
    by_class,
    check_size,
    library,
    linked,
)
from robusta_cli.trees.forest import through_float32

SHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "Dropout"}
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # as TreeEnsemble numbers them
_AVERAGE = 0
_SUM = 1


class Session:
    """A graph takes one matrix, or else its inputs are the columns by `names`."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        runtime = library("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self.runtime = runtime.InferenceSession(
            proto.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.inputs = self.runtime.get_inputs()
        sizes = [size if isinstance(size, int) else None for size in self.inputs[0].shape]
        self.batch, self.width, *_ = [*sizes, None, None]
        # A lone input of one axis and a fixed length is a row.
        takes_one_row = len(self.inputs) == len(sizes) == 1 and (self.batch or 0) > 1
        if takes_one_row:
            self.width = self.batch
        if takes_one_row or (len(self.inputs) > 1 and not sizes):
            self.batch = 1
        self.names = None
        if len(self.inputs) > 1 or (self.width == 1 and proto.producer_name.startswith("robusta")):
            self.names = [wanted.name for wanted in self.inputs]
            self.width = len(self.names)

    def __call__(self, rows: Any, floor: bool = False) -> list[np.ndarray]:
        """With `floor`, an input of whole numbers rounds a fraction down and does not refuse it."""
        frame = pd.DataFrame(rows.toarray() if sparse.issparse(rows) else rows)
        parts = [column.to_frame() for _, column in frame.items()] if self.names else [frame]
        feed = {
            wanted.name: _tensor(wanted, part, floor)
            for wanted, part in zip(self.inputs, parts, strict=True)
        }
        if not self.batch or self.batch < 0:
            return self._run(feed)
        outputs = []
        for start in range(0, len(frame), self.batch):
            taken = np.arange(start, start + self.batch) % len(frame)  # the last batch is filled up
            outputs.append(self._run({name: tensor[taken] for name, tensor in feed.items()}))
        return [np.concatenate(parts)[: len(frame)] for parts in zip(*outputs, strict=True)]

    def _run(self, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        for wanted in self.inputs:
            if len(wanted.shape) == 1 or (self.names and not wanted.shape):
                feed[wanted.name] = feed[wanted.name].reshape([-1] * len(wanted.shape))
        outputs = map(_array, self.runtime.run(None, feed))
        return [output.reshape(1, -1) if self.batch == 1 else output for output in outputs]


def _array(output: Any) -> np.ndarray:
    """A ZipMap gives a dictionary for each row, in the order of its sorted labels."""
    if isinstance(output, list):
        return np.array([[row[label] for label in sorted(row)] for row in output], np.float32)
    return np.atleast_1d(output)


def _tensor(wanted: Any, cells: pd.DataFrame, floor: bool) -> np.ndarray:
    """Return cells in the type and the shape of one of a graph's inputs."""
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    if kind == "string":
        values = cells.astype(object).map(as_text, "ignore").to_numpy(object, na_value="")
    else:
        values = cells.to_numpy(float, na_value=np.nan)
        if kind.startswith("int") and floor:
            most = np.iinfo(kind).max // 2
            values = np.floor(values).clip(-most, most)
        if kind not in ("float", "double") and (values % 1 != 0).any():
            raise DataError(f"Its input {wanted.name} takes whole numbers only.")
        values = values.astype(np.float32 if kind == "float" else kind)
    return values


def attributes(node: NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value).tolist()
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    return {
        stored.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(stored))
        for stored in node.attribute
    }


class Graph:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.proto = proto
        self.outputs = proto.graph.output
        self.constants = {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer
        }
        self.nodes = []
        for node in proto.graph.node:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = np.array(*attributes(node).values())
            else:
                self.nodes.append(node)
        self.producers = {name: node for node in self.nodes for name in node.output}

    def origin(self, name: str) -> str:
        """Return the operator that computes a value, whatever then changes its shape."""
        node = self.producers.get(name)
        if node is None:
            return ""
        return self.origin(node.input[0]) if node.op_type in SHAPING else node.op_type

    def variables(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self.constants]

    def before(self, *names: str) -> list[NodeProto]:
        """Return the nodes that these values depend on, in the graph's order."""
        needed = set(names)
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    def chain(self, name: str) -> Iterator[NodeProto]:
        """Yield the nodes that follow a value for as long as one alone takes it, and only it."""
        while all(name != output.name for output in self.outputs):
            takers = [node for node in self.nodes if name in node.input]
            if len(takers) != 1 or self.variables(takers[0]) != [name]:
                return
            yield takers[0]
            name = takers[0].output[0]

    def up_to(self, *names: str) -> Session:
        """Return a session whose outputs are these values."""
        proto = deepcopy(self.proto)
        graph = proto.graph
        del graph.node[:], graph.output[:]
        graph.node.extend(node for node in self.proto.graph.node if node.op_type == "Constant")
        graph.node.extend(self.before(*names))
        for number, name in enumerate(names):
            output = graph.output.add(name=f"{name} {number}")
            graph.node.append(onnx.helper.make_node("Identity", [name], [output.name]))
        if all(opset.domain for opset in proto.opset_import):
            proto.opset_import.add(domain="", version=13)
        return Session(proto)


def classifier_trees(keys: dict[str, Any], single: bool, width: int) -> Trees:
    """Return the trees of a TreeEnsembleClassifier, on inputs in float32 if `single`."""
    classes = len(keys.get("classlabels_int64s") or keys["classlabels_strings"])
    check_size(len(keys["nodes_modes"]), classes)
    given_base = keys.get("base_values", [])
    # Of two classes, only one may be scored. That sum is a margin, or a share if never negative.
    is_lone = len(set(keys["class_ids"])) == 1 and len(given_base) <= 1
    is_share = min(keys["class_weights"]) >= 0
    is_raw = keys.get("post_transform", "NONE") == "NONE"
    if classes == 2 and not (is_lone and is_share == is_raw):
        raise Unreadable("Its trees score two classes in a way that runtimes disagree on.")

    def ids(part: str, kind: str = "") -> Iterator[tuple[int, int]]:
        return zip(keys[f"{part}_treeids"], keys[f"{part}_{kind}nodeids"], strict=True)

    modes = [mode.removeprefix("BRANCH_") for mode in keys["nodes_modes"]]
    tests = _tests(
        keys, modes, keys["nodes_values"], single, ids("nodes", "true"), ids("nodes", "false")
    )
    nodes: dict[Any, Any] = {}
    root_ids: dict[int, Any] = {}
    for node_id, mode, split in zip(ids("nodes"), modes, tests, strict=True):
        nodes[node_id] = np.zeros(classes) if mode == "LEAF" else split
        root_ids.setdefault(node_id[0], node_id)
    for leaf, label, weight in zip(
        ids("class"), keys["class_ids"], keys["class_weights"], strict=True
    ):
        nodes[leaf][1 if classes == 2 else label] += weight
    roots = list(map(linked(nodes).get, root_ids.values()))
    base = np.pad(np.array(given_base, float), (classes - len(given_base), 0))
    return Trees.of(roots, base, width, inputs=np.asarray, single=True)


def ensemble_trees(keys: dict[str, Any], single: bool, width: int, layer: Any) -> Trees:
    """Return the trees of a TreeEnsemble, with the linear `layer` after it in the leaves."""
    weight, bias = layer
    check_size(len(keys["nodes_modes"]) + len(keys["leaf_weights"]), len(bias))
    leaves = weight.T[keys["leaf_targetids"]] * np.vstack(keys["leaf_weights"])
    aggregate = keys.get("aggregate_function", _SUM)
    if aggregate == _AVERAGE:
        leaves /= len(keys["tree_roots"])
    elif aggregate != _SUM:
        raise Unreadable("Its trees give their least or greatest leaf. A sum could be read.")

    def children(side: str) -> list[int]:
        """Return the children as places in a list of the splits and then the leaves."""
        is_leaf = keys[f"nodes_{side}leafs"]
        return np.add(keys[f"nodes_{side}nodeids"], np.multiply(is_leaf, len(is_leaf))).tolist()

    modes = [_MODES[mode] for mode in keys["nodes_modes"]]
    splits = _tests(keys, modes, keys["nodes_splits"], single, children("true"), children("false"))
    nodes = linked([*splits, *by_class(leaves)])
    roots = [nodes[root] for root in keys["tree_roots"]]
    return Trees.of(roots, by_class([bias])[0], width, inputs=np.asarray, single=True)


def _tests(
    keys: dict[str, Any], modes: list[str], written: Any, single: bool, if_true: Any, if_false: Any
) -> list[Split]:
    """Return each node as a split. A blank fails a test, unless the node says that it holds."""
    if "NEQ" in modes:
        raise Unreadable("Its trees test for inequality. Other tests could be read.")
    strict = np.isin(modes, ("LT", "GTE"))
    if single:
        thresholds = np.where(strict, through_float32(written, True), through_float32(written))
    else:
        thresholds = np.where(strict, np.nextafter(written, -np.inf), written)
    blank_holds = keys.get("nodes_missing_value_tracks_true") or [False] * len(modes)
    fields = (keys["nodes_featureids"], thresholds.tolist(), blank_holds, if_true, if_false)
    members = iter(keys.get("membership_values", ()))  # each set ends with a NaN
    splits = []
    for mode, value, split in zip(modes, written, map(Split, *fields), strict=True):
        if mode == "EQ":
            split.codes = frozenset({value})
        elif mode == "MEMBER":
            split.codes = frozenset(takewhile(lambda code: not np.isnan(code), members))
        splits.append(split.mirrored() if mode in ("GT", "GTE") else split)
    return splits
