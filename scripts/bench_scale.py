"""How `select` grows with the rows and the columns of a synthetic CSV file.

usage: bench_scale.py [ROWSxCOLUMNS ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from measuring import command

SHAPES = ("100000x200", "1000000x200", "500x2000", "500x20000")
SIGNAL = 5  # the first columns carry the label


def write_table(path: Path, rows: int, columns: int) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=rows)
    table = {
        f"x{j}": (rng.standard_normal(rows) + 1.5 * labels * (j < SIGNAL)).round(3)
        for j in range(columns)
    }
    pyarrow.csv.write_csv(pyarrow.table(table | {"label": labels}), path)


if __name__ == "__main__":
    earlier = None
    for shape in sys.argv[1:] or SHAPES:
        rows, columns = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            write_table(Path(folder) / "table.csv", rows, columns)
            run = command(f"select {folder}/table.csv target=label k=10 out={folder}/run")
        found = sum(int(name[1:]) < SIGNAL for name in run.result["names"])
        line = f"{shape}: {run.seconds:.0f} s, {run.megabytes:.0f} MB, {found} of {SIGNAL} found"
        if earlier and rows * columns == 10 * earlier[0]:
            seconds, memory = run.seconds / earlier[1].seconds, run.megabytes / earlier[1].megabytes
            line += f"; 10x the cells: {seconds:.1f}x time, {memory:.1f}x memory"
        print(line, flush=True)
        earlier = rows * columns, run
