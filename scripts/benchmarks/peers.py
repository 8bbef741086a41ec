"""Robusta+ beside LassoNet, mRMR and scikit-learn's SequentialFeatureSelector.

usage: bench_peers.py [DATASET ...]     needs the `peers` extra

Each selects on the same rows at the same size, and is judged on the test rows by the protocol.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import torch
from lassonet import LassoNetClassifier
from measuring import judged, problem_of, timed
from mrmr import mrmr_classif
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LogisticRegression

from robusta_cli.cli.config import composed
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method, training_arrays
from robusta_cli.threads import computing

PEER_ROWS = 20000  # as many as Robusta+ trains on
SEQUENTIAL_COLUMNS = 30


def lassonet(x: np.ndarray, y: np.ndarray, k: int) -> list[int]:
    """Follow its default path, and keep the k features that leave it last."""
    torch.manual_seed(0)
    model = LassoNetClassifier(random_state=0, torch_seed=0, verbose=0)
    model.path(x, y)
    return np.argsort(-model.feature_importances_.numpy(), kind="stable")[:k].tolist()


def mrmr(x: np.ndarray, y: np.ndarray, k: int) -> list[int]:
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


if __name__ == "__main__":
    for each in sys.argv[1:] or ("spambase", "isolet"):
        bench(each)
