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

Any setting in configs/ is a key too, such as dqn.steps=1000 or search.queues=[mi,tree,f].
Hydra's flags and keys work: --cfg job, --info, --config-dir DIR, hydra.run.dir=DIR.
With -m, lists and ranges make a sweep; jobs= and launcher=joblib|slurm say where it runs.
Results are stored: the same command answers at once, or resumes if it was interrupted.
Each run leaves a folder under outputs/, and a sweep one under multirun/, with its table.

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
from pathlib import Path

from robusta_cli.cli.app import Verb, run_app
from robusta_cli.cli.config import Options, read_experiment
from robusta_cli.cli.console import aligned
from robusta_cli.paper import runs
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State


def run(words: list[str]) -> int:
    return run_app(Verb("train", ["device"], train, _text, _figures), words)


def train(workspace: Workspace, config: State, options: Options, folder: Path) -> State:
    started = time.monotonic()
    experiment = read_experiment(config)
    trained, cached = runs.train(workspace, experiment)
    details = trained.details
    result: State = {
        "run": trained.id,
        "dataset": experiment.dataset.name,
        "method": experiment.method.name,
        "features": trained.features,
        "names": trained.names,
        "cached": cached,
        "seconds": round(time.monotonic() - started, 2),
        **{key: details[key] for key in ("c", "best", "trade_off") if key in details},
    }
    if "episodes" in details:
        result["episode_losses"] = details["episodes"]["loss"].tolist()
    if experiment.backbone:
        result["networks"] = dict(Counter(name.split("_")[0] for name in trained.names))
    runs.save(workspace.store, trained, folder)
    return result


def _figures(result: State) -> dict[str, float]:
    figures: dict[str, float] = {"size": len(result["features"])}
    if "best" in result:
        figures["loss_percent"] = 100 * result["best"]["loss"]
    return figures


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
    lines.append(f"Its folder is {result['folder']}")
    return "\n".join([*lines, f"Next: robusta evaluate run={result['run']}"])
