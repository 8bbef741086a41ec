"""Whole commands, each cold and in a process of its own. Wall time needs an idle machine.

usage: commands.py [busy] [sweep] [scale] [first] [defended] [tables]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.csv
from measuring import (
    CHECKOUT,
    Command,
    command,
    compile_source,
    new_folder,
    release,
    row,
    run_named,
)

from robusta_cli.threads import usable_cores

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


def scale(rows: int = 10_000, columns: int = 20) -> None:
    """How the verbs grow with ten times the rows, and the columns, of a made-up table."""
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


def busy() -> None:
    """`train` with a busy process on every core, against an idle machine."""
    idle = command("train dataset=spambase")
    # Each also ends by itself, should this script be killed.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    others = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(usable_cores())]
    try:
        loaded = command("train dataset=spambase")
    finally:
        for process in others:
            process.kill()
            process.wait()
    same = loaded.result["features"] == idle.result["features"]
    print(f"Busy against idle: {loaded.seconds / idle.seconds:.1f}×. The same features: {same}.")


def sweep() -> None:
    """Six runs on two workers, against one worker on one core. Linux only, for taskset."""
    line = "train -m dataset=isolet seed=range(0,6)"
    one = command(f"{line} jobs=1", before=("taskset", "-c", "0"))
    two = command(f"{line} jobs=2", before=("taskset", "-c", "0,1"))
    subsets = [
        [(run["features"], run["best"]["loss"]) for run in each.result["runs"]]
        for each in (one, two)
    ]
    ratio = one.seconds / two.seconds
    print(f"One worker {one.seconds:.0f} s, two {two.seconds:.0f} s: {ratio:.2f}x")
    print(f"  identical subsets and losses: {subsets[0] == subsets[1]}")


def against_release(*lines: str) -> None:
    """Run the commands on one empty store, with the last release and with this checkout."""
    totals = []
    for source in (release(), CHECKOUT):
        store = new_folder()
        seconds = [command(line, source=source, store=store).cpu_seconds for line in lines]
        print("CPU seconds:", ", ".join(f"{each:.1f}" for each in seconds))
        totals.append(sum(seconds))
    print(f"This checkout takes {totals[1] / totals[0]:.2f} of the release's time.")


def first() -> None:
    """The README's first two commands, and then the first again, from the store."""
    train = "train dataset=mnist"
    against_release(train, "evaluate attack=pgd eps=0.2", train)


def defended() -> None:
    """Selecting for adversarial training."""
    against_release("train dataset=spambase method=robusta_plus k=20 model=adversarial")


def tables() -> None:
    """Tables 1 to 10 on the three small data sets, on SpamBase's default split alone."""
    against_release("tables datasets=spambase,isolet,mnist studies=training out=results")


if __name__ == "__main__":
    compile_source(CHECKOUT)
    run_named(busy, sweep, scale, first, defended, tables)
