"""From another library's model to a `Model`: how it is asked, and how our reading is checked."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.errors import RobustaError
from robusta_cli.export.network import SavedNetwork
from robusta_cli.readers.library import Layers, LibraryModel, OnScores, Trees, Unreadable
from robusta_cli.readers.model import Model
from robusta_cli.readers.operating_point import SINGLE, OperatingPoint, shift_to
from robusta_cli.readers.translation import Probe, forest_of, network_of
from robusta_cli.tables.schema import Schema

REMEMBERED_CELLS = 2_000_000
Container = Literal["frame", "array", "sparse"]
Reading = tuple[Model, np.ndarray, np.ndarray]  # with the two results of `shift_to`


def hand_over(container: Container, question: Callable[[Any], Any], frame: pd.DataFrame) -> Any:
    """Return the answer to a question about rows, which go in the container that they came in."""
    rows = frame if container == "frame" else frame.to_numpy()
    if container == "sparse":
        rows = sparse.csr_matrix(rows)
    with warnings.catch_warnings(action="ignore"):  # of unseen levels, on every call
        return question(rows)


@contextmanager
def trying_to_read() -> Iterator[None]:
    """A model whose steps fail on the rows that we probe it with can still be attacked."""
    try:
        yield
    except (Unreadable, RobustaError, MemoryError):
        raise
    except Exception as error:  # each library fails in its own way
        reason = str(error).strip().partition("\n")[0][:200]
        raise Unreadable(f"Reading it failed with {type(error).__name__}: {reason}") from error


def decisive(scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """Return scores with the class decided first, as by a threshold of the model's own. Each other
    class still comes nearer as its score does, which is what a search follows."""
    rows = np.arange(len(scores))
    scores = np.nan_to_num(scores.astype(float), posinf=1e9, neginf=-1e9)
    gaps = (scores - scores[rows, decided, None]).clip(-1e9, 1e9)
    squashed = gaps / (1 + abs(gaps)) - 2
    squashed[rows, decided] = 0
    return squashed


@dataclass(frozen=True, eq=False)
class RealModel:
    """A library's model at an operating point, asked about values of the features in `schema`."""

    library: LibraryModel
    point: OperatingPoint
    schema: Schema
    container: Container
    classes: int
    decisions: dict[bytes, int] = field(default_factory=dict)  # an audit replays rows often

    def ask(self, question: Callable[[Any], Any], values: np.ndarray) -> Any:
        if not len(values):  # which libraries refuse
            return np.zeros((0, self.classes))
        return hand_over(self.container, question, self.schema.frame(self._own(values)))

    def _own(self, values: np.ndarray) -> np.ndarray:
        return values[:, : len(self.schema.features)]

    def predict(self, values: np.ndarray) -> np.ndarray:
        decided = np.array(
            [self.decisions.get(row.tobytes(), -1) for row in self._own(values)], int
        )
        new = decided < 0
        if new.any():
            decided[new] = self.ask(self.library.decide, values[new])
            self.remember(values[new], decided[new])
        return decided

    def remember(self, values: np.ndarray, decided: np.ndarray) -> None:
        room = max(0, REMEMBERED_CELLS // max(32, values.shape[1]) - len(self.decisions))
        for row, decision in zip(self._own(values)[:room], decided.tolist(), strict=False):
            self.decisions[row.tobytes()] = decision

    def answers(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(values):
            return np.zeros((0, self.classes)), np.zeros(0, int)
        return self.ask(self.library.answers, values)

    def opaque(self) -> Model:
        """Return the model without a structure."""
        probabilities = self.library.probabilities
        return Model(
            self.library.kind,
            self.point,
            self.predict,
            lambda values: decisive(*self.answers(values)),
            probabilities and partial(self.ask, probabilities),
            structure=None,
        )

    @trying_to_read()
    def read(
        self,
        insides: Trees | Layers,
        blankable: np.ndarray,
        values: np.ndarray,
        scores: np.ndarray,
        decided: np.ndarray,
    ) -> Model:
        """Return the model with its structure, which must give the library's `scores` and
        decisions for the rows `values`. Otherwise raise `Unreadable`."""
        inputs = partial(self.ask, insides.inputs)
        probe = Probe(self.schema, values[0], blankable, inputs, insides.transformed)
        if isinstance(insides, Trees):
            model, shift, slack = self._with_forest(insides, probe, scores[0])
        else:
            model, shift, slack = self._with_network(insides, probe)
        differs = partial(_differs, model, lambda sums: insides.link(sums - shift), slack)
        count = differs(values, scores, decided).sum()
        if count:
            raise Unreadable(
                f"We read this model differently from its own library, on {count:,} of "
                f"{len(values):,} rows."
            )

        def misread(values: np.ndarray) -> np.ndarray:
            scores, decided = self.answers(values)
            self.remember(values, decided)
            return differs(values, scores, decided)

        return replace(model, misread=misread)

    def _with_forest(self, trees: Trees, probe: Probe, probed_scores: np.ndarray) -> Reading:
        forest, unnamed = forest_of(trees, probe, self.classes)
        dtype = np.float32 if trees.single else np.float64
        base_error: Any = 0
        if trees.base is None:
            forest = forest.shifted(probed_scores - forest.scores(probe.row[None])[0])
            base_error = forest.tolerance(dtype, 0)  # that row's sum was rounded too
        shift, slack = shift_to(self.point, self.library, trees, self.classes, forest)
        forest = forest.shifted(shift)
        slack += base_error
        model = replace(
            self.opaque(),
            structure=forest,
            tolerance=forest.tolerance(dtype) + slack,
            unnamed=frozenset(unnamed),
        )
        return model, shift, slack

    def _with_network(self, layers: Layers, probe: Probe) -> Reading:
        if any(feature.native.fraction_dtype.itemsize < 8 for feature in self.schema.features):
            layers = replace(layers, single=True)
        shift, slack = shift_to(self.point, self.library, layers, self.classes, None)
        roundoff = SINGLE if layers.single else 0.0
        network = replace(network_of(layers, probe, shift), roundoff=roundoff, slack=slack)
        return replace(self.opaque(), structure=network), shift, slack


def _differs(
    model: Model,
    link: OnScores,
    slack: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    decided: np.ndarray,
) -> np.ndarray:
    """Return on which rows the library's answers are not those of the structure, rounding apart."""
    assert model.structure
    sums = model.structure.scores(values)
    error: Any = model.tolerance
    if isinstance(model.structure, SavedNetwork):
        inputs = model.structure.encoding.inputs(values)
        error = model.structure.error(inputs, inputs)
    rounding = (error - slack).sum(-1, keepdims=True)
    scores_agree = (abs(link(sums) - scores) <= 4 * rounding + 1e-6 * (1 + abs(scores))).all(1)
    could_be_first = sums + error >= (sums - error).max(1, keepdims=True)
    decisions_agree = (sums.argmax(1) == decided) | (could_be_first.sum(1) > 1)
    return ~(scores_agree & decisions_agree)
