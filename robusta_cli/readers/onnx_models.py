"""ONNX graphs: what they take, and what their outputs mean."""

import json
from typing import Any

import numpy as np
import onnx
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.readers.library import REGRESSION, Levels, Model, Outputs
from robusta_cli.readers.onnx_graphs import Graph
from robusta_cli.readers.onnx_sessions import Session, attributes

_LABELS = (
    onnx.TensorProto.INT64,
    onnx.TensorProto.INT32,
    onnx.TensorProto.BOOL,
    onnx.TensorProto.STRING,
)
_NO_CLASSES = "It does not list its classes. Use audit() with a function that runs it."


def read(content: bytes) -> Model:
    proto = onnx.load_model_from_string(content)
    if any(tensor.external_data for tensor in proto.graph.initializer):
        raise DataError("Its weights are in other files. Save it as one.")
    session, graph = Session(proto), Graph(proto)
    last = {graph.origin(each.name) for each in proto.graph.output}
    if all(kind.endswith("Regressor") for kind in last):
        raise DataError(REGRESSION)
    classes = _classes(proto, graph)
    outputs = Outputs(False if last <= {"Gemm", "MatMul", "Add"} else None)
    labelled = any(each.type.tensor_type.elem_type in _LABELS for each in proto.graph.output)

    def predict(rows: Any) -> np.ndarray:
        labels = next(each.ravel() for each in session(rows) if each.dtype.kind != "f")
        if classes is None and labels.dtype.kind == "O":
            raise DataError(_NO_CLASSES)
        return labels.astype(np.int64) if classes is None else pd.Index(classes).get_indexer(labels)

    def floats(rows: Any) -> np.ndarray:
        """The first floats are the scores."""
        for declared, found in zip(proto.graph.output, session(rows), strict=True):
            if found.dtype.kind == "f":
                if classes and declared.type.HasField("sequence_type"):
                    return found.take(np.argsort(np.argsort(classes)), 1)
                return found
        if classes is None:
            raise DataError(_NO_CLASSES)
        return 2 * np.eye(len(classes))[predict(rows)]  # which cannot pass for probabilities

    def scores(rows: Any) -> np.ndarray:
        return outputs.scores(floats(rows))

    def calibration(scores: np.ndarray) -> np.ndarray:
        """Scores beside a label, such as a support vector machine's, need not be logits."""
        return scores if labelled and graph.has_classifier else outputs.calibration(scores)

    def levels(rows: Any) -> Levels:
        texts = [at for at, each in enumerate(session.inputs) if "string" in each.type]
        return {at: [] for at in texts if session.names} | graph.levels(rows)

    return Model(
        "ONNX",
        scores,
        lambda rows: graph.insides(rows, outputs, lone=floats(rows).size == rows.shape[0]),
        session.names,
        session.width,
        classes,
        levels,
        predict if labelled else None,
        lambda rows: calibration(scores(rows)),
        calibration=calibration,
    )


def _classes(proto: onnx.ModelProto, graph: Graph) -> list[Any] | None:
    for node in graph.nodes:
        if any(each.name.startswith("classlabels_") for each in node.attribute):
            return next(v for k, v in attributes(node).items() if k.startswith("classlabels_"))
    if labels := {each.key: each.value for each in proto.metadata_props}.get("labels"):
        return json.loads(labels)
    for node in graph.nodes:
        picks = node.op_type in ("Gather", "ArrayFeatureExtractor")
        if picks and node.input[0] in graph.constants and graph.origin(node.input[1]) == "ArgMax":
            return graph.constants[node.input[0]].ravel().tolist()
    return None
