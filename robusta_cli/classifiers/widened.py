"""A classifier that is handed further columns, and ignores them.

An attacker must keep a relation true with the columns that the model does not read, too.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.scaled import Scaled, Scaling
from robusta_cli.progress import State


@dataclass(frozen=True)
class _Narrowing:
    inner: Classifier
    width: int

    def __call__(self, x: Tensor) -> Tensor:
        return self.inner(x[:, : self.width])

    @property
    def differentiable(self) -> bool:
        return self.inner.differentiable

    def shifted(self, offsets: Tensor) -> "_Narrowing":
        return replace(self, inner=self.inner.shifted(offsets))

    def state(self) -> State:
        return self.inner.state()


def widened(classifier: Classifier, width: int, more: int) -> Classifier:
    """Append `more` columns to its `width`. Our own kinds stay themselves, for their verifiers."""
    if not more:
        return classifier
    if isinstance(classifier, ForestClassifier):
        forest = classifier.forest
        column = forest.column + more * (forest.column >= width)
        sets = np.pad(forest.sets, ((0, 0), (0, more)))
        return replace(classifier, forest=replace(forest, column=column, sets=sets))
    if isinstance(classifier, Scaled):
        center, scale, curved = classifier.scaling
        scaling = Scaling(
            pad(center, (0, more)), pad(scale, (0, more), value=1), pad(curved, (0, more))
        )
        return Scaled(scaling, widened(classifier.inner, width, more))
    if not isinstance(classifier, Network):
        return _Narrowing(classifier, width)
    (weight, bias), *later = classifier.layers
    if steps := classifier.steps:
        column = torch.cat([steps.column, torch.arange(width, width + more).to(steps.column)])
        steps = Thermometer(column, pad(steps.threshold, (0, more), value=0.5))
    return replace(classifier, layers=((pad(weight, (0, more)), bias), *later), steps=steps)
