"""Which selection `evaluate` judges, and under what settings."""

from collections.abc import Sequence
from typing import Any

from robusta_cli.cli.arguments import did_you_mean
from robusta_cli.cli.config import check_attack, experiment_of
from robusta_cli.errors import RobustaError
from robusta_cli.paper import runs, stages
from robusta_cli.paper.runs import Run
from robusta_cli.paper.workspace import Workspace
from robusta_cli.settings.experiment import Experiment
from robusta_cli.tables.read.options import TableOptions

JUDGING = ("threat", "eps", "attack", "model", "protocol")  # these never pick or repeat a selection


def _setting(experiment: Experiment, key: str) -> Any:
    if key == "dataset":
        return experiment.dataset.file or experiment.dataset.name
    if key in TableOptions.model_fields:
        return dict(experiment.dataset.reading).get(key)
    value: Any = experiment
    for part in key.split("."):
        value = getattr(value, part, None)
    return getattr(value, "name", value)


def _unedited(workspace: Workspace, run: Run, *names: str) -> bool:
    now = runs.sources_of(workspace, run.experiment)
    return all(now.get(name) == run.sources.get(name) for name in names)


def _numbers(workspace: Workspace, experiment: Experiment, features: Sequence[str]) -> list[int]:
    """Digits are always a feature's number, and anything else is its name."""
    names: Sequence[str] = ()
    if not all(feature.isdecimal() for feature in features):
        everything = experiment.updated(method=experiment_of({"method": "all"}).method, k=None)
        names = workspace.get(stages.selection(workspace, everything)).value["names"]
    for name in features:
        if not (name.isdecimal() or name in names):
            hint = did_you_mean(name, names, "Give names, or numbers from 0.")
            raise RobustaError(f"features: {experiment.dataset.name} has no {name!r}. {hint}")
    return [int(name) if name.isdecimal() else names.index(name) for name in features]


def _selection_values(values: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in values.items() if key.split(".")[0] not in JUDGING}


def choose_run(
    workspace: Workspace,
    values: dict[str, str],
    run_id: str | None,
    features: Sequence[str] | None,
    budgets: list[dict[str, str]],
) -> Run:
    given = _selection_values(values)
    wanted = experiment_of(given)
    keys = [key for key in given if key != "experiment"]
    keys += ["dqn.steps", "plus.steps"] if "experiment" in given else []
    matching = [
        run
        for run in runs.latest_first(workspace)
        if all(_setting(run.experiment, key) == _setting(wanted, key) for key in keys)
        # In an edited table the numbers may mean other columns.
        and _unedited(workspace, run, "data", *([] if run_id else ["method"]))
    ]
    if features is not None:
        if run_id or "method" in given:
            raise RobustaError("features= is a selection by itself. Leave out run= and method=.")
        # Numbers alone don't say which data set they index: take the one trained on last.
        latest = matching[0].experiment if matching and "dataset" not in given else wanted
        return Run("", latest, _numbers(workspace, latest, features))
    if run_id:
        named = [run for run in matching if run.id.startswith(run_id)]
        if len(named) != 1:
            raise RobustaError(
                f"run={run_id} names {len(named)} stored runs that match the other keys. "
                "`robusta cache list stage=selection` shows their ids."
            )
        return named[0]
    if matching:
        return matching[0]
    for eps in budgets:  # name a bad value before a selection is made for nothing
        judging(Run("", wanted, []), values | eps)
    workspace.progress.note("No stored run matches, so selecting first.")
    return runs.train(workspace, wanted)[0]


def judging(run: Run, values: dict[str, str]) -> Experiment:
    """Return the run's settings, with the attacker's and the classifier's as given."""
    base = run.experiment
    given = {key: value for key, value in values.items() if key.split(".")[0] in JUDGING}
    inherited = {
        "dataset": _setting(base, "dataset"),
        "threat": base.threat.file or base.threat.name,
    }
    asked = experiment_of(inherited | given)
    same_threat = (asked.threat.name, asked.threat.file) == (base.threat.name, base.threat.file)

    def merged(section: str) -> Any:
        fields = [key.partition(".")[2] or "name" for key in given if key.split(".")[0] == section]
        return getattr(base, section).updated(
            **{f: getattr(getattr(asked, section), f) for f in fields}
        )

    model = merged("model")
    if model.name != base.model.name:  # another model has defaults of its own
        model = asked.model.updated(eps=model.eps)
    # A defence is prepared before the attacker picks a budget.
    if same_threat and model.eps is None:
        model = model.updated(eps=base.eps)
    elif not same_threat and "model.eps" not in given:
        model = model.updated(eps=None)
    experiment = base.updated(
        threat=merged("threat") if same_threat else asked.threat,
        eps=base.eps if same_threat and "eps" not in given else asked.eps,
        attack=asked.attack,
        protocol=merged("protocol"),
        model=model,
    )
    check_attack(experiment)
    return experiment
