"""The default `select` on two tables of Andriushchenko and Hein's provably robust trees.

usage: python scripts/bench_trees.py --wisconsin breast-cancer-wisconsin.data --diabetes FILE.csv

The files are UCI's Breast Cancer Wisconsin (Original) and the Pima Indians Diabetes table, with the
class last. A table may be given in several parts, in order. It writes results/benchmarks/trees.md.
"""

import argparse
import io
import json
from contextlib import chdir, redirect_stdout
from pathlib import Path
from statistics import fmean

import pandas as pd
from measuring import CHECKOUT, new_folder

from robusta_cli.cli.main import main

SEEDS = (0, 1, 2)
EPS = {"wisconsin": 0.3, "diabetes": 0.05}
PUBLISHED = {
    "wisconsin": {"Their robust trees": (99.3, 93.4), "Plain boosting": (99.3, 19.0)},
    "diabetes": {
        "Their robust trees": (72.7, 64.3),
        "Chen et al.'s robust stumps": (76.6, 69.5),
        "Plain boosting": (77.3, 44.8),
    },
}
INTRODUCTION = """\
# Provably robust trees

The default `robusta select` beside the figures of Andriushchenko and Hein (NeurIPS 2019, arXiv
1906.03526, Table 2), on their splits: the first 80% of the rows train, and columns are min-max
scaled on those. Every column may move by ε, and every class attacks. Figures are percentages of the
test rows, with Wilson's 95% intervals. The seeds share the test rows, so their mean is hardly surer
than one of them. `scripts/bench_trees.py` writes this page.

The tables are UCI's Breast Cancer Wisconsin (Original), by Wolberg, without its incomplete rows and
with its sample number as a column, and Smith et al.'s Pima Indians Diabetes.
"""


def split(paths: list[Path]) -> tuple[pd.DataFrame, pd.DataFrame]:
    whole = pd.concat([pd.read_csv(path, header=None, dtype=str) for path in paths])
    x = whole.iloc[:, :-1].apply(pd.to_numeric, errors="coerce")
    complete = x.notna().all(axis=1).to_numpy()  # a header goes too
    x, size = x[complete], int(0.8 * complete.sum())
    x = (x - x[:size].min()) / (x[:size].max() - x[:size].min())
    table = x.add_prefix("x").assign(label=whole.iloc[complete, -1].to_numpy())
    return table[:size], table[size:]


def selected(seed: int) -> dict:
    """The published figures are plain accuracies, whatever the shares of the classes."""
    line = "select train.csv target=label test=test.csv threat=threat.yaml metric=accuracy"
    with redirect_stdout(io.StringIO()) as printed:
        if code := main(f"{line} evidence=false seed={seed} out={seed} format=json".split()):
            raise SystemExit(code)
    return json.loads(printed.getvalue())


def section(name: str, paths: list[Path]) -> str:
    folder, (train, test) = new_folder(), split(paths)
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    rule = {"budget": EPS[name], "min": "-inf", "integer": False}
    (folder / "threat.yaml").write_text(json.dumps({"others": rule}))
    with chdir(folder):
        runs = [selected(seed) for seed in SEEDS]

    def figure(found: dict) -> str:
        return "{:.1f} ({:.1f} to {:.1f})".format(found["mean"], *found["interval"])

    kinds = ("clean", "certified")
    rows = [
        [f"`select`, seed {seed}: {run['model']} with k = {run['size']}"]
        + [figure(run[kind]) for kind in kinds]
        for seed, run in zip(SEEDS, runs, strict=True)
    ]
    means = (f"**{fmean(run[kind]['mean'] for run in runs):.1f}**" for kind in kinds)
    rows.append(["**`select`, mean**", *means])
    rows += [[f"{who} (published)", *map(str, pair)] for who, pair in PUBLISHED[name].items()]
    return "\n".join(
        [
            f"## {name.capitalize()}: {len(train)} + {len(test)} rows, ε {EPS[name]}\n",
            "| Model | Clean | Certified |\n|---|---|---|",
            *(f"| {' | '.join(row)} |" for row in rows),
            f"\nThe commonest class has {test.label.value_counts(normalize=True).max():.1%}.\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for table in EPS:
        parser.add_argument(f"--{table}", type=Path, nargs="+", required=True)
    sections = [section(name, paths) for name, paths in vars(parser.parse_args()).items()]
    page = CHECKOUT / "results" / "benchmarks" / "trees.md"
    page.parent.mkdir(exist_ok=True)
    page.write_bytes("\n".join([INTRODUCTION, *sections]).encode())
    print(page.read_text())
