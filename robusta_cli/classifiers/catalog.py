"""What each `model=` declares about itself. Keys are made of this, so it imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from robusta_cli import plugins
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import targets
from robusta_cli.settings.classifier import ModelSettings

if TYPE_CHECKING:
    import numpy as np

    from robusta_cli.classifiers.base import Classifier, Task
    from robusta_cli.threats.region import Region
    from robusta_cli.trees.forest import Forest


class Shape(NamedTuple):
    """What `model=auto` knows of a table before it trains."""

    rows: int
    moving: int  # the numbers that the attacker can move
    swaps: bool  # whether it can flip or delete any of the chosen columns


@dataclass(frozen=True)
class Trainer:
    target: str  # the dotted path of its training, or of a module that calls it `fit`
    version: int = 1  # raise it with any change to the results
    uses: tuple[str, ...] = ()  # the `model.*` settings that they depend on
    reads_threat: bool = False
    deterministic: bool = False
    provable: bool = False  # made for its proof, and so judged by it
    linear: bool = False  # it has no hidden layer
    on_cells: bool = False  # it needs no scaling, so `select` trains it in the table's own units
    ranks: bool = False  # `select` chooses the columns by the gains that its training reports
    suits: Callable[[Shape], bool] = lambda _: False  # where `model=auto` tries it beside DEFAULT
    on_pixels: int = 0  # the version of its training against an attacker of images, if it has one
    baseline: str | None = None  # it is in `select`'s table, with these words after its columns
    trees: bool = False  # it needs no torch, and is trained by `fit_trees`

    @property
    def _training(self) -> Callable:
        named = resolve_name(self.target)
        return getattr(named, "fit", named)

    def fit(self, task: "Task", settings: ModelSettings) -> "Classifier":
        return self._training(task, settings, **settings.plug_in_settings)

    def fit_trees(
        self,
        region: "Region",
        weights: "np.ndarray",
        settings: ModelSettings,
        width: int | None = None,
    ) -> "tuple[Forest, np.ndarray]":
        """Return trees trained on the region's rows, and how far each feature lowered the loss.

        They read the first `width` features, by default all.
        """
        return self._training(region, weights, settings, width)


def _like_pixels(shape: Shape) -> bool:
    """Many weak columns: a sum over all of them beats trees that each look at a few."""
    return shape.rows > shape.moving >= 200 and not shape.swaps


DEFAULT = "robust_trees"  # what `model=auto` starts from
_TARGETS = targets("model")
_DESCENT = ("steps", "rate", "weight_decay", "clean_weight")
_ON_BITS = (*_DESCENT, "thresholds")
TRAINERS = {
    "robust_trees": Trainer(
        _TARGETS["robust_trees"],
        version=4,
        uses=("clean_weight", "evasions", "margin", "lightgbm"),
        reads_threat=True,
        deterministic=True,
        provable=True,
        on_cells=True,
        ranks=True,
        trees=True,
    ),
    "standard": Trainer(_TARGETS["standard"], baseline=""),
    "adversarial": Trainer(
        _TARGETS["adversarial"],
        version=2,
        uses=(*_DESCENT, "attack_steps"),
        reads_threat=True,
        on_pixels=1,
        baseline=", adversarial training",
    ),
    "certified": Trainer(
        _TARGETS["certified"],
        uses=_ON_BITS,
        reads_threat=True,
        provable=True,
        suits=_like_pixels,
    ),
    "additive": Trainer(
        _TARGETS["additive"],
        uses=_ON_BITS,
        reads_threat=True,
        provable=True,
        linear=True,
    ),
    "boosting": Trainer(
        _TARGETS["boosting"],
        version=3,
        uses=("lightgbm",),
        deterministic=True,
        baseline=", boosting",
        trees=True,
    ),
    "svm": Trainer(
        _TARGETS["svm"],
        uses=("C", "rows"),
        deterministic=True,
        linear=True,
    ),
    "fdrop": Trainer(
        _TARGETS["fdrop"],
        uses=("C", "rows"),
        reads_threat=True,
        deterministic=True,
        provable=True,
        linear=True,
    ),
}


def trainer_of(name: str) -> Trainer:
    """Return a built-in trainer, or the `TRAINER` of the plug-in of that name."""
    if name in TRAINERS:
        return TRAINERS[name]
    if not hasattr(plugins.source_of("models", name) and plugins.load("models", name), "TRAINER"):
        raise RobustaError(
            f"model={name} is unknown. Choose from {', '.join(TRAINERS)}, "
            "or name a module of your own that defines TRAINER."
        )
    trainer = plugins.load("models", name, "restore").TRAINER
    return replace(trainer, target=name) if ":" in name else trainer
