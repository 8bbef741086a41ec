"""The study of feature deletion."""

from collections.abc import Iterator

from robusta_cli.paper.report.results import Record, Results, figure, figures, title
from robusta_cli.presentation.table import Cell, Table

MODELS = {"svm": "SVM", "fdrop": "FDROP"}


def tasks(results: Results) -> Iterator[tuple[Record, str]]:
    for record in results.records:
        for task in sorted({name.split("/")[0] for name in record.under("fdrop/")}):
            yield record, task


def curve(record: Record, task: str, model: str, attack: str) -> dict[int, float]:
    cells = record.under(f"fdrop/{task}/{model}/{attack}/")
    return dict(sorted((int(n), cell["value"]["white_box"][0]) for n, cell in cells.items()))


def _curves(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record, task in tasks(results):
        for count in curve(record, task, "svm", "worst"):
            names = (f"fdrop/{task}/{m}/{a}/{count}" for a in ("worst", "random") for m in MODELS)
            found = (figure(record.judgement(name), "white_box") for name in names)
            rows.append([f"{record.title}, {task}", str(count), *found])
    chosen = (
        f"{task}: "
        + ", ".join(
            f"{name} {record.job(f'fdrop/{task}/{model}').get('chosen', '').rpartition('/')[2]}"
            for model, name in MODELS.items()
        )
        for record, task in tasks(results)
    )
    header = ["Task", "Deleted", "SVM, worst", "FDROP, worst", "SVM, random", "FDROP, random"]
    note = f"The worst case is exact. Chosen on validation rows: {'; '.join(chosen)}."
    return Table("deletion", "Accuracy against the number of features deleted", header, rows, note)


def _selections(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record in results.records:
        cells = record.under("deletion/")
        for name in sorted(cells, key=lambda name: len(cells[name]["features"])):
            method, _, run = name.partition("/")
            label = "Robusta+ (ours), for ℓ∞" if method == "linf" else title(method)
            label += ", for deletion" if run.startswith("seed") else ""
            found = figures(record.judgement(f"deletion/{name}"), "clean", "white_box")
            rows.append([record.title, cells[name]["overrides"]["eps"], label, *found])
    header = ["Data set", "Deleted", "Selection", "Features", "Clean", "Worst case"]
    note = "One seed; all judged with FDROP. SpamBase's words are present or absent."
    return Table("deletion_selection", "Selecting for deletion", header, rows, note)


def deletion_tables(results: Results) -> list[Table]:
    return [_curves(results), _selections(results)]
