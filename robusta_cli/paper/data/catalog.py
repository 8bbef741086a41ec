"""Built-in data sets by name. Each is a module of `data.sets` with `FILES` and `parse`."""

import importlib
from dataclasses import replace
from functools import lru_cache
from types import ModuleType

import numpy as np

from robusta_cli.errors import DataError
from robusta_cli.paper.data.dataset import Dataset
from robusta_cli.paper.data.files import DataFile, fetch
from robusta_cli.progress import SILENT, Progress
from robusta_cli.settings.experiment import DatasetSettings
from robusta_cli.tables.splits import SPLIT_SEED, sample_rows


def _module(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"robusta_cli.paper.data.sets.{name}")
    except ModuleNotFoundError:
        raise DataError(f"There is no data set named {name!r}. See `robusta data`.") from None


def files_of(name: str) -> tuple[DataFile, ...]:
    return _module(name).FILES


def megabytes_to_fetch(name: str) -> float:
    downloads = {file.download for file in files_of(name) if not file.find()}
    return sum(download.megabytes for download in downloads if download)


def load_dataset(name: str, progress: Progress = SILENT) -> Dataset:
    files = files_of(name)
    paths = fetch(files, progress)
    return _module(name).parse(*map(DataFile.content, files, paths))


_loaded = lru_cache(1)(load_dataset)


@lru_cache(1)
def dataset_of(settings: DatasetSettings, progress: Progress = SILENT) -> Dataset:
    return narrow(_loaded(settings.name, progress), settings)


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
