"""MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0)."""

import numpy as np

from robusta_cli.paper.data.dataset import Dataset, pixel_names
from robusta_cli.paper.data.files import DataFile, Download

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MEGABYTES = (9.9, 0.03, 1.6, 0.005)
FILES = tuple(
    DataFile("mnist", name, sha256, Download(tuple(f"{url}{name}.gz" for url in MIRRORS), size))
    for (name, sha256), size in zip(CHECKSUMS.items(), MEGABYTES, strict=True)
)


def parse(train_x: bytes, train_y: bytes, test_x: bytes, test_y: bytes) -> Dataset:
    return Dataset(*_rows(train_x, train_y), *_rows(test_x, test_y), pixel_names(28))


def _rows(images: bytes, labels: bytes) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28 * 28)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)
