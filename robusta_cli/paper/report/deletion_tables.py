"""The study of feature deletion."""

from collections import defaultdict
from collections.abc import Iterator

from robusta_cli.paper.report.extra_tables import over_runs
from robusta_cli.paper.report.results import Record, Results, title
from robusta_cli.presentation.table import Table
from robusta_cli.progress import State

MODELS = {"svm": "SVM", "fdrop": "FDROP"}


def tasks(results: Results) -> Iterator[tuple[Record, str]]:
    for record in results.records:
        for task in sorted({name.split("/")[0] for name in record.under("fdrop/")}):
            yield record, task


def curve(record: Record, task: str, model: str, attack: str) -> dict[int, float]:
    cells = record.under(f"fdrop/{task}/{model}/{attack}/")
    return dict(sorted((int(n), cell["value"]["white_box"][0]) for n, cell in cells.items()))


def _curves(results: Results) -> Table:
    rows = []
    for record, task in tasks(results):
        curves = [curve(record, task, m, attack) for attack in ("worst", "random") for m in MODELS]
        for count in curves[0]:
            figures = (f"{c[count]:.1f}" if count in c else record.why_not("fdrop") for c in curves)
            rows.append([f"{record.title}, {task}", str(count), *figures])
    chosen = (
        f"{task}: "
        + ", ".join(
            f"{name} {record.cell(f'fdrop/{task}/{model}').get('chosen', '').rpartition('/')[2]}"
            for model, name in MODELS.items()
        )
        for record, task in tasks(results)
    )
    header = ["Task", "Deleted", "SVM, worst", "FDROP, worst", "SVM, random", "FDROP, random"]
    note = f"The worst case is exact. Chosen on validation rows: {'; '.join(chosen)}."
    return Table("deletion", "Accuracy against the number of features deleted", header, rows, note)


def _selections(results: Results) -> Table:
    rows = []
    for record in results.records:
        by_method: dict[str, dict[str, State]] = defaultdict(dict)
        for name, cell in record.under("deletion/").items():
            method, run = name.split("/")
            by_method[method][run] = cell
        for method in ("robusta", "robusta_plus"):
            if not (own := list(by_method[method].values())):
                continue
            sizes = [f"k={len(cell['features'])}" for cell in own]
            compared = {f"{title(method)}, for deletion": own}
            for rival in ("lasso", "lasso_classes", "linf"):
                name = "Robusta+, for ℓ∞" if rival == "linf" else title(rival)
                compared[f"{name}, same sizes"] = [
                    by_method[rival][k] for k in sizes if k in by_method[rival]
                ]
            deleted = own[0]["overrides"]["eps"]
            rows += [
                [record.title, deleted, name, *over_runs(cells, ("clean", "white_box"))]
                for name, cells in compared.items()
                if cells
            ]
    header = ["Data set", "Deleted", "Selection", "Features", "Clean", "Worst case"]
    note = "All judged with FDROP; spread over seeds. SpamBase's words are present or absent."
    return Table("deletion_selection", "Selecting for deletion", header, rows, note)


def deletion_tables(results: Results) -> list[Table]:
    return [_curves(results), _selections(results)]
