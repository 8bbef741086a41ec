"""A network, or a plug-in's classifier, on a table's values. It predicts with NumPy alone."""

from dataclasses import dataclass

import numpy as np

from robusta_cli import plugins
from robusta_cli.errors import StoreError
from robusta_cli.progress import State
from robusta_cli.tables.encoding import Encoding

SCALING_STEPS = 8  # roundings besides a sum's own: casts, a scaler's steps, the product and bias


@dataclass(frozen=True, eq=False)
class SavedNetwork:
    """`form` is a `Classifier.state` on the encoding's inputs. The other fields are of another
    library's model that this one stands for, whose form is plain layers."""

    encoding: Encoding
    form: State
    roundoff: float = 0.0  # of the type that the library computes in
    offsets: np.ndarray | float = 0.0  # for each input, the size of what the library subtracts
    slack: np.ndarray | float = 0.0  # for each class, how far off its threshold may be

    @property
    def linear(self) -> bool:
        return self.form["kind"] == "network" and len(self.form["layers"]) == 1

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, classes). The greatest decides."""
        return form_scores(self.form, self.encoding.inputs(values))

    def error(self, low: np.ndarray, high: np.ndarray) -> np.ndarray | float:
        """Bound how far the library's scores (rows, classes) may be from ours, for any inputs
        within these limits. A sum of k terms is off by at most k roundoffs of their sizes."""
        if not self.roundoff:
            return self.slack
        error = np.zeros_like(low)
        size = np.maximum(-low, high) + 2 * self.offsets
        for layer in self.form["layers"]:
            weight = layer["weight"].T
            share = np.expm1((len(weight) + SCALING_STEPS) * self.roundoff)
            error = (error + share * (size + error)) @ abs(weight) + share * abs(layer["bias"])
            middle = (low + high) / 2 @ weight + layer["bias"]
            half = (high - low) / 2 @ abs(weight)
            low = np.maximum(middle - half, 0)
            size = high = np.maximum(middle + half, 0)
        return error + self.slack


def form_scores(form: State, inputs: np.ndarray) -> np.ndarray:
    kind = form["kind"]
    if kind == "network":
        return _network_scores(form, inputs)
    if kind == "scaled":
        with np.errstate(over="ignore"):
            standard = np.nan_to_num((inputs - form["center"]) / form["scale"])
        return form_scores(form["inner"], np.where(form["curved"], np.arcsinh(standard), inputs))
    if not plugins.trusted("models", kind):
        raise StoreError(
            f"This model is of the plug-in {kind!r}, and a file alone never gets code run. "
            "Install it as an entry point of robusta.models, or import it first."
        )
    return plugins.load("models", kind, "scores").scores(form, inputs)


def _network_scores(form: State, x: np.ndarray) -> np.ndarray:
    if steps := form.get("steps"):
        x = (x[:, steps["column"]] > steps["threshold"]).astype(np.float64)
    *hidden, last = form["layers"]
    for layer in hidden:
        x = np.maximum(x @ layer["weight"].T + layer["bias"], 0)
    return x @ last["weight"].T + last["bias"]
