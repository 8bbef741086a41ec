"""Classifiers that are trained for the attacker: adversarially, for proof, or for deletion."""

from collections.abc import Iterator

from robusta_cli.paper.records import published
from robusta_cli.paper.report.results import Record, Results, figure, figures, title
from robusta_cli.paper.scores import Judgement
from robusta_cli.presentation.table import Cell, Table

KINDS = ("clean", "white_box", "certified")
COLUMNS = ("Features", "Clean", "Attacked", "Certified")
TREES_EPS = "0.3"
BETWEEN = "The true robust accuracy lies between the certified figure and the attacked one."


def _defences(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, model, title(method), *figures(judged, *KINDS), f"{judged.attacked_rows:,}"]
        for record in results.records
        for model in ("standard", "adversarial")
        for method in ("all", "robusta_plus")
        if (judged := record.judgement(f"{model}/{method}"))
    ]
    header = ["Data set", "Training", "Method", *COLUMNS, "Rows attacked"]
    note = (
        f"One training, under attack=strong at the first budget. {BETWEEN} Robusta+ selects anew "
        "for adversarial training."
    )
    return Table("defences", "Adversarial training", header, rows, note)


def proofs(results: Results) -> Iterator[tuple[Record, str, Judgement]]:
    for record in results.records:
        for task in record.under("proof/"):
            if judged := record.judgement(f"proof/{task}"):
                yield record, task, judged


def proof_curve(record: Record, task: str) -> list[Judgement]:
    """A task's subset and its openings, by size, if it has those."""
    prefix = f"proof curve/{task}/"
    names = [prefix + size for size in record.under(prefix)]
    judged = map(record.judgement, [*names, f"proof attacked/{task}"] if names else [])
    return sorted(filter(None, judged), key=lambda point: point.size)


def _proofs(results: Results) -> Table:
    def sampled(judged: Judgement | None) -> list[Cell]:
        both = (figure(judged, kind) for kind in ("white_box", "certified"))
        return [*both, f"{judged.attacked_rows:,}" if judged else "-"]

    rows: list[list[Cell]] = [
        [
            record.title,
            task,
            *figures(judged, "clean", "certified"),
            *sampled(record.judgement(f"proof attacked/{task}")),
        ]
        for record, task, judged in proofs(results)
    ]
    header = ["Data set", "Model", "Features", "Clean", "Certified"]
    header += ["Sample: strong attack", "Sample: certified", "Its rows"]
    note = f"Robusta+ selects for the proof, with one seed; means over the trainings. {BETWEEN}"
    return Table("proofs_attacked", "Models that are trained for their proof", header, rows, note)


def _short(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [f"{record.title}, {task}", *(cell.text for cell in figures(judged, "clean", "certified"))]
        for record, task, judged in proofs(results)
    ]
    note = "Accuracy in % on all test rows, at the paper's ε unless another is named."
    return Table(
        "proofs", "What is proved", ["Model", "Features", "Clean", "Certified"], rows, note
    )


def _by_size(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, task, *figures(judged, *KINDS), f"{judged.attacked_rows:,}"]
        for record, task, _ in proofs(results)
        for judged in proof_curve(record, task)
    ]
    header = ["Data set", "Model", *COLUMNS, "Rows attacked and proved"]
    note = "The first features of Robusta+'s subset, with one training; the whole with all of them."
    return Table("proofs_by_size", "Proofs by number of features", header, rows, note)


def _benchmarks(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record, task, judged in proofs(results):
        settings = record.job(f"proof/{task}")["overrides"]
        row = f"{record.dataset} {settings.get('dataset.classes', '')}".strip()
        if settings.get("eps") == TREES_EPS and published("trees", row, "clean"):
            both = (figure(judged, k, published("trees", row, k)) for k in ("clean", "certified"))
            rows.append([record.title, task, str(judged.size), *both])
    note = (
        "In italics, the provably robust trees of Andriushchenko and Hein (NeurIPS 2019, Tables 2 "
        "and 3), which use all 784 pixels."
    )
    header = ["Data set", "Model", "Features", "Clean", "Certified"]
    return Table("benchmarks", f"Beside published proofs, at ε {TREES_EPS}", header, rows, note)


def proof_tables(results: Results) -> list[Table]:
    return [make(results) for make in (_short, _proofs, _by_size, _benchmarks, _defences)]


MODELS = {"svm": "SVM", "fdrop": "FDROP"}


def deletion_tasks(results: Results) -> Iterator[tuple[Record, str]]:
    for record in results.records:
        for task in sorted({name.split("/")[0] for name in record.under("fdrop/")}):
            yield record, task


def deletion_curve(record: Record, task: str, model: str, attack: str) -> dict[int, float]:
    cells = record.under(f"fdrop/{task}/{model}/{attack}/")
    return dict(sorted((int(n), cell["value"]["white_box"][0]) for n, cell in cells.items()))


def _deletion_curves(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record, task in deletion_tasks(results):
        for count in deletion_curve(record, task, "svm", "worst"):
            names = (f"fdrop/{task}/{m}/{a}/{count}" for a in ("worst", "random") for m in MODELS)
            judged = (figure(record.judgement(name), "white_box") for name in names)
            rows.append([f"{record.title}, {task}", str(count), *judged])
    chosen = (
        f"{task}: "
        + ", ".join(
            f"{name} {record.job(f'fdrop/{task}/{model}').get('chosen', '').rpartition('/')[2]}"
            for model, name in MODELS.items()
        )
        for record, task in deletion_tasks(results)
    )
    header = ["Task", "Deleted", "SVM, worst", "FDROP, worst", "SVM, random", "FDROP, random"]
    note = f"The worst case is exact. Chosen on validation rows: {'; '.join(chosen)}."
    return Table("deletion", "Accuracy against the number of features deleted", header, rows, note)


def _deletion_selections(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record in results.records:
        cells = record.under("deletion/")
        for name in sorted(cells, key=lambda name: len(cells[name]["features"])):
            method, _, run = name.partition("/")
            label = "Robusta+ (ours), for ℓ∞" if method == "linf" else title(method)
            label += ", for deletion" if run.startswith("seed") else ""
            judged = figures(record.judgement(f"deletion/{name}"), "clean", "white_box")
            rows.append([record.title, cells[name]["overrides"]["eps"], label, *judged])
    header = ["Data set", "Deleted", "Selection", "Features", "Clean", "Worst case"]
    note = "One seed; all judged with FDROP. SpamBase's words are present or absent."
    return Table("deletion_selection", "Selecting for deletion", header, rows, note)


def deletion_tables(results: Results) -> list[Table]:
    return [_deletion_curves(results), _deletion_selections(results)]
