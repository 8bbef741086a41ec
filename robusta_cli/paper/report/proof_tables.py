"""Classifiers that are trained for the attacker, and what can be proved of them."""

from collections.abc import Iterator

from robusta_cli.paper.published import published
from robusta_cli.paper.report.results import Record, Results, figure, figures, title
from robusta_cli.paper.scores import Judgement
from robusta_cli.presentation.table import Cell, Table

KINDS = ("clean", "white_box", "certified")
COLUMNS = ("Features", "Clean", "Attacked", "Certified")
TREES_EPS = "0.3"
BETWEEN = "The true robust accuracy lies between the certified figure and the attacked one."


def _defences(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, model, title(method), *figures(found, *KINDS), f"{found.attacked_rows:,}"]
        for record in results.records
        for model in ("standard", "adversarial")
        for method in ("all", "robusta_plus")
        if (found := record.judgement(f"{model}/{method}"))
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
            if found := record.judgement(f"proof/{task}"):
                yield record, task, found


def curve(record: Record, task: str) -> list[Judgement]:
    """A task's subset and its openings, by size, if it has those."""
    prefix = f"proof curve/{task}/"
    names = [prefix + size for size in record.under(prefix)]
    found = map(record.judgement, [*names, f"proof attacked/{task}"] if names else [])
    return sorted(filter(None, found), key=lambda each: each.size)


def _proofs(results: Results) -> Table:
    def sampled(found: Judgement | None) -> list[Cell]:
        both = (figure(found, kind) for kind in ("white_box", "certified"))
        return [*both, f"{found.attacked_rows:,}" if found else "-"]

    rows: list[list[Cell]] = [
        [
            record.title,
            task,
            *figures(found, "clean", "certified"),
            *sampled(record.judgement(f"proof attacked/{task}")),
        ]
        for record, task, found in proofs(results)
    ]
    header = ["Data set", "Model", "Features", "Clean", "Certified"]
    header += ["Sample: strong attack", "Sample: certified", "Its rows"]
    note = f"Robusta+ selects for the proof, with one seed; means over the trainings. {BETWEEN}"
    return Table("proofs_attacked", "Models that are trained for their proof", header, rows, note)


def _short(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [f"{record.title}, {task}", *(each.text for each in figures(found, "clean", "certified"))]
        for record, task, found in proofs(results)
    ]
    note = "Accuracy in % on all test rows, at the paper's ε unless another is named."
    return Table(
        "proofs", "What is proved", ["Model", "Features", "Clean", "Certified"], rows, note
    )


def _by_size(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, task, *figures(found, *KINDS), f"{found.attacked_rows:,}"]
        for record, task, _ in proofs(results)
        for found in curve(record, task)
    ]
    header = ["Data set", "Model", *COLUMNS, "Rows attacked and proved"]
    note = "The first features of Robusta+'s subset, with one training; the whole with all of them."
    return Table("proofs_by_size", "Proofs by number of features", header, rows, note)


def _benchmarks(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record, task, found in proofs(results):
        settings = record.job(f"proof/{task}")["overrides"]
        row = f"{record.dataset} {settings.get('dataset.classes', '')}".strip()
        if settings.get("eps") == TREES_EPS and published("trees", row, "clean"):
            both = (figure(found, k, published("trees", row, k)) for k in ("clean", "certified"))
            rows.append([record.title, task, str(found.size), *both])
    note = (
        "In italics, the provably robust trees of Andriushchenko and Hein (NeurIPS 2019, Tables 2 "
        "and 3), which use all 784 pixels."
    )
    header = ["Data set", "Model", "Features", "Clean", "Certified"]
    return Table("benchmarks", f"Beside published proofs, at ε {TREES_EPS}", header, rows, note)


def proof_tables(results: Results) -> list[Table]:
    return [make(results) for make in (_short, _proofs, _by_size, _benchmarks, _defences)]
