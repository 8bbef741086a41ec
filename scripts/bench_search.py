"""Robusta's search: cold and cached `train`, the fast step against `retrain`, and its fidelity.

usage: bench_search.py [DATASET ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from measuring import command, problem_of, timed
from scipy.stats import spearmanr

from robusta_cli.classifiers.mlp import fit_standard
from robusta_cli.classifiers.tensors import generator
from robusta_cli.paper.compute import context_of
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import NO_CHECKPOINT
from robusta_cli.selection.robusta.search import Search
from robusta_cli.store.store import Store

SAMPLED_STEPS = 12


def sampled_subsets(steps: dict[str, np.ndarray]) -> list[tuple[tuple[int, ...], float]]:
    """Return the subset tried at some of a real search's steps, with its fast loss."""
    found = []
    for i in np.random.default_rng(0).choice(len(steps["loss"]), SAMPLED_STEPS, replace=False):
        before = (steps["episode"][:i] == steps["episode"][i]) & ~steps["eliminated"][:i]
        path = (*steps["feature"][:i][before].tolist(), int(steps["feature"][i]))
        found.append((path, steps["loss"][i]))
    return found


def bench(dataset: str, store: str) -> None:
    cold, cached = (command(f"train dataset={dataset}", store) for _ in range(2))
    print(f"{dataset}: cold train {cold.seconds:.0f} s, {cold.megabytes:.0f} MB")
    print(f"  cached train {cached.seconds:.2f} s")
    problem, experiment = problem_of(dataset, **{"search.c": str(cold.result["c"])})
    context = context_of(Workspace(Store(Path(store))), experiment, NO_CHECKPOINT)
    seconds, selection = timed(Search(problem, experiment, context).run)
    step = seconds / experiment.dqn.steps
    slow = experiment.updated(search=experiment.search.updated(evaluator="retrain"))
    reference = Search(problem, slow, context).environment(cold.result["c"])
    reference.errors_of((0, 1))  # warm up
    subsets = sampled_subsets(selection.details["steps"])
    distinct = dict(subsets)  # the memo must not make the reference look quick
    seconds, losses = timed(lambda: [reference.loss(reference.errors_of(p)) for p in distinct])
    retrain, fast = seconds / len(distinct), np.array(list(distinct.values()))
    print(f"  step {1000 * step:.2f} ms, retrain {1000 * retrain:.0f} ms: {retrain / step:.0f}x")
    print(
        f"  over {len(fast)} subsets, fast against retrained loss: rank correlation "
        f"{spearmanr(fast, losses)[0]:.2f}, mean difference {np.mean(fast - losses):+.3f}"
    )
    rows, hidden = problem.part("fit"), problem.protocol.hidden
    x = rows.columns[:, selection.features]
    seconds = timed(lambda: fit_standard(problem, x, rows.labels, generator(0)))[0]
    flops = 2 * hidden * (2 * x.shape[1] + 3 * problem.n_classes) * len(x) * problem.protocol.epochs
    square = torch.rand(1024, 1024)
    peak = 2 * 1024**3 / min(timed(lambda: square @ square)[0] for _ in range(10))
    print(f"  a training step runs at {flops / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("spambase", "isolet", "mnist"):
        with tempfile.TemporaryDirectory() as folder:
            bench(name, folder)
