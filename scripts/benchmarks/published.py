"""The default `select` on the tables of published work, written to results/benchmarks/.

DATA is a folder of those tables; the page says how they are laid out, and those that it lacks are
skipped. Runs are kept in runs.json, and only missing ones are made. Delete it to start anew.
"""

import argparse
import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from statistics import fmean

from measuring import CHECKOUT, command, compile_source, new_folder, release
from published_tables import CASES, FOLDS, PUBLISHED, rebuild, splits

from robusta_cli.cli.main import main

RESULTS = CHECKOUT / "results" / "benchmarks"
BEFORE, NOW, SEEDS = "82070c8", "now", (0, 1, 2)
UNREAD_BEFORE = {"census"}  # that release refuses its threat file
LINE = "select metric=accuracy out=run"
FROZEN = "Columns that cannot change"
MARK = "<!-- scripts/benchmarks/published.py writes what follows. -->\n"


def figures(result: dict) -> dict:
    """Where one class attacks, the proved figure is its recall."""
    recall = result["recall"].get("phishing")
    proved = recall["certified"] if recall else result["certified"]["mean"]
    return {"clean": result["clean"]["mean"], "proved": proved}


def record(result: dict, cpu_seconds: float | None) -> dict:
    frozen = result["baselines"].get(FROZEN)
    return figures(result) | {
        "model": result["model"],
        "columns": result["size"],
        "frozen": frozen and figures(frozen),
        "cpu_seconds": cpu_seconds and round(cpu_seconds, 1),
    }


def run(words: list[str], source: str, seed: int, timed: bool) -> dict:
    """A timed run is the whole command. The others skip what changes no figure of the export."""
    if timed:
        done = command(LINE, *words, source=CHECKOUT if source == NOW else release(source))
        return record(done.result, done.cpu_seconds)
    keys = [f"out={new_folder() / 'run'}", f"seed={seed}", "evidence=false", "format=json"]
    with redirect_stdout(io.StringIO()) as printed:
        if code := main([*LINE.split()[:-1], *words, *keys]):
            raise SystemExit(code)
    return record(json.loads(printed.getvalue()), None)


def tables(runs: dict[str, dict]) -> str:
    def of(source: str, case: str) -> list[dict]:
        return [each for key, each in runs.items() if key.startswith(f"{source} {case} ")]

    def mean(found: list[dict]) -> str:
        means = (f"{fmean(each[kind] for each in found):.1f}" for kind in ("clean", "proved"))
        return " / ".join(means) if found else ""

    quality = [
        ["Table", "`select`", "Proved, by seed or fold", "Columns", "Frozen only", "Published"]
    ]
    times = [["Table", f"{BEFORE}: clean / proved", "Now", f"{BEFORE}: seconds", "Now", "Share"]]
    sums = [0.0, 0.0]
    for case in (case for case in CASES if of(NOW, case)):
        found = of(NOW, case)
        each = ", ".join(f"{one['proved']:.1f}" for one in found)
        sizes = sorted(one["columns"] for one in found)
        columns = " to ".join(map(str, dict.fromkeys([sizes[0], sizes[-1]])))
        if others := [one["model"] for one in found if one["model"] != "robust_trees"]:
            columns += f"; {len(others)} of {len(found)} are `{others[0]}`"
        frozen = mean([one["frozen"] for one in found if one["frozen"]])
        quality.append([case, f"**{mean(found)}**", each, columns, frozen, PUBLISHED[case]])
        if case == f"folds/{[*FOLDS][-1]}":
            every = [one for name in FOLDS for one in of(NOW, f"folds/{name}")]
            quality.append(["folds, mean", f"**{mean(every)}**", "", "", "", PUBLISHED["folds"]])
        if before := of(BEFORE, case):
            pair = before[0], runs[f"{NOW} {case} 0 0"]
            seconds = [one["cpu_seconds"] for one in pair]
            sums = [total + one for total, one in zip(sums, seconds, strict=True)]
            times.append([case, *(mean([one]) for one in pair), *_shares(*seconds)])
    times += [["**Sum**", "", "", *_shares(*sums)]] if any(sums) else []
    return f"\n## Accuracy\n\n{_markdown(quality)}\n## CPU time\n\n{_markdown(times)}"


def _shares(before: float, now: float) -> list[str]:
    return [f"{before:.0f}", f"{now:.0f}", f"{now / before:.2f}"]


def _markdown(rows: list[list[str]]) -> str:
    return "".join(
        f"| {' | '.join(row)} |\n" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--against", action="store_true", help=f"time release {BEFORE} too")
    for name in ("wisconsin", "diabetes", "url"):
        parser.add_argument(f"--{name}", type=Path, nargs="+", help="its publisher's file")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")
    for name in ("wisconsin", "diabetes", "url"):
        if paths := getattr(options, name):
            rebuild(name, paths, options.data)
    kept, page = RESULTS / "runs.json", RESULTS / "README.md"
    runs = json.loads(kept.read_text()) if kept.exists() else {}
    compile_source(CHECKOUT)
    for seed in SEEDS:
        for case in options.cases or CASES:
            if seed and case.startswith("folds/"):
                continue
            against = options.against and case not in UNREAD_BEFORE
            for split, words in enumerate(
                splits(CASES[case], options.data.resolve(), new_folder())
            ):
                timed = seed == split == 0
                for source in [NOW, BEFORE] if timed and against else [NOW]:
                    if (key := f"{source} {case} {split} {seed}") not in runs:
                        runs[key] = run(words, source, seed, timed)
                        kept.write_text(json.dumps(runs, indent=1) + "\n")
                        print(key, runs[key], flush=True)
    page.write_bytes((page.read_text("utf-8").partition(MARK)[0] + MARK + tables(runs)).encode())
    print(tables(runs))
