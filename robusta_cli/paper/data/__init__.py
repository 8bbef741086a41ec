"""The built-in data sets: their files, how to parse them, and how to narrow them."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robusta_cli.errors import DataError
from robusta_cli.paper.data.files import DataFile, Download, fetch
from robusta_cli.progress import SILENT, Progress
from robusta_cli.settings.experiment import DatasetSettings
from robusta_cli.tables.splits import (
    SPLIT_SEED,
    TRAIN_TEST,
    duplicate_groups,
    sample_rows,
    search_parts,
    stratified_split,
)


class Parts(NamedTuple):
    """Numbers of training rows: the paper's RL training, validation and test sets."""

    fit: np.ndarray
    validation: np.ndarray
    holdout: np.ndarray


@dataclass(frozen=True)
class Dataset:
    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    names: tuple[str, ...]
    bounds: tuple[float, float] = (0.0, 1.0)
    groups: np.ndarray | None = None  # training rows that must stay on one side of any split

    @cached_property
    def parts(self) -> Parts:
        return Parts(*search_parts(self.train_y, self.groups))


def split_off_test(x: np.ndarray, y: np.ndarray, names: tuple[str, ...], split: int) -> Dataset:
    """Hold out a fifth of a data set that has no official split, duplicates on one side."""
    groups = duplicate_groups(x)
    train, test = stratified_split(y, TRAIN_TEST, split, groups)
    return Dataset(x[train], y[train], x[test], y[test], names, groups=groups[train])


