"""The 8 x 8 digits that scikit-learn ships (Alpaydin and Kaynak; UCI, CC BY 4.0)."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from robusta_cli.paper.data.dataset import Dataset, pixel_names, split_off_test
from robusta_cli.paper.data.files import DataFile

# Located without importing scikit-learn, which alone would take the second a cached run has.
_SKLEARN = Path(getattr(find_spec("sklearn"), "origin", "")).parent
FILES = (
    DataFile(
        "digits",
        "digits.csv",
        "6ebb3d2fee246a4e99363262ddf8a00a3c41bee6014c373ed9d9216ba7f651b8",
        packaged=_SKLEARN / "datasets" / "data" / "digits.csv.gz",
    ),
)


def parse(content: bytes) -> Dataset:
    table = np.loadtxt(io.BytesIO(content), delimiter=",", dtype=np.float32)
    return split_off_test(table[:, :-1] / 16, table[:, -1].astype(np.int64), pixel_names(8))
