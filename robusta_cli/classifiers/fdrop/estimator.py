"""FDROP, a linear classifier trained for the worst deletion of features from each row."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from robusta_cli.classifiers.fdrop.solver import solve
from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.inputs import as_frame, is_file


class FDropClassifier(ClassifierMixin, BaseEstimator):
    """A linear SVM whose hinge loss is taken after the worst `n_deleted` deletions per row.

    From Globerson and Roweis, "Nightmare at Test Time" (ICML 2006). It minimises
    ½‖w‖² + C·Σ worst-case hinge, with a bias that is neither penalised nor deleted.
    With `n_deleted=0` it is the ordinary linear SVM.

    Several classes are trained jointly, in Weston and Watkins's form: a row of class y pays one
    hinge for each rival c, on the margin of `w_y - w_c` after the deletions that are worst for
    that rival. A row with no loss is therefore classified correctly under every deletion.

    Args:
        n_deleted: How many features the adversary may delete from each row.
        C: The weight of the loss against the penalty.
        exactly: Make the adversary spend the whole budget even where that helps the classifier,
            as in the paper. The default, at most `n_deleted`, is the true worst case.
        protected: Indices or a boolean mask of the columns that cannot be deleted.
        deleted_value: What a deleted feature becomes: one number, or one per column.
            A non-zero value makes that column of a sparse input dense during the fit.
        class_weight: A factor on C for each class, as a dict or "balanced".
        tol: Stop once the duality gap proves the objective this close, relatively, to optimal.
        max_iter: The most Newton steps. Stopping short of `tol` gives a ConvergenceWarning.

    Attributes:
        coef_: Weights on the raw features, of shape (1, n_features) for two classes and
            (n_classes, n_features) for more.
        intercept_: Biases, of shape (1,) or (n_classes,).
        n_iter_: The number of Newton steps taken.
        dual_gap_: The relative duality gap reached.

    Example:
        >>> X, y = [[1, 1, 1], [-1, -1, -1]], ["spam", "ham"]
        >>> FDropClassifier(n_deleted=2).fit(X, y).predict([[0, 0, 1]]).tolist()
        ['spam']
    """

    def __init__(
        self,
        n_deleted: int = 1,
        C: float = 1.0,
        *,
        exactly: bool = False,
        protected: ArrayLike | None = None,
        deleted_value: ArrayLike = 0.0,
        class_weight: dict[Any, float] | str | None = None,
        tol: float = 1e-3,
        max_iter: int = 1000,
    ) -> None:
        self.n_deleted = n_deleted
        self.C = C
        self.exactly = exactly
        self.protected = protected
        self.deleted_value = deleted_value
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to X, dense or sparse of shape (n_rows, n_features), and the labels y."""
        X = as_frame(X) if is_file(X) else X
        rows, targets = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(targets)
        self._check_numbers()
        self.classes_, labels = np.unique(targets, return_inverse=True)
        if len(self.classes_) < 2:
            raise RobustaError("FDROP needs at least two classes, but the labels hold one class.")

        # Measured from the deleted values, deleting is zeroing. The free bias absorbs the shift.
        origin = self._deleted_values()
        shift = sparse.csr_array(np.ones((len(labels), 1))) @ sparse.csr_array(origin[None])
        solution = solve(
            sparse.csr_array(rows) - shift,
            labels,
            self._class_costs(targets),
            n_deleted=int(self.n_deleted),
            deletable=self._deletable(),
            exactly=self.exactly,
            tol=self.tol,
            max_iter=int(self.max_iter),
        )
        self.coef_ = solution.coef
        self.intercept_ = solution.intercept - solution.coef @ origin
        self.n_iter_ = solution.n_iter
        self.dual_gap_ = solution.gap
        if not solution.gap <= self.tol:
            warnings.warn(
                f"FDROP stopped after {self.n_iter_} steps with a relative duality gap of "
                f"{solution.gap:.2g}, above tol={self.tol:g}. Raise max_iter or tol, lower C, "
                "or scale the features.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores of shape (n_rows, n_classes); for two classes, the second's, (n_rows,)."""
        check_is_fitted(self)
        rows = validate_data(
            self, as_frame(X) if is_file(X) else X, accept_sparse="csr", reset=False
        )
        scores = rows @ self.coef_.T + self.intercept_
        return scores.ravel() if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest score in each row."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return self.classes_[(scores > 0).astype(int)]
        return self.classes_[scores.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # scikit-learn's accuracy checks have two features, too few to spare one.
        tags.classifier_tags.poor_score = self.n_deleted != 0
        return tags

    def _check_numbers(self) -> None:
        if not (_is_whole(self.n_deleted) and 0 <= self.n_deleted <= self.n_features_in_):
            raise RobustaError(
                "n_deleted must be a whole number from 0 to the number of features "
                f"({self.n_features_in_}), not {self.n_deleted!r}."
            )
        if not (_is_whole(self.max_iter) and self.max_iter > 0):
            raise RobustaError(f"max_iter must be a positive whole number, not {self.max_iter!r}.")
        for name, value in ("C", self.C), ("tol", self.tol):
            if not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise RobustaError(f"{name} must be a positive number, not {value!r}.")

    def _class_costs(self, targets: np.ndarray) -> np.ndarray:
        weights = compute_class_weight(self.class_weight, classes=self.classes_, y=targets)
        if not np.all(np.isfinite(weights) & (weights > 0)):
            raise RobustaError(f"class_weight must be positive, not {self.class_weight!r}.")
        return self.C * weights

    def _deletable(self) -> np.ndarray:
        deletable = np.ones(self.n_features_in_, dtype=bool)
        if self.protected is not None and np.size(self.protected):
            try:
                deletable[np.asarray(self.protected)] = False
            except IndexError as error:
                raise RobustaError(
                    f"protected must be column indices below {len(deletable)} or a boolean mask "
                    f"of that length, not {self.protected!r}."
                ) from error
        return deletable

    def _deleted_values(self) -> np.ndarray:
        try:
            values = np.asarray_chkfinite(self.deleted_value, dtype=float)
            return np.broadcast_to(values, self.n_features_in_)
        except (TypeError, ValueError) as error:
            raise RobustaError(
                f"deleted_value must be one finite number or {self.n_features_in_} of them, "
                f"not {self.deleted_value!r}."
            ) from error


def _is_whole(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()
