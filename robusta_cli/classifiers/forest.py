"""A sum of decision trees as a classifier."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.scaled import Scaling
from robusta_cli.progress import State
from robusta_cli.trees.forest import MARGIN, Forest, through_float32


@dataclass(frozen=True)
class ForestClassifier:
    """The real model adds its leaves up in `dtype`, and needs a lead of `margin` beyond that."""

    forest: Forest
    dtype: type = field(default=np.float64, kw_only=True)
    margin: float = field(default=MARGIN, kw_only=True)
    differentiable = False

    @property
    def tolerance(self) -> np.ndarray:
        """How far each class's real score may be from the forest's."""
        return self.forest.tolerance(self.dtype, self.margin)

    def __call__(self, x: Tensor) -> Tensor:
        from robusta_cli.trees.search import scores  # Numba is slow to load

        return torch.from_numpy(scores(self.forest, x.detach().cpu().numpy())).to(x)

    def shifted(self, offsets: Tensor) -> "ForestClassifier":
        return ForestClassifier(replace(self.forest, base=self.forest.base + offsets.cpu().numpy()))

    def state(self) -> State:
        return self.forest.state()

    def unscaled(self, scaling: Scaling) -> "ForestClassifier":
        """Return the same trees, with thresholds on cells in place of float32 encoded columns."""
        forest, device = self.forest, scaling.center.device
        edges, columns = through_float32(forest.threshold), np.maximum(forest.column, 0)
        thresholds = scaling.undo(*(torch.from_numpy(each).to(device) for each in (edges, columns)))
        return ForestClassifier(replace(forest, threshold=thresholds.cpu().numpy()))
