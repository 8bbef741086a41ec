"""`audit`: attack and prove a model that the user already has."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from robusta_cli.errors import DataError, RobustaError

if TYPE_CHECKING:
    from robusta_cli.defence.audit.findings import Audit

TIME_LIMIT = 600.0


def audit(
    model: Any,
    X: Any,
    y: Any,
    threat: Any = "linf",
    *,
    eps: float | None = None,
    train: Any = None,
    classes: Sequence[Any] | None = None,
    time_limit: float = TIME_LIMIT,
    random_state: int = 0,
) -> "Audit":
    """Attack a fitted classifier on the rows `X`, and prove what can be proved.

    Parameters
    ----------
    model : classifier, pipeline, booster, function or path
        A function takes rows like `X` and gives a score for each class, or one for the second.
    X : DataFrame or array
        Rows that the model was not trained on. An array's columns are named x0, x1 and so on.
    y : array of labels
    threat : {"linf", "deletion"}, ThreatSpec, dict or path, default="linf"
    eps : float, optional
        The default budget, in robust spreads; under "deletion", the number of columns.
    train : DataFrame or array, optional
        The rows whose spreads and ranges the threat speaks of. By default, `X`.
    classes : sequence, optional
        The label of each of the model's outputs, if it only numbers them.
    time_limit : float, default=600
        Seconds, after which the rows that are still open stay undecided.
    random_state : int, default=0

    Returns
    -------
    Audit
        With `clean`, `white_box`, `certified`, `recall`, `evasions`, `notes` and `save(folder)`.
    """
    # The command line, and the process that tries a model file, import this package without torch.
    import numpy as np
    import pandas as pd

    from robusta_cli.defence.audit.audited import Data
    from robusta_cli.defence.audit.run import examine, frame_of, model_of
    from robusta_cli.defence.timetable import Timetable
    from robusta_cli.threats.spec.of_table import spec_of

    if not time_limit > 0:
        raise RobustaError(f"time_limit={time_limit}: should be greater than 0.")
    timetable = Timetable(deadline=time.monotonic() + time_limit)
    frame, labels = frame_of(X), pd.Series(np.ravel(y))
    if len(labels) != len(frame):
        raise DataError(f"y has {len(labels):,} labels for {len(frame):,} rows.")
    read, reference = model_of(model, frame.shape[1]), None if train is None else frame_of(train)
    as_array = not hasattr(X, "columns")
    # A RobustaClassifier takes all the columns that it was fitted on, though its export has fewer.
    names = getattr(model, "feature_names_in_", ()) if hasattr(model, "export_") else read.names
    if as_array and names is not None and len(names):
        if len(names) != frame.shape[1]:
            raise DataError(f"The model takes {len(names)} columns, and X has {frame.shape[1]}.")
        frame, reference = (
            None if each is None else each.set_axis(names, axis=1) for each in (frame, reference)
        )
    data = Data(
        frame,
        labels,
        reference=reference,
        classes=None if classes is None else list(classes),
        as_array=as_array,
    )
    spec, eps = spec_of(threat, eps)
    found = examine(read, data, spec, eps, timetable, frame.index.to_numpy(), seed=random_state)
    return replace(found, timetable=Timetable())  # a report may be asked for much later
