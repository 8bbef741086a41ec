"""`model=svm`: FDROP's hinge loss, with nothing deleted."""

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
from robusta_cli.classifiers.fdrop.trainer import fit_linear
from robusta_cli.classifiers.network import Network
from robusta_cli.settings.classifier import ModelSettings


def fit(task: Task, settings: ModelSettings) -> Network:
    return fit_linear(task, FDropClassifier(0, settings.C), settings.rows)