def _read_csv(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and the labels, which are in the last column."""
    table = np.loadtxt(io.BytesIO(content), delimiter=",", dtype=np.float32)
    return table[:, :-1].copy(), table[:, -1].astype(np.int64)


def pixel_names(side: int) -> tuple[str, ...]:
    return tuple(f"pixel_{row}_{column}" for row in range(side) for column in range(side))


SPAMBASE_FILES = (
    DataFile(
        "spambase",
        "spambase.csv",
        "ebec58cfca94ea61c77df632314acae15bad410f4769d38b1a66cb41050e3431",
        packaged=Path(__file__).parent / "embedded" / "spambase.csv.gz",
    ),
)
SPAMBASE_WORDS = (
    "make address all 3d our over remove internet order mail receive will people report addresses "
    "free business email you credit your font 000 money hp hpl george 650 lab labs telnet 857 data "
    "415 85 technology 1999 parts pm direct cs meeting original project re edu table conference"
)
# The three capital-run columns that follow these are unbounded, so the paper leaves them out.
SPAMBASE_NAMES = (
    *(f"word_freq_{word}" for word in SPAMBASE_WORDS.split()),
    *(f"char_freq_{c}" for c in ";([!$#"),
)


def parse_spambase(content: bytes, split: int = SPLIT_SEED) -> Dataset:
    """SpamBase (Hopkins, Reeber, Forman and Suermondt; UCI, CC BY 4.0), which we ship."""
    values, labels = _read_csv(content)
    data = split_off_test(values[:, : len(SPAMBASE_NAMES)], labels, SPAMBASE_NAMES, split)
    low = data.train_x.min(0)
    span = np.ptp(data.train_x, axis=0)
    test_x = ((data.test_x - low) / span).clip(0, 1)
    return replace(data, train_x=(data.train_x - low) / span, test_x=test_x)


# Located without importing scikit-learn, which alone would take the second a cached run has.
_SKLEARN = Path(getattr(find_spec("sklearn"), "origin", "")).parent
DIGITS_FILES = (
    DataFile(
        "digits",
        "digits.csv",
        "6ebb3d2fee246a4e99363262ddf8a00a3c41bee6014c373ed9d9216ba7f651b8",
        packaged=_SKLEARN / "datasets" / "data" / "digits.csv.gz",
    ),
)


def parse_digits(content: bytes, split: int = SPLIT_SEED) -> Dataset:
    """The 8 x 8 digits that scikit-learn ships (Alpaydin and Kaynak; UCI, CC BY 4.0)."""
    values, labels = _read_csv(content)
    return split_off_test(values / 16, labels, pixel_names(8), split)


ISOLET_ARCHIVE = Download(
    ("https://archive.ics.uci.edu/static/public/54/isolet.zip",),
    megabytes=10,
    sha256="fe2e0d45f1057d112e051d309070992fc178e7f6922cc7b4e8b2bd310303a053",
)
ISOLET_CHECKSUMS = {
    "isolet1+2+3+4.data": "aa935cc98ec22ee689aa5b2ddf1fdce074692f7016f0255f0982df133ccbab38",
    "isolet5.data": "d3409bb424f2bf9a68d0d07d4824b1d776b430d2e49c1207f00502a9e2f2a899",
}
ISOLET_FILES = tuple(
    DataFile("isolet", name, sha256, ISOLET_ARCHIVE) for name, sha256 in ISOLET_CHECKSUMS.items()
)


def parse_isolet(train: bytes, test: bytes) -> Dataset:
    """Isolet (Cole and Fanty; UCI, CC BY 4.0)."""
    names = tuple(f"feature_{i}" for i in range(617))
    return Dataset(*_isolet_rows(train), *_isolet_rows(test), names, bounds=(-1.0, 1.0))


def _isolet_rows(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    values, labels = _read_csv(content)
    return values, labels - 1


MNIST_MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
MNIST_CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
MNIST_MEGABYTES = (9.9, 0.03, 1.6, 0.005)
MNIST_FILES = tuple(
    DataFile(
        "mnist", name, sha256, Download(tuple(f"{url}{name}.gz" for url in MNIST_MIRRORS), size)
    )
    for (name, sha256), size in zip(MNIST_CHECKSUMS.items(), MNIST_MEGABYTES, strict=True)
)


def parse_mnist(train_x: bytes, train_y: bytes, test_x: bytes, test_y: bytes) -> Dataset:
    """MNIST (LeCun, Cortes and Burges; CC BY-SA 3.0)."""
    return Dataset(*_mnist_rows(train_x, train_y), *_mnist_rows(test_x, test_y), pixel_names(28))


def _mnist_rows(images: bytes, labels: bytes) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28 * 28)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


CIFAR10_ARCHIVE = Download(
    ("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",),
    megabytes=170,
    sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR10_CHECKSUMS = {
    "data_batch_1.bin": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
    "data_batch_2.bin": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
    "data_batch_3.bin": "bbe8596564c0f86427f876058170b84dac6670ddf06d79402899d93ceea26f67",
    "data_batch_4.bin": "014e562d6e23c72197cc727519169a60359f5eccd8945ad5a09d710285ff4e48",
    "data_batch_5.bin": "755304fc0b379caeae8c14f0dac912fbc7d6cd469eb67a1029a08a39453a9add",
    "test_batch.bin": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
}
CIFAR10_FILES = tuple(
    DataFile("cifar10", name, sha256, CIFAR10_ARCHIVE) for name, sha256 in CIFAR10_CHECKSUMS.items()
)


def parse_cifar10(*batches: bytes) -> Dataset:
    """CIFAR-10 (Krizhevsky, Nair and Hinton), from the binary version, which holds no pickles.

    Its rows are byte images, and its features are what two networks make of them.
    """
    return Dataset(*_cifar10_rows(b"".join(batches[:-1])), *_cifar10_rows(batches[-1]), names=())


def _cifar10_rows(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return records[:, 1:].reshape(-1, 3, 32, 32).copy(), records[:, 0].astype(np.int64)


class Source(NamedTuple):
    files: tuple[DataFile, ...]
    parse: Callable[..., Dataset]  # takes the content of each file


SOURCES = {
    "spambase": Source(SPAMBASE_FILES, parse_spambase),
    "digits": Source(DIGITS_FILES, parse_digits),
    "isolet": Source(ISOLET_FILES, parse_isolet),
    "mnist": Source(MNIST_FILES, parse_mnist),
    "cifar10": Source(CIFAR10_FILES, parse_cifar10),
}


def files_of(name: str) -> tuple[DataFile, ...]:
    if name not in SOURCES:
        raise DataError(f"There is no data set named {name!r}. See `robusta data`.")
    return SOURCES[name].files


def megabytes_to_fetch(name: str) -> float:
    downloads = {file.download for file in files_of(name) if not file.find()}
    return sum(download.megabytes for download in downloads if download)


def load_dataset(name: str, progress: Progress = SILENT, split: int = SPLIT_SEED) -> Dataset:
    files = files_of(name)
    parse = SOURCES[name].parse
    if split != SPLIT_SEED:
        if name not in ("spambase", "digits"):
            raise DataError(f"dataset.split={split}: {name} has test rows of its own.")
        parse = partial(parse, split=split)
    return parse(*map(DataFile.content, files, fetch(files, progress)))


_loaded = lru_cache(1)(load_dataset)


@lru_cache(1)
def dataset_of(settings: DatasetSettings, progress: Progress = SILENT) -> Dataset:
    return narrow(_loaded(settings.name, progress, settings.split), settings)


def narrow(data: Dataset, settings: DatasetSettings) -> Dataset:
    """Keep the classes and the number of training rows asked for, and binarise or rescale."""
    known = np.unique(data.train_y)
    classes = np.unique(settings.classes) if settings.classes else known
    if len(classes) < 2 or not np.isin(classes, known).all():
        raise DataError(f"dataset.classes needs two or more of the classes 0 to {known[-1]}.")
    low, high = data.bounds
    rescaled = settings.scale == "unit" and (low, high) != (0, 1)
    if not (settings.classes or settings.rows or settings.binary or rescaled):
        return data
    train = np.flatnonzero(np.isin(data.train_y, classes))
    train = train[sample_rows(len(train), settings.rows, SPLIT_SEED)]
    test = np.flatnonzero(np.isin(data.test_y, classes))

    def values(x: np.ndarray) -> np.ndarray:
        if settings.binary:
            return (x > 0).astype(x.dtype)
        return (x - low) / (high - low) if rescaled else x

    return replace(
        data,
        train_x=values(data.train_x[train]),
        train_y=np.searchsorted(classes, data.train_y[train]),
        test_x=values(data.test_x[test]),
        test_y=np.searchsorted(classes, data.test_y[test]),
        bounds=(0.0, 1.0) if rescaled else data.bounds,
        groups=None if data.groups is None else data.groups[train],
    )
