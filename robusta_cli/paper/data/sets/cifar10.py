"""CIFAR-10 (Krizhevsky, Nair and Hinton), from the binary version, which holds no pickles.

Its rows are byte images, and its features are what two networks make of them.
"""

import numpy as np

from robusta_cli.paper.data.dataset import Dataset
from robusta_cli.paper.data.files import DataFile, Download

ARCHIVE = Download(
    ("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",),
    megabytes=170,
    sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CHECKSUMS = {
    "data_batch_1.bin": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
    "data_batch_2.bin": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
    "data_batch_3.bin": "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
    "data_batch_4.bin": "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
    "data_batch_5.bin": "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
    "test_batch.bin": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
}
FILES = tuple(DataFile("cifar10", name, sha256, ARCHIVE) for name, sha256 in CHECKSUMS.items())


def parse(*batches: bytes) -> Dataset:
    return Dataset(*_rows(b"".join(batches[:-1])), *_rows(batches[-1]), names=())


def _rows(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return records[:, 1:].reshape(-1, 3, 32, 32).copy(), records[:, 0].astype(np.int64)
