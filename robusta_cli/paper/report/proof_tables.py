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


def smaller(record: Record, task: str) -> list[Judgement]:
    """The other subsets of a task's trade-off."""
    prefix = f"proof curve/{task}/"
    return list(filter(None, (record.judgement(prefix + size) for size in record.under(prefix))))


def _proof_table(results: Results, name: str, heading: str, curves: bool, note: str) -> Table:
    rows: list[list[Cell]] = []
    for record, task, found in proofs(results):
        others = smaller(record, task) if curves else []
        if curves and not others:
            continue
        attack = record.cell(f"proof/{task}")["overrides"].get("attack", "pgd")
        rows += [
            [record.title, task, *figures(each, *KINDS), f"{attack}, {each.attacked_rows:,} rows"]
            for each in sorted([found, *others], key=lambda each: each.size)
        ]
    return Table(name, heading, ["Data set", "Model", *COLUMNS, "Attack"], rows, note)


def _benchmarks(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record, task, found in proofs(results):
        settings = record.cell(f"proof/{task}")["overrides"]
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
    note = (
        f"Robusta+ selects for the proof with the first seed; means over the trainings. {BETWEEN}"
    )
    by_size = (
        "The subsets of Robusta+'s trade-off. All but the one that it chose have one training."
    )
    return [
        _proof_table(results, "proofs", "Models that are trained for their proof", False, note),
        _proof_table(results, "proofs_by_size", "Proofs by number of features", True, by_size),
        _benchmarks(results),
        _defences(results),
    ]
