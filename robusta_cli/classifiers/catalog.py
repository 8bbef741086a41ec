"""What each `model=` declares about itself. Keys are made of this, so it imports no torch."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from robusta_cli import plugins
from robusta_cli.settings.classifier import ModelSettings

if TYPE_CHECKING:
    from robusta_cli.classifiers.base import Classifier, Task


@dataclass(frozen=True)
class Trainer:
    module: str  # it has `fit(task, settings)`, which returns a classifier
    version: int = 1  # raise it with any change to the results
    uses: tuple[str, ...] = ()  # the `model.*` settings that they depend on
    reads_threat: bool = False
    deterministic: bool = False
    provable: bool = False  # made for its proof, and so judged by it
    linear: bool = False  # it has no hidden layer

    def fit(self, task: "Task", settings: ModelSettings) -> "Classifier":
        return import_module(self.module).fit(task, settings)


def _built_in(module: str) -> str:
    return f"{__package__}.{module}"


_DESCENT = ("steps", "rate", "weight_decay", "clean_weight")
_ON_BITS = (*_DESCENT, "thresholds")
TRAINERS = {
    "standard": Trainer(_built_in("standard")),
    "adversarial": Trainer(
        _built_in("adversarial"), 2, (*_DESCENT, "attack_steps"), reads_threat=True
    ),
    "certified": Trainer(_built_in("certified"), 1, _ON_BITS, reads_threat=True, provable=True),
    "additive": Trainer(
        _built_in("additive"), 1, _ON_BITS, reads_threat=True, provable=True, linear=True
    ),
    "boosting": Trainer(_built_in("boosting"), deterministic=True),
    "svm": Trainer(_built_in("svm"), 1, ("C", "rows"), deterministic=True, linear=True),
    "fdrop": Trainer(
        _built_in("fdrop.trainer"),
        1,
        ("C", "rows"),
        reads_threat=True,
        deterministic=True,
        provable=True,
        linear=True,
    ),
}


def trainer_of(name: str) -> Trainer:
    """Return a built-in trainer, or the `TRAINER` of the plug-in of that name."""
    return TRAINERS.get(name) or plugins.load("models", name, "TRAINER", "restore").TRAINER
