"""What `select` leaves behind for predicting: a schema and a model of it, with no pickle."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from robusta_cli.errors import DataError, StoreError
from robusta_cli.export.drift import Drift, Histogram
from robusta_cli.export.lightgbm_model import LightGBMModel
from robusta_cli.export.migration import migrated
from robusta_cli.export.network import SavedNetwork
from robusta_cli.progress import State
from robusta_cli.store.bundle import INDEX, provenance, read_bundle, write_bundle
from robusta_cli.store.folder import write_atomically
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.later_files import read_batches, read_rows
from robusta_cli.tables.read.inputs import as_frame, has_names
from robusta_cli.tables.read.names import listing, tidy
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import Feature, Schema, locate
from robusta_cli.tables.table import Table
from robusta_cli.trees.forest import KIND, Forest

if TYPE_CHECKING:
    from robusta_cli.auditing.proving import Prover

FORMAT = 4
ROWS_AT_ONCE = 8192  # a network's inputs are far wider than the values
CHECKED_ROWS = 5000


@dataclass(frozen=True)
class Calibration:
    """Probabilities are softmax(scale × scores + bias). Decisions never pass through it."""

    scale: float = 1.0
    bias: list[float] = field(default_factory=lambda: [0.0])

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.scale * scores + self.bias

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return softmax(self.logits(scores), axis=1)


@dataclass(frozen=True)
class Export:
    """A trained classifier of the chosen columns. It needs NumPy and pandas, but not torch."""

    schema: Schema
    structure: Forest | SavedNetwork  # with its threshold inside
    labels: list[str]
    reading: State  # how the training file was read, so that later ones are read alike
    manifest: State
    positive: str | None = None
    calibration: Calibration = field(default_factory=Calibration)
    threat: State | None = None  # what it was made for, as `Threat.to_json`; from format 3
    histograms: Sequence[Histogram] = ()  # of each column in training; from format 3
    unserved: int = 0  # rows on which model.txt differs, so that none is written: see `checked`

    @property
    def names(self) -> list[str]:
        """The columns that `predict` needs."""
        return list(self.schema.names)

    @property
    def thresholds(self) -> list[float]:
        """The decision is the label whose probability is greatest once divided by its threshold.
        They sum to one, so of two labels, each is decided when its probability passes its own."""
        return self.calibration(np.zeros((1, len(self.labels))))[0].tolist()

    @property
    def form(self) -> State:
        """The structure as it is stored."""
        if isinstance(self.structure, Forest):
            return self.structure.state()
        return self.structure.form

    @property
    def has_onnx(self) -> bool:
        """Whether the model is built in. A plug-in's arithmetic is its own."""
        form = self.form
        while form["kind"] == "scaled":
            form = form["inner"]
        return form["kind"] in (KIND, "network")

    @property
    def missing_numbers(self) -> list[float]:
        """The `missing=` codes that blank a number."""
        return Notation.from_json(self.reading).missing_codes

    def spellings(self, feature: Feature) -> dict[str, int]:
        """Return the code for each usual spelling of a level: runtimes only compare text."""
        texts = [*feature.levels, *chain(*feature.spellings), "0", "1", "false", "true"]
        texts += [f"{text}.0" for text in texts if text.lstrip("-").isdigit()]
        texts += [case(text) for text in texts for case in (str.lower, str.upper, str.title)]
        codes = self.read(pd.DataFrame({feature.name: texts}), Schema([feature]))[:, 0]
        return {text: int(code) for text, code in zip(texts, codes, strict=True) if code >= 0}

    def read(self, rows: Any, schema: Schema | None = None) -> np.ndarray:
        """Return the values of the chosen columns, or else of those of `schema`.

        They are taken from a file or a frame by name, and from an array in their order.
        """
        schema = schema or self.schema
        if not has_names(rows):
            if isinstance(rows, list | tuple):
                rows = np.array(rows, object)  # or else numbers beside text would become text
            rows = as_frame(rows)
            if rows.shape[1] != len(schema.names):
                raise DataError(
                    f"Give a DataFrame, or an array of {listing(schema.names)}, in order."
                )
            rows = rows.set_axis(schema.names, axis=1)
        return schema.values(read_rows(schema, rows, self.reading))

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, labels); the greatest decides. Columns after the schema's are ignored."""
        scores = np.empty((len(values), len(self.labels)))
        for start in range(0, len(values), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            scores[rows] = self.structure.scores(values[rows])
        return scores

    def predict(self, frame: Any) -> np.ndarray:
        """Return the label of each row, as text."""
        return np.array(self.labels, object)[self.scores(self.read(frame)).argmax(1)]

    def predict_proba(self, frame: Any) -> np.ndarray:
        """Return (rows, labels) probabilities. With a threshold, the greatest need not decide."""
        return self.calibration(self.scores(self.read(frame)))

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the trees' SHAP values (rows, outputs, columns + 1), the expected output last.

        They add up to calibrated logits: of each label, or of two, the log-odds of the positive.
        """
        model = LightGBMModel(self, as_codes=True)
        shares = model.predict(values[:, : len(self.names)], pred_contrib=True)
        return shares.reshape(len(values), len(model.outputs), -1)

    def predict_file(
        self,
        path: Path,
        options: TableOptions,
        ids: Sequence[str],
        prover: "Prover | None",
        note: Callable[[str], None],
    ) -> Iterator[tuple[dict[str, list], dict[str, list]]]:
        """Yield the columns `ids` and the answers' columns, for one batch of rows after another.

        `note` is told how the file was read, and in the end how it is unlike the training rows.
        """
        schema = prover.schema if prover else self.schema  # the chosen columns come first
        drift = Drift(self.schema, self.histograms)
        for batch in read_batches(schema, path, self.reading, options, ids):
            for text in batch.notes:
                note(text)
            values = schema.values(batch.frame)
            drift.add(batch.frame, values)
            answers = self._answers(values)
            if prover:
                answers["proved"] = prover(values).tolist()
            yield {str(name): cells.tolist() for name, cells in batch.ids.items()}, answers
        for text in drift.notes():
            note(text)

    def _answers(self, values: np.ndarray) -> dict[str, list]:
        """Return each row's label, its probability, and that of any positive class."""
        scores = self.scores(values)
        decisions = scores.argmax(1)
        probabilities = self.calibration(scores)
        answers = {
            "prediction": [self.labels[decision] for decision in decisions.tolist()],
            "score": probabilities[range(len(values)), decisions].round(4).tolist(),
        }
        if self.positive is not None:
            positive = self.labels.index(self.positive)
            answers["probability"] = probabilities[:, positive].round(6).tolist()
        return answers

    def checked(self, table: Table) -> "Export":
        """Return the export with `unserved` counted, by the manual's recipe on some of the rows.

        Levels are taken as they were typed. Numbers are not, since the recipe knows no units.
        """
        if not isinstance(self.structure, Forest):
            return self
        table = table.with_rows(np.arange(0, len(table), 1 + len(table) // CHECKED_ROWS))
        model = LightGBMModel.of(self)
        rows = table.values.copy()
        if codes := model.recipe()["codes"]:
            typed = table.given.as_typed(table.positions)
            places = locate(list(codes), [tidy(str(name)) for name in typed.columns])
            for name, place in zip(codes, places, strict=True):
                cells = typed.iloc[:, place].astype("string")
                rows[:, self.names.index(name)] = cells.map(codes[name])
        served = model.predict(rows, raw_score=True).reshape(len(rows), -1)
        logits = self.calibration.logits(self.scores(table.values))
        agrees = np.isclose(served, logits @ model.outputs.T).all(1)
        return replace(self, unserved=int((~agrees).sum()))

    def notes(self) -> list[str]:
        """Say why a file is not written."""
        if self.unserved:
            return [
                f"There is no model.txt, since stock LightGBM would score {self.unserved:,} of the "
                "rows tried otherwise. Serve the model with `robusta predict` or model.onnx."
            ]
        return [] if self.has_onnx else ["A plug-in's model has no model.onnx."]

    def save(self, folder: Path) -> None:
        """Write what `load_export` opens."""
        value = {
            "names": self.names,
            "encoder": self.schema.to_json(),
            "form": self.form,
            "labels": self.labels,
            "reading": self.reading,
            "positive": self.positive,
            "calibration": asdict(self.calibration),
            "threat": self.threat,
            "histograms": list(self.histograms),
        }
        write_bundle(folder, {"stage": "export", **self.manifest, **provenance()}, value, FORMAT)

    def write(self, folder: Path) -> None:
        """Save, and add the same model for LightGBM and for ONNX Runtime where they can hold it."""
        from robusta_cli.export.onnx_model import to_onnx

        self.save(folder)
        if isinstance(self.structure, Forest) and not self.unserved:
            model = LightGBMModel.of(self)
            write_atomically(folder / "model.txt", model.text)
            write_atomically(folder / "inputs.json", json.dumps(model.recipe(), indent=1))
        if self.has_onnx:
            write_atomically(folder / "model.onnx", to_onnx(self))


def load_export(folder: str | Path) -> Export:
    """Open the folder that `robusta select` wrote."""
    folder = Path(folder).expanduser()
    manifest: State = {}
    if (folder / INDEX).is_file():
        manifest, value = read_bundle(folder, FORMAT)
    if manifest.get("stage") != "export":
        raise StoreError(f"{folder} holds no model. Give the out= folder of `robusta select`.")
    schema = Schema.from_json(value["encoder"])
    encoding = Encoding(schema)
    value = migrated(value, encoding)
    form = value["form"]
    return Export(
        schema,
        Forest.from_state(form) if form["kind"] == KIND else SavedNetwork(encoding, form),
        value["labels"],
        value["reading"],
        manifest,
        value["positive"],
        Calibration(**value["calibration"]),
        value["threat"],
        value["histograms"],
    )
