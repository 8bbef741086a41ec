"""A step of Robusta's search against `retrain`, and a training step against a matrix product.

usage: bench_search.py ["DATASET key=value ..." ...]

All three are timed in CPU seconds on one thread, so that they compare on a busy machine too.
"""

import sys

import numpy as np
import torch
from measuring import cpu_timed, problem_of, row
from scipy.stats import spearmanr

from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.robusta.search import Search
from robusta_cli.selection.scores import QUEUES
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threads import computing

SAMPLED_STEPS = 12


def sampled_subsets(steps: dict[str, np.ndarray]) -> list[tuple[tuple[int, ...], float]]:
    """Return the subset tried at some of a real search's steps, with its fast loss."""
    found = []
    for i in np.random.default_rng(0).choice(len(steps["loss"]), SAMPLED_STEPS, replace=False):
        before = (steps["episode"][:i] == steps["episode"][i]) & ~steps["eliminated"][:i]
        path = (*steps["feature"][:i][before].tolist(), int(steps["feature"][i]))
        found.append((path, steps["loss"][i]))
    return found


def share_of_peak(problem: Problem, subset: list[int]) -> float:
    """The protocol's training, in multiply-adds a second, over a large product's."""
    rows, protocol = problem.part("fit"), problem.protocol
    seconds = cpu_timed(lambda: fit_classifier(problem, rows, subset, ModelSettings(), 0))[0]
    # The first layer needs no gradient at its inputs.
    per_row = protocol.hidden * (2 * len(subset) + 3 * problem.n_classes)
    square = torch.rand(1024, 1024)
    peak = 1024**3 / min(cpu_timed(lambda: square @ square)[0] for _ in range(10))
    return per_row * len(rows) * protocol.epochs / seconds / peak


def bench(dataset: str, *keys: str) -> None:
    problem, experiment = problem_of(dataset, **dict(key.split("=") for key in keys))
    search = Search(problem, experiment, Context())
    c, _ = search.noise_scale()
    search.settings = experiment.updated(search=experiment.search.updated(c=c))
    seconds, selection = cpu_timed(search.run)
    steps = selection.details["steps"]
    step = seconds / len(steps["loss"])
    slow = search.settings.updated(search=search.settings.search.updated(evaluator="retrain"))
    scores = Context(remember=lambda *_: dict(zip(QUEUES, search.scores, strict=True)))
    reference = Search(problem, slow, scores).environment(c)
    reference.errors_of((0, 1))  # warm up
    distinct = dict(sampled_subsets(steps))  # the memo must not make the reference look quick
    seconds, losses = cpu_timed(lambda: [reference.loss(reference.errors_of(p)) for p in distinct])
    retrain, fast = seconds / len(distinct), np.array(list(distinct.values()))
    subsets = (selection.features, list(range(len(problem.names))))
    row(
        dataset,
        f"{1000 * step:.2f} ms",
        f"{1000 * retrain:.0f} ms",
        f"**{retrain / step:.0f}×**",
        f"{spearmanr(fast, losses)[0]:.2f}",
        f"{np.mean(fast - losses):+.2f}",
        *(f"{share_of_peak(problem, subset):.0%} at {len(subset)}" for subset in subsets),
    )


if __name__ == "__main__":
    fidelity = ("Rank correlation of their losses", "Mean difference")
    rates = ("Training, of the matrix-multiply rate", "With all features")
    row("", "A step", "A `retrain` step", "Ratio", *fidelity, *rates)
    row(*["---"] * 8)
    torch.set_num_threads(1)
    with computing():
        for line in sys.argv[1:] or ("spambase", "isolet", "mnist"):
            bench(*line.split())
