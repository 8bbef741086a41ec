"""Train classifiers on a selection, and attack them on the test rows.

usage: robusta evaluate [-m] [key=value ...]

Which selection: the latest `train` that matches these keys, or a new one if none does.
  dataset, method, k, seed ...   as in `robusta train`
  run       the id that `train` printed
  features  your own subset, as names or as numbers from 0

The attacker. These default to the selection's, and never repeat the selection.
  threat    linf, deletion, or a YAML file
  eps       the budget, such as 0.2 or 8/255; a list gives a curve, drawn to out=FILE
  attack    pgd (default), fgsm, strong; under deletion worst (default), random

  model     standard (default), adversarial, certified, additive, boosting, svm, fdrop, a plug-in
  model.eps the budget that a defence prepares for; the selection's by default
  reference true to add a row for all features
  precomputed  false to leave out the paper's measure, which attacks a twin with all features
  device    auto (default), cpu, cuda
  format    text (default), json

-m and Hydra's flags work as in `robusta train`.

examples:
  robusta evaluate attack=pgd eps=0.2
  robusta evaluate dataset=isolet model=adversarial attack=strong
  robusta evaluate dataset=mnist eps=0,0.05,0.1,0.2 out=curve.png
  robusta evaluate dataset=spambase features=word_freq_your,26 threat=deletion eps=1 model=fdrop
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.cli.app import Verb, run_app
from robusta_cli.cli.arguments import did_you_mean
from robusta_cli.cli.config import (
    READING,
    Options,
    check_attack,
    compose_tree,
    experiment_of,
    groups,
    override,
    read_experiment,
)
from robusta_cli.cli.console import aligned
from robusta_cli.errors import RobustaError
from robusta_cli.paper import runs, stages
from robusta_cli.paper.records import KINDS, Judgement
from robusta_cli.paper.runs import Run
from robusta_cli.paper.workspace import Workspace
from robusta_cli.presentation.table import budget, plus_minus, spread
from robusta_cli.progress import State
from robusta_cli.settings.base import split_list
from robusta_cli.settings.experiment import Experiment

HEADINGS = ("clean", "precomputed", "transfer", "white-box", "certified")
JUDGING = ("threat", "eps", "attack", "model", "protocol")  # these never pick or repeat a selection
Overrides = dict[str, str]  # by key, in Hydra's grammar


def run(words: list[str]) -> int:
    return run_app(Verb("evaluate", list(Options.model_fields), evaluate, _text, _means), words)


def evaluate(workspace: Workspace, config: State, options: Options, folder: Path) -> State:
    job = HydraConfig.get()
    given = {line.lstrip("+~").partition("=")[0]: line for line in job.overrides.task}
    given = {key: line for key, line in given.items() if key not in Options.model_fields}
    trials = [given]
    if "eps" in given and config["eps"] is not None:
        trials = [given | {"eps": override("eps", str(eps))} for eps in split_list(config["eps"])]
    if not trials:
        raise RobustaError("eps=[] has no budget in it.")
    chosen = choose_run(workspace, options, trials)
    experiments = [judging(chosen, trial, str(job.job.config_name)) for trial in trials]
    largest_eps = max(experiment.eps or 0 for experiment in experiments)
    if experiments[1:] and experiments[0].model.eps is None:  # one model for the whole curve
        model = experiments[0].model.updated(eps=largest_eps)
        experiments = [experiment.updated(model=model) for experiment in experiments]
    last = experiments[-1]
    if chosen.id:
        runs.save(workspace.store, runs.with_details(workspace.store, chosen), folder)
        workspace.progress.note(
            f"Judging run {chosen.id}: {last.method.name} on {last.dataset.name}."
        )
    is_defended = trainer_of(last.model.name).reads_threat
    model_eps = last.defended().eps
    if is_defended and (model_eps or 0) < largest_eps:
        workspace.progress.note(
            f"model={last.model.name} is trained for eps {budget(model_eps or 0)}, and meets "
            f"{budget(largest_eps)}. To train it for that, add model.eps={budget(largest_eps)}."
        )
    curve = [_point(workspace, trial, chosen.features, options) for trial in experiments]
    result = {
        "run": chosen.id or None,
        "dataset": last.dataset.name,
        "method": last.method.name if chosen.id else "given",
        "features": chosen.features,
        "threat": last.threat.file or last.threat.name,
        "attack": last.attack.name,
        "model": last.model.name,
        "judged_on": last.protocol.judged_on,
        "model_eps": model_eps if is_defended else None,
        **curve[-1],
    }
    if curve[1:]:
        from robusta_cli.presentation.plotting import save_budget_curve

        picture = options.out or folder / "curve.png"
        save_budget_curve(curve, f"{result['method']} on {result['dataset']}", picture.expanduser())
        result |= {"curve": curve, "picture": str(picture)}
    return result


def _judge(
    workspace: Workspace, experiment: Experiment, features: list[int], precomputed: bool
) -> Judgement:
    judgement = Judgement.read(
        workspace.get(stages.build("evaluation", workspace, experiment, features)).value
    )
    if precomputed:
        value = workspace.get(stages.build("precomputed", workspace, experiment, features)).value
        judgement.scores["precomputed"] = Judgement.read(value).scores["precomputed"]
    return judgement


def _figures(judgement: Judgement) -> State:
    scores = judgement.scores
    figures = {kind: spread(scores[kind].trainings) if kind in scores else None for kind in KINDS}
    return figures | {"intervals": {kind: score.interval for kind, score in scores.items()}}


def _point(
    workspace: Workspace, experiment: Experiment, features: list[int], options: Options
) -> State:
    judgement = _judge(workspace, experiment, features, options.precomputed)
    for warning in judgement.warnings:
        workspace.progress.note(f"Warning: {warning}")
    facts = ("majority", "rows", "attacked_rows", "exact", "warnings")
    point = {
        "eps": experiment.eps,
        **_figures(judgement),
        **{f: getattr(judgement, f) for f in facts},
    }
    if options.reference:
        # Bounds on all features take longer than the rest, and only a model made for them gains.
        certify = experiment.protocol.certify and trainer_of(experiment.model.name).provable
        quick = experiment.updated(protocol=experiment.protocol.updated(certify=certify))
        everything = _judge(workspace, quick, [], options.precomputed)
        point["all_features"] = {"count": everything.size, **_figures(everything)}
    return point


def _cells(figures: State) -> list[str]:
    return [plus_minus(figures[kind]) for kind in KINDS]


def _means(result: State) -> dict[str, float]:
    means = {kind: result[kind]["mean"] for kind in KINDS if result[kind]}
    return {"size": len(result["features"]), **means}


def _text(result: State) -> str:
    rows: list[list[object]] = [["", "features", "eps", *HEADINGS]]
    curve = result.get("curve", [result])
    size = len(result["features"])
    for point in curve:
        rows.append([result["method"], size, budget(point["eps"]), *_cells(point)])
    for point in curve:
        if full := point.get("all_features"):
            rows.append(["all features", full["count"], budget(point["eps"]), *_cells(full)])
    rows.append(["majority class", 0, "", *[f"{result['majority']:.1f}"] * len(HEADINGS)])
    prepared = "" if result["model_eps"] is None else f" (for eps {budget(result['model_eps'])})"
    lines = [
        f"{result['dataset']}: accuracy in % on {result['rows']:,} {result['judged_on']} rows; "
        f"model={result['model']}{prepared}, threat={result['threat']}, attack={result['attack']}",
        "",
        aligned(rows),
        "",
    ]
    if result["attacked_rows"] < result["rows"]:
        lines.append(
            f"The attack ran on a seeded sample of {result['attacked_rows']:,} of the rows."
        )
    if result["exact"]:
        lines.append("The white-box figure is exact: every row that stood is proved safe.")
    else:
        lines.append("The white-box figure is an upper bound: a better attack may lower it.")
    if result["precomputed"]:
        lines.append(
            "Precomputed is the paper's measure, and the weakest: it attacks another model."
        )
    if "picture" in result:
        lines.append(f"The curve is drawn in {result['picture']}")
    return "\n".join(lines)


def _setting(experiment: Experiment, key: str) -> Any:
    if key == "dataset":
        return experiment.dataset.file or experiment.dataset.name
    if key in READING:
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
        names = workspace.get(stages.build("selection", workspace, everything)).value["names"]
    for name in features:
        if not (name.isdecimal() or name in names):
            hint = did_you_mean(name, names, "Give names, or numbers from 0.")
            raise RobustaError(f"features: {experiment.dataset.name} has no {name!r}. {hint}")
    return [int(name) if name.isdecimal() else names.index(name) for name in features]


def choose_run(workspace: Workspace, options: Options, trials: list[Overrides]) -> Run:
    """Return the run that `run=` or `features=` names, or else the latest match, or a new one."""
    job = HydraConfig.get()
    config_name = str(job.job.config_name)
    run_id = options.run
    features = options.features
    given = {key: line for key, line in trials[0].items() if key.split(".")[0] not in JUDGING}
    wanted = read_experiment(compose_tree(config_name, *given.values()))
    keys = [key for key in given if key != "experiment"]
    keys += ["dqn.steps", "plus.steps"] if "experiment" in given else []
    # A user's own file may set anything, so only the run of just those settings will do.
    is_ours = job.runtime.choices["experiment"] in (None, *groups()["experiment"])
    is_exact = not (is_ours and config_name == "config") and not run_id
    matching = [
        run
        for run in runs.latest_first(workspace.store)
        if not is_exact
        and all(_setting(run.experiment, key) == _setting(wanted, key) for key in keys)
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
    for trial in trials:  # name a bad value before a selection is made for nothing
        judging(Run("", wanted, []), trial, config_name)
    if not workspace.store.has(stages.build("selection", workspace, wanted)):
        workspace.progress.note("No stored run matches, so selecting first.")
    return runs.train(workspace, wanted)[0]


def judging(run: Run, given: Overrides, config_name: str = "config") -> Experiment:
    """Return the run's settings, with the attacker's and the classifier's as given."""
    base = run.experiment
    inherited = {
        "dataset": override("dataset", _setting(base, "dataset")),
        "threat": override("threat", base.threat.file or base.threat.name),
    }
    asked = read_experiment(compose_tree(config_name, *(inherited | given).values()))
    same_threat = (asked.threat.name, asked.threat.file) == (base.threat.name, base.threat.file)

    def merged(section: str) -> Any:
        fields = [key.split(".")[1] for key in given if key.startswith(f"{section}.")]
        changes = {field: getattr(getattr(asked, section), field) for field in fields}
        return getattr(base, section).updated(**changes)

    if given.get("model") in (None, f"model={base.model.name}"):
        model = merged("model")
    else:  # another model has settings of its own
        model = asked.model
        if model.eps is None and "model.eps" not in given:
            model = model.updated(eps=base.model.eps)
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
