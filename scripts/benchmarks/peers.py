"""Robusta+ beside other selectors, each judged on the test rows by the protocol.

usage: peers.py [libraries] [unseen]

The first needs the `peers` extra, and the second Debian's dataset-fashion-mnist.
"""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import judged, problem_of, run_named, timed
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LogisticRegression

from robusta_cli.attacks import build
from robusta_cli.cli.config import composed, experiment_of
from robusta_cli.paper.data import MNIST_CHECKSUMS, parse_mnist
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method, training_arrays
from robusta_cli.threads import computing

PEER_ROWS = 20000  # as many as Robusta+ trains on
SEQUENTIAL_COLUMNS = 30
METHODS = ("mutual_info", "lasso", "lasso_classes", "robusta", "robusta_plus")


def lassonet(x: np.ndarray, y: np.ndarray, k: int) -> list[int]:
    """Follow its default path, and keep the k features that leave it last."""
    from lassonet import LassoNetClassifier

    torch.manual_seed(0)
    model = LassoNetClassifier(random_state=0, torch_seed=0, verbose=0)
    model.path(x, y)
    return np.argsort(-model.feature_importances_.numpy(), kind="stable")[:k].tolist()


def mrmr(x: np.ndarray, y: np.ndarray, k: int) -> list[int]:
    from mrmr import mrmr_classif

    return mrmr_classif(pd.DataFrame(x), pd.Series(y), K=k, show_progress=False, n_jobs=1)


def sequential_seconds(x: np.ndarray, y: np.ndarray, k: int) -> float:
    """Time two rounds over a few columns, and scale up. Later rounds only cost more."""
    selector = SequentialFeatureSelector(LogisticRegression(), n_features_to_select=2)
    seconds = timed(lambda: selector.fit(x[:, :SEQUENTIAL_COLUMNS], y))[0]
    return seconds / (2 * SEQUENTIAL_COLUMNS - 1) * sum(x.shape[1] - i for i in range(k))


def bench(dataset: str) -> None:
    k = composed("tables")["plans"][dataset]["k"]
    problem, experiment = problem_of(dataset, method="robusta_plus", k=str(k))
    x, y = training_arrays(problem, PEER_ROWS)
    methods = {
        "Robusta+": computing()(lambda: run_method(problem, experiment, Context()).features),
        "mRMR": partial(mrmr, x, y, k),
        "LassoNet": partial(lassonet, x, y, k),
    }
    times = {}
    for name, select in methods.items():
        times[name], features = timed(select)
        figures = judged(problem, features, experiment)
        print(
            f"{dataset}, {name}: {len(features)} features, {figures}; "
            f"{times[name]:.0f} s, {times[name] / times['Robusta+']:.1f}x",
            flush=True,
        )
    if dataset == "isolet":
        seconds = sequential_seconds(x, y, k)
        print(f"{dataset}, sequential: over {seconds:.0f} s, {seconds / times['Robusta+']:.0f}x")


def libraries() -> None:
    """LassoNet, mRMR and SequentialFeatureSelector, on the same rows and at the same size."""
    for dataset in ("spambase", "isolet"):
        bench(dataset)


def fashion(folder: Path) -> Problem:
    """It has MNIST's file layout, and is judged by MNIST's protocol."""
    files = (gzip.decompress((folder / f"{name}.gz").read_bytes()) for name in MNIST_CHECKSUMS)
    data, like = parse_mnist(*files), experiment_of({"dataset": "mnist"})
    cpu = torch.device("cpu")
    return Problem.build(
        Rows.of(data.train_x, data.train_y, cpu),
        build.linf(like.eps, len(data.names), data.bounds, cpu),
        names=data.names,
        parts=data.parts,
        protocol=like.protocol,
        test=Rows.of(data.test_x, data.test_y, cpu),
    )


@computing()
def compare(name: str, problem: Problem, k: int) -> None:
    for method in METHODS:
        settings = experiment_of({"method": method, "k": str(k)})
        features = run_method(problem, settings, Context()).features
        figures = judged(problem, features, settings)
        print(f"{name}, {method}: {len(features)} features, {figures}", flush=True)


def unseen() -> None:
    """Our baselines on digits and Fashion-MNIST, which played no part in Robusta+'s design."""
    compare("digits", problem_of("digits")[0], 20)
    compare("Fashion-MNIST", fashion(Path("/usr/share/datasets/fashion-mnist")), 71)


if __name__ == "__main__":
    run_named(libraries, unseen)
