"""The scikit-learn face that all methods share."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from robusta_cli.errors import RobustaError
from robusta_cli.problem import PARTS, Problem, Rows
from robusta_cli.progress import Context, State
from robusta_cli.runtime.encoder import Encoder, numeric_features
from robusta_cli.selection.base import Selection, run_method
from robusta_cli.settings.experiment import ProtocolSettings, ThreatSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.splits import duplicate_groups, search_parts
from robusta_cli.threats import build
from robusta_cli.threats.box import Box
from robusta_cli.threats.budgets import resolve_threat
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.tables import table_threat
from robusta_cli.threats.threat import Threat

Seed = int | np.random.RandomState | None


class Selector(SelectorMixin, BaseEstimator):
    """Runs a method on arrays. Subclasses store their options and turn them into settings.

    Attributes
    ----------
    order_ : ndarray of shape (n_selected,)
        The selected features, in the order in which they were chosen.
    support_ : ndarray of shape (n_features_in_,)
    history_ : dict
        What the method recorded on its way.
    """

    k: int | None

    def fit(self, X: Any, y: Any) -> Self:
        """Select features from `X` (n_samples, n_features), for the class labels `y`."""
        X, y = validate_data(self, X, y, dtype=(np.float64, np.float32), ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        values = self._settings()
        method = {"name": values["method"], "module": values["method"]}
        settings = SelectionSettings.read({**values, "method": method, "seed": self._seed()})
        problem = self._problem(X, labels)
        with torch.enable_grad():
            selection = self._select(problem, settings)
        self.order_, self.history_ = np.array(selection.features), selection.details
        self.support_ = np.isin(np.arange(X.shape[1]), self.order_)
        return self

    def _settings(self) -> State:
        raise NotImplementedError

    def _select(self, problem: Problem, settings: SelectionSettings) -> Selection:
        return run_method(problem, settings, Context())

    def _problem(self, X: np.ndarray, labels: np.ndarray) -> Problem:
        # A baseline makes no choice on validation rows here, so it may fit on all of them.
        parts = [np.arange(len(X))] * len(PARTS)
        return array_problem(X, labels, parts, Threat(Box.ball(torch.zeros(X.shape[1]))))

    def _seed(self) -> int:
        state = getattr(self, "random_state", 0)
        return int(
            state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
        )  # type: ignore[call-overload]

    def _k_or_half(self) -> int:
        return max(1, self.n_features_in_ // 2) if self.k is None else self.k

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class RobustSelector(Selector):
    """A selector that has an attacker in mind."""

    eps: Any
    threat: Any
    bounds: Any
    balanced: bool

    def _problem(self, X: np.ndarray, labels: np.ndarray) -> Problem:
        parts = search_parts(labels, duplicate_groups(X))
        if isinstance(self.threat, ThreatSpec):
            return self._table_problem(X, labels, parts)
        # The networks want columns in [0, 1]; the budgets follow, so they keep the user's units.
        least, span = X.min(0), np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)

        def per_column(name: str, values: Any, origin: Any = 0) -> torch.Tensor:
            try:
                return (
                    torch.tensor((np.asarray(values, float) - origin) / span)
                    .float()
                    .view(len(span))
                )
            except (ValueError, TypeError, RuntimeError):
                raise RobustaError(f"{name} should be a number, or one per feature.") from None

        if self.threat == "deletion":
            threat = build.deletion(self.eps, ThreatSettings(), len(span), torch.device("cpu"))
            threat.swaps[0].blank.copy_(per_column("zero", 0, least))
        elif self.threat == "linf":
            radius = per_column("eps", self.eps)
            if not (radius.isfinite() & (radius >= 0)).all():
                raise RobustaError(f"eps={self.eps}: should be finite and not negative.")
            low, high = (per_column("bounds", b, least) for b in self.bounds or (-np.inf, np.inf))
            threat = Threat(Box(radius, radius, low, high))
        else:
            raise RobustaError(
                f"threat={self.threat}: should be 'linf', 'deletion' or a ThreatSpec."
            )
        return array_problem((X - least) / span, labels, parts, threat, self.balanced)

    def _table_problem(self, X: np.ndarray, labels: np.ndarray, parts: list[np.ndarray]) -> Problem:
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        encoder = Encoder(numeric_features(X, names))
        resolved = resolve_threat(self.threat, encoder.features, list(map(str, self.classes_)))
        threat = table_threat(resolved, encoder, torch.device("cpu"))
        columns = encoder.transform(pd.DataFrame(X, columns=names))
        return array_problem(columns, labels, parts, threat, self.balanced)


def array_problem(
    X: np.ndarray,
    labels: np.ndarray,
    parts: list[np.ndarray],
    threat: Threat,
    balanced: bool = False,
) -> Problem:
    return Problem(
        names=tuple(f"x{i}" for i in range(X.shape[1])),
        feature_of_column=np.arange(X.shape[1]),
        train=Rows(torch.from_numpy(np.array(X, np.float32)), torch.tensor(labels)),
        parts=dict(zip(PARTS, parts, strict=True)),
        threat=threat,
        protocol=ProtocolSettings.for_rows(len(X)),
        balanced=balanced,
    )
