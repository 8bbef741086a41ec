"""A sweep of six runs: two workers against one worker on one core. Linux only, for taskset.

usage: bench_sweep.py [DATASET ...]
"""

import sys

from measuring import command


def bench(dataset: str) -> None:
    sweep = f"train -m dataset={dataset} seed=range(0,6)"
    one = command(f"{sweep} jobs=1", before=("taskset", "-c", "0"))
    two = command(f"{sweep} jobs=2", before=("taskset", "-c", "0,1"))
    subsets = [
        [(run["features"], run["best"]["loss"]) for run in each.result["runs"]]
        for each in (one, two)
    ]
    ratio = one.seconds / two.seconds
    print(f"{dataset}: one worker {one.seconds:.0f} s, two {two.seconds:.0f} s: {ratio:.2f}x")
    print(f"  identical subsets and losses: {subsets[0] == subsets[1]}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("spambase", "isolet"):
        bench(name)
