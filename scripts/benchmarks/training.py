"""Training loops against stated baselines, in CPU seconds on one thread.

usage: training.py [search] [certified] [fdrop]
"""

import time
from functools import partial

import cvxpy as cp
import numpy as np
import torch
from measuring import cpu_timed, problem_of, row, run_named
from scipy.stats import spearmanr

from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.paper.data import load_dataset
from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import training_arrays
from robusta_cli.selection.rankings import best_first
from robusta_cli.selection.robusta.search import Search
from robusta_cli.selection.scores import QUEUES, f_score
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


def steps_of(dataset: str) -> None:
    problem, experiment = problem_of(dataset)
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


def search() -> None:
    """A step of Robusta's search against retraining, and training against a matrix product."""
    fidelity = ("Rank correlation of their losses", "Mean difference")
    rates = ("Training, of the matrix-multiply rate", "With all features")
    row("", "A step", "A `retrain` step", "Ratio", *fidelity, *rates)
    row(*["---"] * 8)
    for dataset in ("spambase", "isolet", "mnist"):
        steps_of(dataset)


def certified() -> None:
    """Training model=certified against model=adversarial, on 71 pixels of MNIST."""
    problem, experiment = problem_of("mnist")
    subset = best_first(f_score(*training_arrays(problem, 10000)))[:71].tolist()
    fit = partial(fit_classifier, problem, problem.train, subset, seed=0)
    ours, theirs = (
        cpu_timed(partial(fit, experiment.model.updated(name=name)))[0]
        for name in ("certified", "adversarial")
    )
    print(f"{ours:.0f} s against {theirs:.0f} s: {ours / theirs:.1f}×")


def time_qp(X: np.ndarray, signs: np.ndarray, n_deleted: int, C: float) -> tuple[float, float]:
    """The seconds that Clarabel takes, leaving out cvxpy's compilation, and the optimum."""
    weights, bias = cp.Variable((1, X.shape[1])), cp.Variable()
    z, v = cp.Variable((len(X), 1), nonneg=True), cp.Variable(X.shape, nonneg=True)
    signed = signs[:, None] * X
    margins = signed @ weights[0] + signs * bias - n_deleted * z[:, 0] - cp.sum(v, axis=1)
    objective = cp.sum_squares(weights) / 2 + C * cp.sum(cp.pos(1 - margins))
    problem = cp.Problem(cp.Minimize(objective), [z + v >= cp.multiply(signed, weights)])
    options = {"max_threads": 1}
    data, chain, inverse = problem.get_problem_data(cp.CLARABEL, solver_opts=options)
    start = time.process_time()
    solution = chain.solve_via_data(problem, data, solver_opts=options)
    seconds = time.process_time() - start
    problem.unpack_results(solution, chain, inverse)
    return seconds, problem.value


def objective(model: FDropClassifier, X: np.ndarray, signs: np.ndarray) -> float:
    largest = -np.sort(-signs[:, None] * X * model.coef_)[:, : model.n_deleted]
    margins = signs * model.decision_function(X) - np.maximum(largest, 0).sum(axis=1)
    return np.sum(model.coef_**2) / 2 + model.C * np.maximum(1 - margins, 0).sum()


def fdrop() -> None:
    """FDROP on MNIST 4 against 7: beside the paper's QP, then on more and more rows."""
    mnist, model = load_dataset("mnist"), FDropClassifier(10, 1.0)
    pair = np.isin(mnist.train_y, [4, 7])
    X, signs = mnist.train_x[pair].astype(float), np.where(mnist.train_y[pair] == 7, 1, -1)
    head = X[:200], signs[:200]
    theirs, optimum = time_qp(*head, model.n_deleted, model.C)
    ratio = theirs / cpu_timed(lambda: model.fit(*head))[0]
    print(
        f"{ratio:.0f}× as fast as the QP, and {objective(model, *head) / optimum - 1:.1e} above it"
    )
    for rows in (len(X) // share for share in (16, 8, 4, 2, 1)):
        print(f"{rows:,} rows: {cpu_timed(partial(model.fit, X[:rows], signs[:rows]))[0]:.1f} s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with computing():
        run_named(search, certified, fdrop)
