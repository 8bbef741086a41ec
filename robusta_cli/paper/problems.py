"""Assembling the problem of a built-in data set."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from robusta_cli.errors import RobustaError
from robusta_cli.paper.data.catalog import load_dataset, narrow
from robusta_cli.paper.data.dataset import Dataset
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import PARTS, Problem, Rows
from robusta_cli.progress import Progress
from robusta_cli.settings.experiment import DatasetSettings, Experiment
from robusta_cli.tables.splits import search_parts
from robusta_cli.threats import build
from robusta_cli.threats.threat import Threat

_load = lru_cache(1)(load_dataset)


@lru_cache(1)
def dataset_and_parts(
    settings: DatasetSettings, progress: Progress
) -> tuple[Dataset, dict[str, np.ndarray]]:
    data = narrow(_load(settings.name, progress), settings)
    return data, dict(zip(PARTS, search_parts(data.train_y, data.groups), strict=True))


def build_problem(workspace: Workspace, experiment: Experiment) -> Problem:
    data, parts = dataset_and_parts(experiment.dataset, workspace.progress)
    extractor, names = None, data.names

    def tensors(*arrays: np.ndarray) -> list[torch.Tensor]:
        return [torch.from_numpy(array).to(workspace.device) for array in arrays]

    if experiment.backbone:
        from robusta_cli.paper.images import ImageExtractor, image_columns

        names, train_x, test_x = image_columns(workspace, experiment)
        train = Rows(*tensors(train_x, data.train_y, data.train_x))
        test = Rows(*tensors(test_x, data.test_y, data.test_x))
    else:
        train, test = (
            Rows(*tensors(data.train_x, data.train_y)),
            Rows(*tensors(data.test_x, data.test_y)),
        )
    if experiment.attacks_pixels:
        extractor = ImageExtractor(workspace, experiment, train)
    threat = _threat(experiment, data, train, names)
    return Problem(
        names,
        np.arange(len(names)),
        train,
        parts,
        threat,
        experiment.protocol,
        test,
        extractor=extractor,
    )


def _threat(experiment: Experiment, data: Dataset, train: Rows, names: tuple[str, ...]) -> Threat:
    threat, eps, device = experiment.threat, experiment.eps, train.columns.device
    if threat.file:
        from robusta_cli.threats.file import load_threat
        from robusta_cli.threats.tables import numeric_threat

        spec = load_threat(Path(threat.file).expanduser())
        labels = [str(label) for label in range(int(train.labels.max()) + 1)]
        return numeric_threat(spec, train.columns, names, labels, eps)
    if eps is None:
        raise RobustaError(f"threat={threat.name} needs a budget. Add eps=NUMBER.")
    if threat.name == "deletion":
        return build.deletion(eps, threat, len(names), device)
    return build.linf(eps, data.train_x[0].size, data.bounds, device)
