"""`audit`: attack and prove a model that the user already has."""

import shlex
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from robusta_cli.auditing.audit import Audit, Request
from robusta_cli.errors import RobustaError
from robusta_cli.progress import SILENT, Deadline, Progress
from robusta_cli.readers.inputs import Asked, read_inputs
from robusta_cli.report.files import Origin, file_or, hashes
from robusta_cli.report.scores import GateOptions, Percentage
from robusta_cli.settings.base import Amount, Positive, Seed, explain
from robusta_cli.store.folder import replacing
from robusta_cli.tables.read.inputs import is_file
from robusta_cli.tables.read.options import FOR_SPLITTING, TableOptions

TIME_LIMIT = 600.0
LEAST_FPR = 0.005  # that is suggested: a lower one needs thousands of rows
BETTER = 'RobustaClassifier(threat=threat).fit(X_train, y_train).save("robust")'


class AuditOptions(Asked, GateOptions):
    threat: Any = None
    eps: Amount | None = None
    metric: Literal["accuracy", "balanced"] = "accuracy"
    time_limit: Positive = TIME_LIMIT
    seed: Seed = 0
    restore: Percentage | None = None
    out: Path | None = None
    overwrite: bool = False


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
    missing: Any = None,
    first_index: int | None = None,
    metric: Literal["accuracy", "balanced"] = "accuracy",
    rows: int | None = None,
    time_limit: float = TIME_LIMIT,
    random_state: int | None = 0,
    restore: float | None = None,
    fail_under: float | None = None,
    fail_under_proved: float | None = None,
    fail_over_fpr: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
    command: str = "",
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
    fail_over_fpr : float, optional
        Its bar for the share of false alarms.
    out : path, optional
        Save the result there, over an earlier one if `overwrite` is true.
    progress : Progress, optional
        Is told of each step, as the command's bars are.
    command : str, optional
        What the report says that it was made by.
    **keys
        The command's keys for a table, such as `drop`, `categorical`, `numeric` and `sep`.

    Returns
    -------
    Audit
        With `clean`, `white_box`, `certified`, `recall`, `evasions`, `costs`, `fix`, `notes`,
        `failures()` and `save(folder)`.
    """
    started = time.monotonic()
    arguments = {key: value for key, value in locals().items() if key in AuditOptions.model_fields}
    arguments["seed"] = keys.pop("seed", random_state or 0)
    if not isinstance(missing, Real | None):  # the marks of a file, as the command gives them
        keys["missing"] = arguments.pop("missing")
    if isinstance(y, str):
        keys["target"] = y
        y = None
    if unfit := [key for key in FOR_SPLITTING if key in keys]:
        raise RobustaError(f"{unfit[0]}= is for `select`. An audit tests on all of its rows.")
    options = AuditOptions.read(arguments)
    try:
        reading = TableOptions(**keys)
    except ValidationError as error:
        raise RobustaError(explain(error)) from None

    with replacing(options.out, options.overwrite) if options.out else nullcontext() as folder:
        deadline = Deadline(started + options.time_limit, progress)
        result = Audit.run(
            *read_inputs(model, X, y, threat, options.eps, options, reading),
            deadline,
            balanced=options.metric == "balanced",
            cheapest_seconds=options.time_limit,
            seed=options.seed,
        )

        def origin() -> Origin:
            """A model in memory has no bytes of its own, so its scores on the rows stand for it."""
            table = result.table
            scores = result.model.confidence(table.values, table.y)[:, None]
            inputs = hashes(
                **{"model": model} if is_file(model) else {"scores_of_the_model": scores},
                data=X
                if is_file(X)
                else table.given.frame.iloc[table.positions].assign(_label=table.y),
                training_data=train,
                threat=file_or(threat, result.threat),
            )
            call = f"robusta_cli.audit({result.model.kind}, …, seed={options.seed})"
            return Origin(command or call, inputs)

        request = Request(
            origin,
            title=Path(model).name if is_file(model) else "",
            better=_select_command(command, X, options, result) if command else BETTER,
            seconds=deadline.seconds_left - result.cheapest_seconds,
            restore=options.fail_under if options.restore is None else options.restore,
            bars=options,
            progress=progress,
        )
        result = replace(result, request=request)
        if folder:
            result.write(folder)
    return result


def _select_command(audit_command: str, path: Path, options: AuditOptions, result: Audit) -> str:
    """Return the `select` that trains a model against the same attacker, on the same table."""
    shared = ("threat", "eps", "positive", "fpr", *TableOptions.model_fields)
    keys = [word for word in shlex.split(audit_command)[4:] if word.split("=")[0] in shared]
    if options.threshold is not None and result.detection:  # on another model, only its rate holds
        rate = np.clip(result.detection.false_alarms.value / 100, LEAST_FPR, 1 - LEAST_FPR)
        keys += [f"positive={result.detection.positive}", f"fpr={rate:.2g}"]
    files = [str(options.train), f"test={path}"] if options.train else [str(path)]
    return shlex.join(["robusta", "select", *files, *dict.fromkeys(keys), "out=robust"])
