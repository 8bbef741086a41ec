"""What `select` leaves behind for predicting: names, preprocessing and a model, with no pickle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from robusta_cli.errors import StoreError
from robusta_cli.progress import State
from robusta_cli.runtime.encoder import Encoder
from robusta_cli.store.bundle import INDEX, provenance, read_bundle, write_bundle


@dataclass(frozen=True)
class Export:
    """A trained classifier of the chosen columns. It needs NumPy and pandas, but not torch."""

    encoder: Encoder
    layers: list[State]
    labels: list[str]
    reading: State  # how the training file was read, so that later ones are read alike
    manifest: State

    @property
    def names(self) -> list[str]:
        """The columns that `predict` needs."""
        return [feature.name for feature in self.encoder.features]

    def predict_proba(self, frame: pd.DataFrame) -> np.ndarray:
        """Return (rows, labels) scores that sum to one. Columns are matched by name."""
        x = self.encoder.transform(frame)
        for layer in self.layers[:-1]:
            x = np.maximum(x @ layer["weight"].T + layer["bias"], 0)
        return softmax(x @ self.layers[-1]["weight"].T + self.layers[-1]["bias"], axis=1)

    def predict(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the label of each row, as text."""
        return np.array(self.labels, dtype=object)[self.predict_proba(frame).argmax(1)]

    def save(self, folder: Path) -> None:
        value = {
            "names": self.names,
            "encoder": self.encoder.to_json(),
            "layers": self.layers,
            "labels": self.labels,
            "reading": self.reading,
        }
        write_bundle(folder, {"stage": "export", **self.manifest, **provenance()}, value)


def load_export(folder: str | Path) -> Export:
    """Open the folder that `robusta select` wrote."""
    folder = Path(folder).expanduser()
    if (folder / INDEX).is_file():
        manifest, value = read_bundle(folder)
        if manifest.get("stage") == "export":
            encoder = Encoder.from_json(value["encoder"])
            return Export(encoder, value["layers"], value["labels"], value["reading"], manifest)
    raise StoreError(f"{folder} holds no model. Give the out= folder of `robusta select`.")
