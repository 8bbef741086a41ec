"""How `select`, `audit` and `predict` grow with the rows and the columns of a synthetic CSV file.

usage: bench_scale.py [ROWSxCOLUMNS]     that size, then 10 times the rows, and the columns
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from measuring import Command, command, new_folder, row

SIGNAL = 5  # the first columns carry the label
PREDICTED = 10  # times as many rows, or start-up would be all that predict shows


def write_table(path: Path, rows: int, columns: int) -> Path:
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=rows)
    table = {
        f"x{j}": (rng.standard_normal(rows) + 1.5 * labels * (j < SIGNAL)).round(3)
        for j in range(columns)
    }
    pyarrow.csv.write_csv(pyarrow.table(table | {"label": labels}), path)
    return path


def verbs(rows: int, columns: int) -> dict[str, Command]:
    folder = new_folder()
    write_table(folder / "table.csv", rows, columns)
    write_table(folder / "later.csv", PREDICTED * rows, columns)
    lines = {
        "select": "select table.csv target=label k=10 out=run",
        "audit": "audit run table.csv target=label",
        "predict": "predict run later.csv out=labels.csv format=text",
    }
    return {verb: command(line, folder=folder) for verb, line in lines.items()}


if __name__ == "__main__":
    rows, columns = map(int, (sys.argv[1] if sys.argv[1:] else "10000x20").split("x"))
    row("Rows × columns", "`select`", "`audit`", f"`predict`, on {PREDICTED}× the rows", "Found")
    row(*["---"] * 5)
    first = None
    for shape in ((rows, columns), (10 * rows, columns), (rows, 10 * columns)):
        runs = verbs(*shape)
        first = first or runs
        cells = [
            f"{run.seconds:.1f} s ({run.seconds / first[verb].seconds:.1f}×), "
            f"{run.megabytes:.0f} MB ({run.megabytes / first[verb].megabytes:.1f}×)"
            for verb, run in runs.items()
        ]
        found = sum(int(name[1:]) < SIGNAL for name in runs["select"].result["names"])
        row("{:,} × {:,}".format(*shape), *cells, f"{found} of {SIGNAL}")
