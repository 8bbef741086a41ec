"""Isolet (Cole and Fanty; UCI, CC BY 4.0)."""

import io

import numpy as np

from robusta_cli.paper.data.dataset import Dataset
from robusta_cli.paper.data.files import DataFile, Download

ARCHIVE = Download(
    ("https://archive.ics.uci.edu/static/public/54/isolet.zip",),
    megabytes=10,
    sha256="fe2e0d45f1057d112e051d309070992fc178e7f6922cc7b4e8b2bd310303a053",
)
CHECKSUMS = {
    "isolet1+2+3+4.data": "aa935cc98ec22ee689aa5b2ddf1fdce074692f7016f0255f0982df133ccbab38",
    "isolet5.data": "d3409bb424f2bf9a68d0d07d4824b1d776b430d2e49c1207f00502a9e2f2a899",
}
FILES = tuple(DataFile("isolet", name, sha256, ARCHIVE) for name, sha256 in CHECKSUMS.items())


def parse(train: bytes, test: bytes) -> Dataset:
    names = tuple(f"feature_{i}" for i in range(617))
    return Dataset(*_rows(train), *_rows(test), names, bounds=(-1.0, 1.0))


def _rows(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    table = np.loadtxt(io.BytesIO(content), delimiter=",", dtype=np.float32)
    return table[:, :-1].copy(), table[:, -1].astype(np.int64) - 1
