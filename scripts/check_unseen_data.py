"""Robusta+ and the baselines on Fashion-MNIST and digits, which played no part in its design.

usage: check_unseen_data.py [FOLDER]     by default, that of Debian's dataset-fashion-mnist
"""

import gzip
import sys
from pathlib import Path

import torch
from measuring import judged, problem_of

from robusta_cli.cli.config import experiment_of
from robusta_cli.paper.data.sets import mnist
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method
from robusta_cli.threads import computing
from robusta_cli.threats.region import build

METHODS = ("mutual_info", "lasso", "lasso_classes", "robusta", "robusta_plus")


def fashion(folder: Path) -> Problem:
    """It has MNIST's file layout, and is judged by MNIST's protocol."""
    files = (gzip.decompress((folder / f"{name}.gz").read_bytes()) for name in mnist.CHECKSUMS)
    data, like = mnist.parse(*files), experiment_of({"dataset": "mnist"})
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


if __name__ == "__main__":
    compare("digits", problem_of("digits")[0], 20)
    compare(
        "Fashion-MNIST",
        fashion(Path(sys.argv[1] if sys.argv[1:] else "/usr/share/datasets/fashion-mnist")),
        71,
    )
