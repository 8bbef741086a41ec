"""What a user asks of `select`, beyond a method, a model and a threat."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import Amount, Positive, Settings
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import Names, quoted, suggest

AUTO = "auto"  # as `model=` or `method=`: let validation rows choose
SEARCH = "robusta_plus"  # what `method=auto` runs for a model that ranks no columns
STALE = (
    "arrays-*.safetensors",
    "model.onnx",
    "model.txt",
)  # an earlier run's, which may have no namesake
SKEW = 2  # between the largest class and the smallest


class Goal(Settings):
    metric: Literal["auto", "accuracy", "balanced"] = "auto"
    positive: str | None = None
    fpr: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_clean_loss: Annotated[float, Field(ge=0, le=100)] | None = None
    dial: bool = True  # try several values of `model.clean_weight`
    time_limit: Positive | None = None
    proof_limit: Amount = 3  # seconds of exact proofs for the exported model
    evidence: bool = True  # the report's baselines, other budgets, effects and other seeds

    def positive_class(self, labels: list[str], attacks: np.ndarray) -> int | None:
        """Return the class that is named, or else the only one that attacks."""
        if self.positive is not None:
            known = Names(labels)
            if (label := known.get(self.positive) or known.get(level(self.positive))) is None:
                raise RobustaError(
                    f"positive={quoted(self.positive)} is not a class in use. "
                    + suggest(self.positive, labels)
                )
            return labels.index(label)
        if attacks.sum() == 1:
            return int(attacks.argmax())
        if self.fpr:
            raise RobustaError("fpr= needs the class that raises an alarm. Add positive=LABEL.")
        return None

    def balanced(self, counts: np.ndarray) -> bool:
        """At a fixed false-alarm rate only recall is left to win, however rare the positives."""
        if self.metric == "auto":
            return bool(self.fpr or counts.max() > SKEW * counts.min())
        return self.metric == "balanced"
