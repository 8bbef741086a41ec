"""Assembling an experiment's problem, from a built-in data set or from a user's table."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robusta_cli.attacks import build
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.errors import RobustaError
from robusta_cli.paper.data import Dataset, dataset_of
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Progress
from robusta_cli.settings.experiment import DatasetSettings, Experiment
from robusta_cli.tables.encoding import Encoding
from robusta_cli.threats.file import load_threat

if TYPE_CHECKING:
    from robusta_cli.tables.prepare import PreparedTable


def build_problem(workspace: Workspace, experiment: Experiment) -> Problem:
    if experiment.eps is None and not experiment.threat.file:
        raise RobustaError(f"threat={experiment.threat.name} needs a budget. Add eps=NUMBER.")
    if experiment.dataset.file:
        return _table_problem(workspace, experiment)
    data = dataset_of(experiment.dataset, workspace.progress)
    device = workspace.device
    names = data.names
    extractor = None
    if experiment.backbone:
        from robusta_cli.paper.images import ImageExtractor, image_columns  # brings torchvision

        names, train_x, test_x = image_columns(workspace, experiment)
        train = Rows.of(train_x, data.train_y, device, data.train_x)
        test = Rows.of(test_x, data.test_y, device, data.test_x)
        if experiment.attacks_pixels:
            extractor = ImageExtractor(workspace, experiment, train)
    else:
        train = Rows.of(data.train_x, data.train_y, device)
        test = Rows.of(data.test_x, data.test_y, device)
    return Problem.build(
        train,
        _threat(experiment, data, train, names),
        names=names,
        parts=data.parts,
        groups=np.arange(len(train)) if data.groups is None else data.groups,
        protocol=experiment.protocol,
        test=test,
        extractor=extractor,
    )


def _threat(
    experiment: Experiment, data: Dataset, train: Rows, names: tuple[str, ...]
) -> TensorThreat:
    threat = experiment.threat
    eps = experiment.eps
    device = train.columns.device
    if threat.file:
        spec = load_threat(Path(threat.file).expanduser())
        labels = [str(label) for label in range(int(train.labels.max()) + 1)]
        return build.matrix_threat(spec, train.columns, names, labels, eps)
    assert eps is not None
    if threat.name == "deletion":
        return build.deletion(eps, threat, len(names), device)
    return build.linf(eps, data.train_x[0].size, data.bounds, device)


@lru_cache(1)
def _table(settings: DatasetSettings, content: str, progress: Progress) -> "PreparedTable":
    from robusta_cli.tables.prepare import prepare
    from robusta_cli.tables.read.options import TableOptions

    table = prepare(str(settings.file), TableOptions.model_validate(dict(settings.reading)))
    table = table.narrowed()
    for note in table.notes:
        progress.note(note)
    return table


def _table_problem(workspace: Workspace, experiment: Experiment) -> Problem:
    """Threats mean here what they do in `select`: they act on the table's own cells."""
    from robusta_cli.threats.of_table import threat_of

    prepared = _table(
        experiment.dataset, workspace.content_of(experiment.dataset), workspace.progress
    )
    table = prepared.table
    encoding = Encoding(table.schema)
    threat = threat_of(prepared, experiment.threat.file or experiment.threat.name, experiment.eps)

    def rows_at(positions: np.ndarray) -> Rows:
        return Rows.of(
            encoding.scaled(table.values[positions]), table.y[positions], workspace.device
        )

    return Problem.build(
        rows_at(prepared.train),
        build.table_threat(threat, table.values, workspace.device),
        names=table.schema.names,
        feature_of_column=encoding.feature,
        parts=prepared.parts,
        protocol=experiment.protocol,
        test=rows_at(prepared.test),
        keep=tuple(prepared.keep),
    )
