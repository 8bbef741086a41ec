"""Select features on one of the paper's data sets, or on a table of your own.

usage: robusta train [-m] [key=value ...]

  dataset   spambase (default), isolet, mnist, cifar10, digits; or a FILE, with target= and the
            other keys that `robusta select` reads a table by
  method    robusta (default), robusta_plus, lasso, lasso_classes, stability, concrete,
            mutual_info, random, all; or a plug-in of yours, such as my_package.my_module
  k         the most features for the Robusta methods; the exact number for a baseline
  threat    what to select for: linf (default), deletion, or a YAML file
  eps       its budget, such as 0.1 or 8/255; under deletion, how many features go
  model     the classifier that robusta_plus selects for: standard, adversarial, certified,
            additive, boosting, svm, fdrop, or a plug-in
  dqn       robusta's agent: default (the paper's), steady (ours)
  seed      0 by default
  backbone  for cifar10: cpu (default), short, paper, files
  device    auto (default), cpu, cuda
  format    text (default), json

Any setting in configs/ is a key too, such as dqn.steps=1000 or search.c=0.5.
With -m, lists and ranges make a sweep; jobs= and launcher=joblib|slurm say where it runs.
Results are stored: the same command answers at once, or resumes if it was interrupted.

examples:
  robusta train dataset=mnist
  robusta train dataset=isolet method=robusta_plus k=40
  robusta train dataset=mail.csv target=label method=lasso k=10
  robusta train threat=deletion eps=3
  robusta train -m dataset=isolet,mnist seed=0,1,2
"""

import textwrap
import time
from collections import Counter

from robusta_cli.cli.arguments import Arguments, Common
from robusta_cli.cli.config import experiment_of, known_keys
from robusta_cli.cli.console import aligned, open_workspace, show
from robusta_cli.paper import runs
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State


def run(arguments: Arguments) -> int:
    arguments.files()
    common = arguments.take(Common)
    if arguments.sweep:
        from robusta_cli.cli.sweep import sweep

        return sweep(arguments, common, train, ("run", "features", "seconds", "cached"), _row)
    result = train(open_workspace(common.device), arguments.only(known_keys(arguments.values)))
    show(result, _text(result), common.format)
    return 0


def train(workspace: Workspace, values: dict[str, str]) -> State:
    started = time.monotonic()
    experiment = experiment_of(values)
    trained, entry = runs.train(workspace, experiment)
    result: State = {
        "run": trained.id,
        "dataset": experiment.dataset.name,
        "method": experiment.method.name,
        "features": trained.features,
        "names": entry.value["names"],
        "cached": entry.cached,
        "seconds": round(time.monotonic() - started, 2),
        **{key: entry.value[key] for key in ("c", "best", "trade_off") if key in entry.value},
    }
    if "episodes" in entry.value:
        result["episode_losses"] = [float(loss) for loss in entry.value["episodes"]["loss"]]
    if experiment.backbone:
        result["networks"] = dict(Counter(name.split("_")[0] for name in result["names"]))
    return result


def _row(result: State) -> list[object]:
    return [
        result["run"],
        len(result["features"]),
        result["seconds"],
        "yes" if result["cached"] else "no",
    ]


def _text(result: State) -> str:
    took = "from the store" if result["cached"] else f"in {result['seconds']:.0f} s"
    count = len(result["features"])
    noun = "feature" if count == 1 else "features"
    lines = [
        f"Run {result['run']}: {result['method']} chose {count} {noun} "
        f"of {result['dataset']}, {took}.",
        textwrap.fill(", ".join(result["names"]), 100, initial_indent="  ", subsequent_indent="  "),
    ]
    if "networks" in result:
        shares = (f"{n} from the {role} network" for role, n in result["networks"].items())
        lines.append(", ".join(shares) + ".")
    if "best" in result:
        scale = f", at noise scale c = {result['c']:g}" if result["c"] else ""
        lines.append(f"Robust loss on validation rows: {result['best']['loss']:.3f}{scale}.")
    if "trade_off" in result:
        rows = [
            (len(p["features"]), f"{p['clean']:.1f}", f"{p['attacked']:.1f}", p["source"])
            for p in result["trade_off"]
        ]
        lines += [
            "",
            "On validation rows:",
            aligned([("size", "clean", "attacked", "from"), *rows]),
            "",
        ]
    return "\n".join([*lines, f"Next: robusta evaluate run={result['run']}"])
