"""The time that `model=certified` takes to train, against `model=adversarial`, on 71 features.

usage: bench_certified.py ["DATASET key=value ..."]
"""

import sys
from functools import partial

import torch
from measuring import cpu_timed, problem_of, row

from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.selection.base import best_first, training_arrays
from robusta_cli.selection.scores import f_score
from robusta_cli.threads import computing

FEATURES = 71
MODELS = ("adversarial", "certified")

if __name__ == "__main__":
    dataset, *keys = (sys.argv[1] if sys.argv[1:] else "mnist").split()
    problem, experiment = problem_of(dataset, **dict(key.split("=") for key in keys))
    subset = best_first(f_score(*training_arrays(problem, 10000)))[:FEATURES].tolist()
    fit = partial(fit_classifier, problem, problem.train, subset, seed=0)
    torch.set_num_threads(1)
    with computing():
        seconds = [cpu_timed(partial(fit, experiment.model.updated(name=m)))[0] for m in MODELS]
    row("Training", *(f"`model={model}`" for model in MODELS), "Ratio")
    row(*["---"] * 4)
    ratio = f"**{seconds[1] / seconds[0]:.1f}×**"
    row(f"{dataset}, {len(subset)} features", *(f"{each:.0f} s" for each in seconds), ratio)
