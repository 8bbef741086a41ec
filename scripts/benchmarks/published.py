"""The default `select` on published tables and on fraud, written to results/benchmarks/.

DATA is a folder of those tables; the page says how they are laid out, and those that it lacks are
skipped. Runs are kept in runs.json, and only missing ones are made. Delete it to start anew.
"""

import argparse
import io
import json
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import fmean

from measuring import CHECKOUT, RELEASE, command, compile_source, new_folder, release, row
from published_tables import CASES, FOLDS, FRAUD, PUBLISHED, rebuild, splits

from robusta_cli.cli.main import main

RESULTS = CHECKOUT / "results" / "benchmarks"
SEEDS = (0, 1, 2)
FROZEN = "Columns that cannot change"
MARK = "<!-- scripts/benchmarks/published.py writes what follows. -->\n"


def figures(result: dict) -> dict:
    """Where one class attacks, the proved figure is its recall."""
    recall = result["recall"].get("phishing")
    proved = recall["certified"] if recall else result["certified"]["mean"]
    return {"clean": result["clean"]["mean"], "proved": proved}


def as_detector(result: dict) -> dict:
    detector = result["as_detector"]
    return {
        "precision": round(detector["average_precision"]["value"], 2),
        "clean": round(detector["at_rate"]["clean"], 2),
        "proved": round(detector["at_rate"]["certified"], 2),
    }


def select(words: list[str]) -> tuple[dict, dict]:
    """Return what the command prints, and the findings that it writes."""
    folder = new_folder() / "run"
    with redirect_stdout(io.StringIO()) as printed:
        if code := main(["select", *words, f"out={folder}", "format=json"]):
            raise SystemExit(code)
    return json.loads(printed.getvalue()), json.loads((folder / "findings.json").read_bytes())


def run(case: str, words: list[str], seed: int, with_rivals: bool) -> dict:
    result, findings = select([*words, f"seed={seed}", f"evidence={with_rivals}"])
    record = {"model": result["model"], "columns": result["size"]}
    if case in FRAUD:
        _, undefended = select([*words, "model.clean_weight=1", "evidence=false"])
        detectors = {
            "`select`": as_detector(findings["chosen"]),
            "Tuned LightGBM": as_detector(undefended["chosen"]),
            "Frozen only": as_detector(findings["rivals"][FROZEN]),
        }
        return record | {"detectors": detectors}
    frozen = result["baselines"].get(FROZEN)
    return record | figures(result) | {"frozen": frozen and figures(frozen)}


def means(runs: list[dict]) -> str:
    cells = (f"{fmean(run[kind] for run in runs):.1f}" for kind in ("clean", "proved"))
    return " / ".join(cells) if runs else ""


def accuracy_table(runs_of: dict[str, list[dict]]) -> str:
    rows = [["Table", "`select`", "Proved, by seed or fold", "Columns", "Frozen only", "Published"]]
    for case, runs in runs_of.items():
        if not runs or case in FRAUD:
            continue
        proved = ", ".join(f"{run['proved']:.1f}" for run in runs)
        sizes = sorted(run["columns"] for run in runs)
        columns = " to ".join(map(str, dict.fromkeys([sizes[0], sizes[-1]])))
        if others := [run["model"] for run in runs if run["model"] != "robust_trees"]:
            columns += f"; {len(others)} of {len(runs)} are `{others[0]}`"
        frozen = means([run["frozen"] for run in runs if run["frozen"]])
        rows.append([case, f"**{means(runs)}**", proved, columns, frozen, PUBLISHED[case]])
        if case == f"folds/{[*FOLDS][-1]}":
            every = [run for name in FOLDS for run in runs_of[f"folds/{name}"]]
            rows.append(["folds, mean", f"**{means(every)}**", "", "", "", PUBLISHED["folds"]])
    return markdown(rows)


def fraud_table(runs_of: dict[str, list[dict]]) -> str:
    rows = [["Table", "Model", "Average precision", "Recall", "Proved recall"]]
    for case in FRAUD:
        for run in runs_of[case]:
            for model, detector in run["detectors"].items():
                rows.append([case, model, *(f"{value:.1f}" for value in detector.values())])
    return markdown(rows)


def markdown(rows: list[list[str]]) -> str:
    header, *body = rows
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *body])


def record(cases: Iterable[str], data: Path) -> None:
    kept = RESULTS / "runs.json"
    runs = json.loads(kept.read_text()) if kept.exists() else {}
    for seed in SEEDS:
        for case in cases:
            if seed and (case.startswith("folds/") or case in FRAUD):
                continue
            for split, words in enumerate(splits(CASES[case], data, new_folder())):
                if (key := f"{case} {split} {seed}") not in runs:
                    runs[key] = run(case, words, seed, with_rivals=seed == split == 0)
                    kept.write_text(json.dumps(runs, indent=1) + "\n")
                    print(key, runs[key], flush=True)
    runs_of = {case: [runs[key] for key in runs if key.startswith(f"{case} ")] for case in CASES}
    tables = f"\n## Accuracy\n\n{accuracy_table(runs_of)}\n## Fraud\n\n{fraud_table(runs_of)}"
    page = RESULTS / "README.md"
    page.write_bytes((page.read_text("utf-8").partition(MARK)[0] + MARK + tables).encode())
    print(tables)


def compare_speed(cases: Iterable[str], data: Path) -> None:
    compile_source(CHECKOUT)
    row("Table", f"CPU seconds of {RELEASE}", "Now", "Share")
    for number, case in enumerate(cases):
        words = next(iter(splits(CASES[case], data, new_folder())))
        timed = partial(command, "select out=run", *words)
        if not number:  # the first run compiles the search
            timed(source=release())
            timed()
        before = timed(source=release()).cpu_seconds
        now = timed().cpu_seconds
        row(case, f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--speed", action="store_true", help="only time it, beside the release")
    for name in ("wisconsin", "diabetes", "url"):
        parser.add_argument(f"--{name}", type=Path, nargs="+", help="its publisher's file")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    for name in ("wisconsin", "diabetes", "url"):
        if paths := getattr(options, name):
            rebuild(name, paths, options.data)
    if options.speed:
        compare_speed(
            options.cases or [case for case in CASES if case not in FRAUD], options.data.resolve()
        )
    else:
        record(options.cases or CASES, options.data.resolve())
