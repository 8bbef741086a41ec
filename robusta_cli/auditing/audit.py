"""`audit` in Python: attack and prove a model that the user already has."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from robusta_cli.auditing.advice import Fix
from robusta_cli.auditing.auditor import Auditor
from robusta_cli.auditing.evidence import advised, findings_of
from robusta_cli.auditing.result import AuditResult
from robusta_cli.errors import RobustaError
from robusta_cli.progress import State
from robusta_cli.readers.any_model import model_of
from robusta_cli.readers.data import Data
from robusta_cli.readers.operating_point import Asked
from robusta_cli.report.files import write_audit
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.origin import Origin, file_or, hashes
from robusta_cli.report.page import page
from robusta_cli.store.folder import replacing
from robusta_cli.tables.read.inputs import as_frame, as_table, is_file
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threads import computing
from robusta_cli.threats.of_table import spec_of
from robusta_cli.timetable import TIME_LIMIT, Deadline

BETTER = 'RobustaClassifier(threat=threat).fit(X_train, y_train).save("robust")'


@dataclass(frozen=True, eq=False, repr=False)
class Audit(AuditResult):
    """What `audit` returns."""

    origin: Callable[[], Origin] = Origin
    seconds: float = TIME_LIMIT  # for the report's further evidence
    restore: float | None = None
    bars: tuple[float | None, float | None] = (None, None)

    def failures(
        self, fail_under: float | None = None, fail_under_proved: float | None = None
    ) -> list[str]:
        """Say why the gate shuts, by default at the bars that `audit` was given."""
        asked = (fail_under, fail_under_proved)
        return self.gate(*(self.bars if asked == (None, None) else asked)).failures

    @property
    def fix(self) -> Fix | None:
        """The columns whose freezing would restore the recall. The first use seeks them."""
        return self._whole.evidence.fix

    def summary(self) -> State:
        """Return what the command prints as JSON."""
        return findings_of(self).summary()

    def report(self) -> str:
        """Return the report as one HTML page. The first call measures its further evidence."""
        return page(self._whole, self.origin(), better=BETTER)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the report, the figures and the evasions to a new folder."""
        with replacing(Path(folder), overwrite) as staged:
            write_audit(staged, self._whole, self.evasions_csv(), self.origin(), "", BETTER)

    @cached_property
    def _whole(self) -> AuditFindings:
        return advised(self, Deadline(deadline=time.monotonic() + self.seconds), self.restore)


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    threat: Any = None,
    *,
    eps: float | None = None,
    train: Any = None,
    classes: Sequence[Any] | None = None,
    positive: Any = None,
    threshold: float | None = None,
    fpr: float | None = None,
    missing: float | None = None,
    first_index: int | None = None,
    metric: Literal["accuracy", "balanced"] = "accuracy",
    rows: int | None = None,
    time_limit: float = TIME_LIMIT,
    random_state: int = 0,
    restore: float | None = None,
    fail_under: float | None = None,
    fail_under_proved: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **keys: Any,
) -> Audit:
    """Attack a fitted classifier on the rows `X`, and prove what can be proved.

    Parameters
    ----------
    model : classifier, pipeline, booster, torch module, function or path
        A function takes rows like `X` and gives a score for each class, or one for the second.
    X : DataFrame, array, sparse matrix or path
        Rows that the model was not trained on. An array's columns are named x0, x1 and so on.
    y : array of labels, or the name of their column in `X`
    threat : {"linf", "deletion"}, ThreatSpec, dict or path, optional
        By default "linf", or for what Robusta trained, the threat that it was made for.
    eps : float, optional
        The default budget, in robust spreads; under "deletion", the number of columns.
    train : like `X`, optional
        The rows whose spreads and ranges the threat speaks of. By default, `X`.
    classes : sequence, optional
        The label of each of the model's outputs, if it only numbers them.
    positive : label, optional
        The class that raises an alarm.
    threshold : float, optional
        A row is `positive` when that class's probability is at least this. By default the model
        decides as its own `predict` does.
    fpr : float, optional
        Set the threshold on these rows, so that at most this share of the others raise an alarm.
    missing : float, optional
        The number that an XGBoost file or booster takes for a blank, which it does not record.
    first_index : {0, 1}, optional
        In a LIBSVM file, the index of the model's first column.
    metric : {"accuracy", "balanced"}, default="accuracy"
    rows : int, optional
        Audit a sample of this many rows.
    time_limit : float, default=600
        Seconds, after which the rows that are still open stay undecided.
    random_state : int, default=0
        Also called `seed`.
    restore : float, optional
        The recall, in %, that the result's `fix` should win back by freezing columns.
    fail_under, fail_under_proved : float, optional
        The bars of the result's `failures()`, for the attacked figures and for the proved ones.
    out : path, optional
        Save the result there, over an earlier one if `overwrite` is true.
    **keys
        The command's keys for a table, such as `drop`, `categorical`, `numeric` and `sep`.

    Returns
    -------
    Audit
        With `clean`, `white_box`, `certified`, `recall`, `evasions`, `costs`, `fix`, `notes`,
        `failures()` and `save(folder)`.
    """
    if not time_limit > 0:
        raise RobustaError(f"time_limit={time_limit}: should be greater than 0.")
    timetable = Deadline(deadline=time.monotonic() + time_limit)
    if metric not in ("accuracy", "balanced"):
        raise RobustaError(f"metric={metric}: should be accuracy or balanced.")
    if rows is not None and not rows >= 1:
        raise RobustaError(f"rows={rows}: should be at least 1.")
    random_state = keys.pop("seed", random_state)
    asked = Asked(positive, threshold, fpr)
    options = _table_options({"target": y} | keys if isinstance(y, str | None) else keys)
    X = as_table(X, options).frame() if is_file(X) and options.target is None else X
    read = model_of(model, 0 if is_file(X) else as_frame(X).shape[1])
    if is_file(X):
        data = Data.in_file(Path(X).expanduser(), options, train, read, first_index)
    else:
        # A RobustaClassifier takes all the columns that it was fitted on; its export has fewer.
        whole = hasattr(model, "export_")
        names = getattr(model, "feature_names_in_", ()) if whole else read.names
        data = Data.in_memory(X, y, train, names, options)
    classes = None if classes is None else list(classes)
    data = replace(data, classes=classes, most_rows=rows, asked=asked, missing=missing)
    with computing():
        auditor = Auditor.of(read, data, *spec_of(threat, eps), random_state)
    found = Audit.run(auditor, data, timetable, metric == "balanced", cheapest_seconds=time_limit)

    def origin() -> Origin:
        """A model in memory has no bytes of its own, so its scores on the rows stand for it."""
        audited = found.auditor.model
        scores = None if is_file(model) else audited.score(audited.cells, audited.y)[:, None]
        given = hashes(
            model=model if is_file(model) else None,
            scores_of_the_model=scores,
            data=X if is_file(X) else data.frame.assign(_label=data.labels.to_numpy()),
            threat=file_or(threat, auditor.asked),
        )
        return Origin(f"robusta_cli.audit({audited.kind}, …, seed={random_state})", given)

    restore = fail_under if restore is None else restore
    left = timetable.seconds_left - found.cheapest_seconds
    found = replace(
        found, origin=origin, seconds=left, restore=restore, bars=(fail_under, fail_under_proved)
    )
    if out is not None:
        found.save(out, overwrite)
    return found


def _table_options(keys: dict[str, Any]) -> TableOptions:
    try:
        return TableOptions(**keys)
    except ValidationError as error:
        first = error.errors()[0]
        raise RobustaError(f"{first['loc'][0]}=: {first['msg']}.") from None
