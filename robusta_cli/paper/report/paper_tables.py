"""The paper's Tables 1 to 10, from our records."""

import math
from collections.abc import Callable
from itertools import zip_longest

from robusta_cli.paper.records import published
from robusta_cli.paper.report.results import QUEUES, Pair, Record, Results, title
from robusta_cli.paper.scores import Score
from robusta_cli.presentation.table import Cell, Figure, Table, plus_minus, spread
from robusta_cli.progress import State

BOLD_LEAD = 3  # the paper bolds a method that leads all others by this many points
BOLD_NOTE = f"Bold: leads all other columns by {BOLD_LEAD} points."
GAP_ALLOWANCE = 2
Measure = Callable[[Pair], Score]


def clean(pair: Pair) -> Score:
    return pair.clean


def attacked(pair: Pair) -> Score:
    return pair.attacked


def average(pair: Pair) -> Score:
    """The mean of the two intervals is wide enough, however the two accuracies correlate."""
    ends = zip(pair.clean.interval or (), pair.attacked.interval or (), strict=False)
    return Score([(pair.clean.mean + pair.attacked.mean) / 2], [(c + a) / 2 for c, a in ends])


def ratio(pair: Pair) -> Score:
    def divided(top: float, bottom: float) -> float:
        return top / bottom if bottom else math.inf

    ends = pair.clean.interval or (), reversed(pair.attacked.interval or ())
    return Score([divided(pair.clean.mean, pair.attacked.mean)], list(map(divided, *ends)))


def accuracy_rows(
    results: Results,
    score_of: Callable[[Record, str, str], Score | None],
    paper: str = "",
    with_spread: bool = True,
) -> list[list[Cell]]:
    """One row per data set and budget, and one column per method."""
    rows: list[list[Cell]] = []
    for record, eps in results.rows():
        scores = {method: score_of(record, method, eps) for method in results.methods}
        row: list[Cell] = [record.row(eps)]
        for method, score in scores.items():
            theirs = published(paper, f"{record.dataset} {eps}", method)
            if not score:
                row.append(Figure(record.why_not(method), published=theirs))
                continue
            others = [other.mean for name, other in scores.items() if other and name != method]
            leads = paper != "ratio" and score.mean >= max(others, default=math.inf) + BOLD_LEAD
            text = plus_minus(spread(score.trainings)) if with_spread else f"{score.mean:.2f}"
            value = round(score.mean, 1 if with_spread else 2)
            row.append(Figure(text, leads, theirs, value, score.interval or None))
        rows.append(row)
    return rows


def _count(record: Record, count: float | None, job: str, table: str, column: str) -> Figure:
    """Return a count beside the published one, or else why `job` gave none."""
    text = record.why_not(job) if count is None else f"{count:g}"
    return Figure(text, published=published(table, record.dataset, column), value=count)


def _actions(results: Results) -> Table:
    def row(record: Record) -> list[Cell]:
        counts = record.selection("robusta").get("best", {}).get("action_counts", ())
        figures = (
            _count(record, count, "robusta", "actions", queue)
            for count, queue in zip_longest(counts, QUEUES)
        )
        return [record.title, *figures]

    heading = "Table 5: actions in the winning episode"
    return Table(
        "table05", heading, ["Data set", *QUEUES.values()], list(map(row, results.records))
    )


def _sizes(results: Results) -> Table:
    def size(record: Record, method: str) -> Figure:
        count = len(record.selection(method).get("features", ())) or None
        return _count(record, count, method, "size", method)

    rows: list[list[Cell]] = [
        [r.title, *(size(r, m) for m in results.methods)] for r in results.records
    ]
    note = (
        "The baselines are run at the paper's sizes, or at its Robusta's where it gives none. "
        "Robusta chooses its own size, and Robusta+ at most that of the paper's Robusta."
    )
    header = ["Data set", *map(title, results.methods)]
    return Table("table06", "Table 6: number of features", header, rows, note)


def best_training(record: Record) -> State:
    """The paper wants training and validation accuracy not to diverge; among those, the best."""
    readings = [
        {"rate": cell["value"]["rate"], "gap": reading["fit"] - reading["validation"], **reading}
        for cell in record.under("grid/").values()
        for reading in cell["value"]["readings"]
    ]
    least = max(0, min((reading["gap"] for reading in readings), default=0))
    close = [reading for reading in readings if reading["gap"] <= least + GAP_ALLOWANCE]
    return max(close, key=lambda reading: reading["validation"], default={})


def _training(results: Results) -> Table:
    def row(record: Record) -> list[Cell]:
        best = best_training(record)
        ours = (
            _count(record, best.get(key), "grid", "training", key) for key in ("rate", "epochs")
        )
        return [record.title, *ours, f"{best['validation']:.1f}" if best else "-"]

    header = ["Data set", "Rate", "Epochs", "Validation accuracy"]
    rows = list(map(row, results.records))
    note = (
        "Searched on Robusta's subset, over rates 0.01 to 0.1 and 10 to 50 epochs: the best "
        f"validation accuracy whose gap to training is within {GAP_ALLOWANCE} points of the least. "
        "All other tables use the paper's values."
    )
    return Table("table07", "Table 7: the classifier's rate and epochs", header, rows, note)


def paper_tables(results: Results) -> list[Table]:
    def table(number: int, heading: str, measure: Measure, paper: str) -> Table:
        def score_of(record: Record, method: str, eps: str) -> Score | None:
            pair = record.scores(method, "fgsm" if paper == "fgsm" else "pgd", eps)
            return measure(pair) if pair else None

        note = "The closer to 1, the better." if measure is ratio else BOLD_NOTE
        note += "" if measure is clean else results.sampling_note("precomputed")
        return Table(
            f"table{number:02}",
            f"Table {number}: {heading}",
            ["Data set (ε)", *map(title, results.methods)],
            accuracy_rows(results, score_of, paper, with_spread=number >= 8),
            note + results.caveats,
        )

    shown = " or ".join(sorted({record.measure for record in results.records}))
    return [
        table(1, "clean accuracy", clean, "clean"),
        table(2, f"accuracy under {shown} PGD", attacked, "pgd"),
        table(3, "mean of Tables 1 and 2", average, "average"),
        table(4, "Table 1 divided by Table 2", ratio, "ratio"),
        _actions(results),
        _sizes(results),
        _training(results),
        table(8, "clean accuracy, over the trainings", clean, "clean"),
        table(9, f"accuracy under {shown} PGD, over the trainings", attacked, "pgd"),
        table(10, f"accuracy under {shown} FGSM, over the trainings", attacked, "fgsm"),
    ]
