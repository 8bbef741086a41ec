"""Running an ONNX graph, or the start of one, on a table's rows."""

from typing import Any

import numpy as np
import onnx
import pandas as pd
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.readers.library import library
from robusta_cli.tables.read.cells import level

_TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "int64": np.int64,
    "int32": np.int32,
    "bool": bool,
}


class Session:
    """A graph takes one matrix, or else its inputs are the columns by `names`."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        runtime = library("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        content = proto.SerializeToString()
        self._session = runtime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.inputs, self.outputs = self._session.get_inputs(), self._session.get_outputs()
        rows, width = (*self.inputs[0].shape, None, None)[:2]
        named = len(self.inputs) > 1 or (width == 1 and proto.producer_name.startswith("robusta"))
        self.names = [each.name for each in self.inputs] if named else None
        self.width = len(self.inputs) if named else width if isinstance(width, int) else None
        self._batch = rows if isinstance(rows, int) and rows > 0 else None

    def __call__(self, rows: Any, floor: bool = False) -> list[np.ndarray]:
        """With `floor`, an input of whole numbers rounds a fraction down and does not refuse it."""
        frame = pd.DataFrame(rows.toarray() if sparse.issparse(rows) else rows)
        parts = [column.to_frame() for _, column in frame.items()] if self.names else [frame]
        feed = {
            each.name: _fed(each, part, floor)
            for each, part in zip(self.inputs, parts, strict=True)
        }
        count = rows.shape[0]
        if self._batch is None:
            return list(map(_array, self._session.run(None, feed)))
        batches = np.resize(np.arange(count), (-(-count // self._batch), self._batch))
        found = [self._session.run(None, {k: v[at] for k, v in feed.items()}) for at in batches]
        return [
            np.concatenate(list(map(_array, each)))[:count] for each in zip(*found, strict=True)
        ]


def _array(output: Any) -> np.ndarray:
    """A ZipMap gives a dictionary for each row, in the order of its sorted labels."""
    if isinstance(output, list):
        return np.array([[row[label] for label in sorted(row)] for row in output], np.float32)
    return np.atleast_1d(output)


def _fed(wanted: Any, cells: pd.DataFrame, floor: bool) -> np.ndarray:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    if kind == "string":
        spelt = cells.astype(object).map(lambda c: c if isinstance(c, str) else level(c), "ignore")
        values = spelt.to_numpy(object, na_value="")
    else:
        values = cells.to_numpy(np.float64, na_value=np.nan)
        if kind.startswith("int") and floor:
            most = np.iinfo(_TYPES[kind]).max // 2
            values = np.floor(values).clip(-most, most)
        if kind not in ("float", "double") and (values % 1 != 0).any():
            raise DataError(f"Its input {wanted.name} takes whole numbers only.")
        values = values.astype(_TYPES[kind])
    return values.ravel() if len(wanted.shape) == 1 else values


def attributes(node: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.TensorProto):
            return onnx.numpy_helper.to_array(value).tolist()
        if isinstance(value, list):
            return [each.decode() if isinstance(each, bytes) else each for each in value]
        return value.decode() if isinstance(value, bytes) else value

    return {
        each.name.removesuffix("_as_tensor"): plain(onnx.helper.get_attribute_value(each))
        for each in node.attribute
    }
