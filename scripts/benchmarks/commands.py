"""The ratios of docs/performance.md, as rows of its tables. Each row can be run alone.

Every command starts cold, in a process of its own. Wall time needs an idle machine. With
OMP_NUM_THREADS=1, CPU time is a fair guide on a busy one too.
"""

import argparse
import json
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

from bench_scale import write_table
from measuring import CHECKOUT, RELEASE, Command, command, compile_source, new_folder, release, row

from robusta_cli.threads import usable_cores

TOY = "dqn.steps=20 search.c=1 protocol.epochs=1 plus.steps=9 plus.wrapper_size=1 model.steps=9"
TOY_SELECT = "method=mutual_info k=2 time_limit=1"
# What the release's tables ran too. The others would only add to the wait.
COMMON_STUDIES = "studies=[seeds,agents,sizes,training,defences,deletion,ablation]"


def compared(title: str, before: Command, after: Command, remark: str = "") -> None:
    wall, cpu = before.seconds / after.seconds, before.cpu_seconds / after.cpu_seconds
    times = (f"{run.seconds:.0f} s" for run in (before, after))
    row(title, *times, f"**{wall:.1f}×**", f"{cpu:.1f}×", remark)


def both(line: str, *words: object) -> tuple[Command, Command]:
    return command(line, *words, source=release()), command(line, *words)


def sizes(*runs: Command) -> str:
    return "{} features, then {}".format(*(len(run.result["names"]) for run in runs))


def training(options: argparse.Namespace, dataset: str, *words: str) -> str:
    data = f"dataset=digits {TOY}" if options.toy else f"dataset={dataset}"
    return " ".join(["train", data, *words])


def busy(options: argparse.Namespace, dataset: str) -> None:
    idle = command(training(options, dataset))
    # Each also ends by itself, should this script be killed.
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    others = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(usable_cores())]
    try:
        loaded = command(training(options, dataset))
    finally:
        for process in others:
            process.kill()
            process.wait()
    same = loaded.result["features"] == idle.result["features"]
    title = f"Cold `train` on {dataset}: a busy process on every core, then idle"
    compared(title, loaded, idle, "The same features" if same else "Other features")


def mnist(options: argparse.Namespace) -> None:
    runs = both(training(options, "mnist"))
    compared("Cold `train` on MNIST", *runs, sizes(*runs))


def plus(options: argparse.Namespace, dataset: str, k: int) -> None:
    runs = both(training(options, dataset, "method=robusta_plus model=adversarial", f"k={k}"))
    compared(f"Robusta+ with `model=adversarial`, on {dataset} at k = {k}", *runs, sizes(*runs))


def select(options: argparse.Namespace, model: str) -> None:
    tables = [shlex.split(table) for table in options.table]
    if not tables:
        tables = [[write_table(new_folder() / "768 by 8.csv", 768, 8), "target=label"]]
    line = f"select out=run {model} {TOY_SELECT if options.toy else ''}"
    for path, *keys in tables:
        runs = both(line, Path(path).resolve(), *keys)
        attacked = "{:.1f}, then {:.1f}".format(*(run.result["white_box"]["mean"] for run in runs))
        title = f"`select {model}`" if model else "The default `select`"
        remark = f"{sizes(*runs)}; attacked {attacked}. {' '.join(runs[1].result['verdict'])}"
        compared(f"{title}, on {Path(path).name}", *runs, remark)


def tables(options: argparse.Namespace, dataset: str) -> None:
    """The plans differ, so this compares the recorded seconds of the cells that both have."""
    dataset = "digits" if options.toy else dataset
    line = f"tables datasets={dataset} out=results {TOY if options.toy else ''}"
    line += "" if options.full else " seeds=0 baselines=lasso"
    runs, records = [], []
    fewer = [] if options.full else [COMMON_STUDIES]
    for source, studies in ((release(), []), (CHECKOUT, fewer)):
        folder = new_folder()
        runs.append(command(line, *studies, source=source, folder=folder))
        cells = json.loads((folder / f"results/records/{dataset}.json").read_bytes())["cells"]
        records.append({name: cell for name, cell in cells.items() if "seconds" in cell})
    shared = records[0].keys() & records[1].keys()
    # Several names may stand for one computation.
    before, after = (
        sum({record[name]["key"]: record[name]["seconds"] for name in shared}.values())
        for record in records
    )
    counts = [len(record) for record in records]
    cpu = [run.cpu_seconds / count for run, count in zip(runs, counts, strict=True)]
    row(
        f"Cold `tables` on {dataset}{'' if options.full else ', one seed and one baseline'}: "
        f"the {len(shared)} cells of both plans",
        f"{before:.0f} s",
        f"{after:.0f} s",
        f"**{before / after:.1f}×**",
        f"{cpu[0] / cpu[1]:.1f}× a cell",
        f"In all {counts[0]} cells in {runs[0].seconds:.0f} s, then {counts[1]} in "
        f"{runs[1].seconds:.0f} s",
    )


def script(options: argparse.Namespace, name: str, *toy: str) -> None:
    print(flush=True)
    path = CHECKOUT / "scripts" / f"bench_{name}.py"
    subprocess.run([sys.executable, path, *(toy if options.toy else ())], check=True)


ROWS = {
    "busy": partial(busy, dataset="spambase"),
    "mnist": mnist,
    "select": partial(select, model="model=standard"),
    "select-default": partial(select, model=""),
    "plus": partial(plus, dataset="spambase", k=20),
    "tables-spambase": partial(tables, dataset="spambase"),
    "tables-isolet": partial(tables, dataset="isolet"),
    "search": lambda options: script(options, "search", f"digits {TOY}"),
    "certified": lambda options: script(options, "certified", "digits model.steps=9"),
    "scale": lambda options: script(options, "scale", "100x6"),
}
MORE_ROWS = {
    "busy-mnist": partial(busy, dataset="mnist"),
    "plus-mnist": partial(plus, dataset="mnist", k=71),
}

if __name__ == "__main__":
    known = ROWS | MORE_ROWS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(known)}")
    parser.add_argument(
        "--table", action="append", default=[], help='for select, as in "mail.csv target=label"'
    )
    parser.add_argument("--full", action="store_true", help="all seeds and baselines of the tables")
    parser.add_argument("--toy", action="store_true", help="only check that the rows run")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(known):
        parser.error(f"there is no row {', '.join(unknown)}")
    if options.toy:
        print("Toy sizes: the figures mean nothing.")
    compile_source(CHECKOUT)
    row("", f"Release {RELEASE}", "Now", "Ratio", "Ratio of CPU time", "")
    row(*["---"] * 6)
    for name in options.rows or ROWS:
        known[name](options)
