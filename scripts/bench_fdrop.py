"""Time FDROP on MNIST 4 against 7: beside the paper's QP, then on more and more rows.

Times are CPU seconds on one thread. The QP needs cvxpy, from the `test` extra.
"""

import argparse
import time

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
from robusta_cli.paper.data.catalog import load_dataset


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


def time_fit(model: FDropClassifier, X: np.ndarray, signs: np.ndarray) -> float:
    start = time.process_time()
    model.fit(X, signs)
    return time.process_time() - start


def objective(model: FDropClassifier, X: np.ndarray, signs: np.ndarray) -> float:
    largest = -np.sort(-signs[:, None] * X * model.coef_)[:, : model.n_deleted]
    margins = signs * model.decision_function(X) - np.maximum(largest, 0).sum(axis=1)
    return np.sum(model.coef_**2) / 2 + model.C * np.maximum(1 - margins, 0).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n-deleted", type=int, default=10)
    parser.add_argument("-C", type=float, default=1.0)
    parser.add_argument("--qp-rows", type=int, default=200, help="0 skips the QP")
    args = parser.parse_args()

    mnist = load_dataset("mnist")
    pair = np.isin(mnist.train_y, [4, 7])
    X, signs = mnist.train_x[pair].astype(float), np.where(mnist.train_y[pair] == 7, 1, -1)
    model = FDropClassifier(args.n_deleted, args.C)

    if args.qp_rows:
        head = X[: args.qp_rows], signs[: args.qp_rows]
        qp_seconds, optimum = time_qp(*head, args.n_deleted, args.C)
        seconds = time_fit(model, *head)
        print(f"{args.qp_rows} rows: QP {qp_seconds:.1f} s, FDROP {seconds:.2f} s", end=", ")
        print(f"ratio {qp_seconds / seconds:.0f}")
        print(f"Objective above the QP's: {objective(model, *head) / optimum - 1:.1e} (relative)\n")

    print("  rows  seconds  ms per row  steps  duality gap")
    for n_rows in (len(X) // share for share in (16, 8, 4, 2, 1)):
        seconds = time_fit(model, X[:n_rows], signs[:n_rows])
        print(
            f"{n_rows:6} {seconds:8.2f} {1000 * seconds / n_rows:11.2f} {model.n_iter_:6} "
            f"{model.dual_gap_:12.1e}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
