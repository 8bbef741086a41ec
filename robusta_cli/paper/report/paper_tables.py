"""The paper's Tables 1 to 10, from our records."""

from collections.abc import Callable
from statistics import fmean

from robusta_cli.paper.report.results import QUEUES, Record, Results, published, title
from robusta_cli.presentation.numbers import plus_minus, spread
from robusta_cli.presentation.table import Cell, Figure, Table
from robusta_cli.progress import State

BOLD_LEAD = 3  # the paper bolds a method that leads all others by this many points
BOLD_NOTE = f"Bold: leads all other columns by {BOLD_LEAD} points."
GAP_ALLOWANCE = 2
Measure = Callable[[State], float]


def clean(test: State) -> float:
    return fmean(test["clean"])


def transfer(test: State) -> float:
    return fmean(test["transfer"])


def white_box(test: State) -> float:
    return fmean(test["white_box"])


def average(test: State) -> float:
    return (clean(test) + transfer(test)) / 2


def ratio(test: State) -> float:
    return clean(test) / transfer(test) if transfer(test) else float("inf")


def accuracy_table(
    results: Results,
    name: str,
    heading: str,
    measure: Measure,
    paper: str = "",
    attack: str = "pgd",
    with_spread: bool = False,
) -> Table:
    """One row per data set and budget, and one column per method."""
    rows: list[list[Cell]] = []
    for record, eps in results.rows():
        tests = {method: record.test(method, attack, eps) for method in results.methods}
        values = {method: measure(test) for method, test in tests.items() if test}
        row: list[Cell] = [f"{record.title} ({eps})"]
        for method, test in tests.items():
            theirs = published(paper, f"{record.dataset} {eps}", method)
            if not test:
                row.append(Figure(record.why_not(method), published=theirs))
                continue
            others = [value for other, value in values.items() if other != method]
            leads = bool(others) and values[method] >= max(others) + BOLD_LEAD
            text = (
                plus_minus(spread(test[measure.__name__]))
                if with_spread
                else f"{values[method]:.2f}"
            )
            row.append(Figure(text, leads and measure is not ratio, theirs))
        rows.append(row)
    note = "The closer to 1, the better." if measure is ratio else BOLD_NOTE
    note += "" if measure is clean else results.sampling_note
    return Table(name, heading, ["Data set (ε)", *map(title, results.methods)], rows, note)


def _actions(results: Results) -> Table:
    def row(record: Record) -> list[Cell]:
        counts = record.selection("robusta").get("best", {}).get("action_counts")
        texts = map(str, counts or [record.why_not("robusta")] * len(QUEUES))
        figures = (
            Figure(text, published=published("actions", record.dataset, queue))
            for text, queue in zip(texts, QUEUES, strict=True)
        )
        return [record.title, *figures]

    heading = "Table 5: actions in the winning episode"
    return Table(
        "table05", heading, ["Data set", *QUEUES.values()], list(map(row, results.records))
    )


def _sizes(results: Results) -> Table:
    def size(record: Record, method: str) -> Figure:
        features = record.selection(method).get("features")
        text = str(len(features)) if features else record.why_not(method)
        return Figure(text, published=published("size", record.dataset, method))

    rows: list[list[Cell]] = [
        [r.title, *(size(r, m) for m in results.methods)] for r in results.records
    ]
    note = (
        "Each baseline's size is the best of five, in steps of 5 around Robusta's, by the mean of "
        "clean and white-box accuracy on validation rows."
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
    rows = []
    for record in results.records:
        theirs = (published("training", record.dataset, key) for key in ("rate", "epochs"))
        ours = [record.why_not("grid")] * 3
        if best := best_training(record):
            ours = [f"{best['rate']:g}", str(best["epochs"]), f"{best['validation']:.1f}"]
        rows.append([record.title, *ours, *("-" if v is None else f"{v:g}" for v in theirs)])
    header = [
        "Data set",
        "Our rate",
        "Our epochs",
        "Validation accuracy",
        "Paper's rate",
        "Paper's epochs",
    ]
    note = (
        "Searched on Robusta's subset, over rates 0.01 to 0.1 and 10 to 50 epochs: the best "
        f"validation accuracy whose gap to training is within {GAP_ALLOWANCE} points of the least. "
        "All other tables use the paper's values."
    )
    return Table("table07", "Table 7: the classifier's rate and epochs", header, rows, note)


def paper_tables(results: Results) -> list[Table]:
    def table(number: int, heading: str, measure: Measure, paper: str) -> Table:
        attack = "fgsm" if paper == "fgsm" else "pgd"
        name, heading = f"table{number:02}", f"Table {number}: {heading}"
        return accuracy_table(results, name, heading, measure, paper, attack, number >= 8)

    return [
        table(1, "clean accuracy", clean, "clean"),
        table(2, "accuracy under transfer PGD", transfer, "pgd"),
        table(3, "mean of Tables 1 and 2", average, "average"),
        table(4, "Table 1 divided by Table 2", ratio, "ratio"),
        _actions(results),
        _sizes(results),
        _training(results),
        table(8, "clean accuracy, over three trainings", clean, "clean"),
        table(9, "accuracy under transfer PGD, over three trainings", transfer, "pgd"),
        table(10, "accuracy under transfer FGSM, over three trainings", transfer, "fgsm"),
    ]
