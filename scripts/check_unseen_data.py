"""Robusta+ and the baselines on Fashion-MNIST and digits, which played no part in its design.

usage: check_unseen_data.py [FOLDER]     by default, that of Debian's dataset-fashion-mnist
"""

import gzip
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from measuring import problem_of

from robusta_cli.classifiers.trainers import fit_classifiers
from robusta_cli.cli.config import experiment_of
from robusta_cli.evaluation.accuracy import measure
from robusta_cli.paper.data.sets import mnist
from robusta_cli.problem import PARTS, Problem, Rows
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method
from robusta_cli.tables.splits import search_parts
from robusta_cli.threats import build

METHODS = ("mutual_info", "lasso", "lasso_classes", "robusta", "robusta_plus")


def fashion(folder: Path) -> Problem:
    """It has MNIST's file layout, and is judged by MNIST's protocol."""
    files = (gzip.decompress((folder / f"{name}.gz").read_bytes()) for name in mnist.CHECKSUMS)
    data, like = mnist.parse(*files), experiment_of({"dataset": "mnist"})
    train = Rows(torch.from_numpy(data.train_x), torch.from_numpy(data.train_y))
    test = Rows(torch.from_numpy(data.test_x), torch.from_numpy(data.test_y))
    parts = dict(zip(PARTS, search_parts(data.train_y), strict=True))
    threat = build.linf(like.eps, len(data.names), data.bounds, torch.device("cpu"))
    return Problem(
        data.names, np.arange(len(data.names)), train, parts, threat, like.protocol, test
    )


def compare(name: str, problem: Problem, k: int) -> None:
    for method in METHODS:
        settings = experiment_of({"method": method, "k": str(k)})
        features = sorted(run_method(problem, settings, Context()).features)
        networks = fit_classifiers(problem, features, settings.model)
        found = measure(problem, features, networks, problem.test, settings.attack)
        figures = (f"{fmean(found[kind]):.1f}" for kind in ("clean", "transfer", "white_box"))
        print(f"{name}, {method}: {len(features)} features, {' / '.join(figures)}", flush=True)


if __name__ == "__main__":
    compare("digits", problem_of("digits")[0], 20)
    compare(
        "Fashion-MNIST",
        fashion(Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")),
        71,
    )
