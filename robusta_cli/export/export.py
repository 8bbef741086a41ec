"""What `select` leaves behind for predicting: names, preprocessing and a model, with no pickle."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from robusta_cli.errors import DataError, StoreError
from robusta_cli.export.drift import Histogram
from robusta_cli.export.forms import scorer
from robusta_cli.progress import State
from robusta_cli.store.bundle import INDEX, provenance, read_bundle, write_bundle
from robusta_cli.tables.later_files import read_rows
from robusta_cli.tables.read.inputs import as_frame, has_names
from robusta_cli.tables.read.names import listing
from robusta_cli.tables.schema import Schema

FORMAT = 3
ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(scale × scores + bias). Decisions never pass through it."""

    scale: float = 1.0
    bias: list[float] = field(default_factory=lambda: [0.0])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.scale * scores + self.bias, axis=1)


@dataclass(frozen=True)
class Export:
    """A trained classifier of the chosen columns. It needs NumPy and pandas, but not torch."""

    encoder: Schema
    form: State  # the classifier of cells, with its threshold inside; see `forms`
    labels: list[str]
    reading: State  # how the training file was read, so that later ones are read alike
    manifest: State
    positive: str | None = None
    calibration: Calibration = field(default_factory=Calibration)
    threat: State | None = None  # what it was made for, as `Threat.to_json`; from format 3
    histograms: Sequence[Histogram] = ()  # of each column in training; from format 3

    @property
    def names(self) -> list[str]:
        """The columns that `predict` needs."""
        return [feature.name for feature in self.encoder.features]

    @property
    def thresholds(self) -> list[float]:
        """The decision is the label whose probability is greatest once divided by its threshold.
        They sum to one, so of two labels, each is decided when its probability passes its own."""
        return self.calibration(np.zeros((1, len(self.labels))))[0].tolist()

    @property
    def layers(self) -> list[State]:
        """A network's weights and biases."""
        return self.form.get("inner", self.form).get("layers", [])

    def read(self, frame: Any, encoder: Schema | None = None) -> pd.DataFrame:
        """Take the chosen columns of a file or a frame by name, or of an array in their order.
        With an `encoder`, take its columns."""
        encoder = encoder or self.encoder
        if not has_names(frame):
            names = [feature.name for feature in encoder.features]
            frame = as_frame(np.array(frame, object) if isinstance(frame, list | tuple) else frame)
            if frame.shape[1] != len(names):
                raise DataError(f"Give a DataFrame, or an array of {listing(names)}, in order.")
            frame = frame.set_axis(names, axis=1)
        return read_rows(encoder, frame, self.reading)

    def scores(self, columns: pd.DataFrame) -> np.ndarray:
        """Return the (rows, labels) scores of columns that have been read. The greatest decides."""
        scores, of_cells = np.empty((len(columns), len(self.labels))), scorer(self.form)
        for start in range(0, len(columns), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores[rows] = of_cells(self.encoder.cells(columns.iloc[rows]))
        return scores

    def predict(self, frame: Any) -> np.ndarray:
        """Return the label of each row, as text."""
        return np.array(self.labels, dtype=object)[self.scores(self.read(frame)).argmax(1)]

    def predict_proba(self, frame: Any) -> np.ndarray:
        """Return (rows, labels) probabilities. With a threshold, the greatest need not decide."""
        return self.calibration(self.scores(self.read(frame)))

    def save(self, folder: Path) -> None:
        value = {
            "names": self.names,
            "encoder": self.encoder.to_json(),
            "form": self.form,
            "labels": self.labels,
            "reading": self.reading,
            "positive": self.positive,
            "calibration": asdict(self.calibration),
            "threat": self.threat,
            "histograms": list(self.histograms),
        }
        write_bundle(folder, {"stage": "export", **self.manifest, **provenance()}, value, FORMAT)


def _migrated(fields: State) -> State:
    """Format 1 held a network of encoded columns, with neither threshold nor calibration."""
    features = [fields["encoder"].features[i] for i in fields["encoder"].feature_of_column]
    form = {
        "kind": "scaled",
        "center": np.array([feature.center for feature in features]),
        "scale": np.array([feature.scale for feature in features]),
        "curved": np.array([feature.kind == "number" for feature in features]),
        "inner": {"kind": "network", "layers": fields["layers"], "steps": None},
    }
    kept = {name: value for name, value in fields.items() if name != "layers"}
    return kept | {"form": form, "positive": None, "calibration": Calibration()}


def load_export(folder: str | Path) -> Export:
    """Open the folder that `robusta select` wrote."""
    folder = Path(folder).expanduser()
    if (folder / INDEX).is_file():
        manifest, value = read_bundle(folder, FORMAT)
        if manifest.get("stage") == "export":
            del value["names"]
            encoder = Schema.from_json(value["encoder"])
            fields: State = {**value, "encoder": encoder, "manifest": manifest}
            if "layers" in fields:
                return Export(**_migrated(fields))
            fields["calibration"] = Calibration(**value["calibration"])
            return Export(**fields)
    raise StoreError(f"{folder} holds no model. Give the out= folder of `robusta select`.")
