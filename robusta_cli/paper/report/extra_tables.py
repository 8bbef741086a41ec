"""What the paper does not show."""

from collections.abc import Callable
from itertools import combinations
from statistics import fmean

from robusta_cli.paper.published import published
from robusta_cli.paper.report.agents import agents_table
from robusta_cli.paper.report.paper_tables import BOLD_NOTE, accuracy_rows
from robusta_cli.paper.report.results import MEASURES, Record, Results, figures, title
from robusta_cli.paper.scores import Score
from robusta_cli.presentation.table import Cell, Table

KINDS = ("clean", "precomputed", "transfer", "white_box")
COLUMNS = ("Features", *map(MEASURES.__getitem__, KINDS))
PGD_NOTE = "Under PGD at the first budget."


def _white_box(results: Results, attack: str) -> Table:
    def score_of(record: Record, method: str, eps: str) -> Score | None:
        found = record.test(method, attack, eps)
        return found.scores.get("white_box") if found else None

    return Table(
        f"white_box_{attack}",
        f"Accuracy under white-box {attack.upper()}",
        ["Data set (ε)", *map(title, results.methods)],
        accuracy_rows(results, score_of),
        BOLD_NOTE + results.sampling_note("test"),
    )


def _overview(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, title(method), *figures(found, *KINDS)]
        for record in results.records
        for method in (*results.methods, "all")
        if (found := record.test(method))
    ]
    note = PGD_NOTE + results.sampling_note("precomputed", "test")
    header = ["Data set", "Method", *COLUMNS]
    return Table("overview", "Every method and measure, beside all features", header, rows, note)


def _sized(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, title(method), *figures(found, *KINDS)]
        for record in results.records
        if record.under("sized/")
        for method in results.methods
        if (found := record.both(f"sized/{{}}/{method}") or record.test(method))
    ]
    note = (
        f"{PGD_NOTE} Each baseline has the paper's size or one of three in steps of 5 around our "
        "Robusta's, whichever has the best mean of clean and white-box accuracy on validation rows."
    )
    header = ["Data set", "Method", *COLUMNS]
    return Table("sized", "The baselines at sizes chosen on validation rows", header, rows, note)


def _seeds(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record in results.records:
        for run in record.under("seeds/precomputed/"):
            method, seed = run.split("/seed=")
            found = figures(record.both(f"seeds/{{}}/{run}"), *KINDS)
            rows.append([record.title, title(method), seed, *found])
    header = ["Data set", "Method", "Seed", *COLUMNS]
    return Table("seeds", "The two Robusta methods, seed by seed", header, rows, PGD_NOTE)


def _by_method(
    results: Results, name: str, heading: str, text: Callable[[Record, str], str], note: str
) -> Table:
    methods = results.methods
    rows = [[r.title, *(text(r, m) or "-" for m in methods)] for r in results.records]
    return Table(name, heading, ["Data set", *map(title, methods)], rows, note)


def _overlap(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        cells = record.under(f"select/{method}/seed=").values()
        pairs = combinations((set(cell["value"]["features"]) for cell in cells), 2)
        shares = [len(a & b) / len(a | b) for a, b in pairs]
        return f"{fmean(shares):.2f}" if shares else ""

    note = "Jaccard index, averaged over pairs of seeds. LASSO uses no random numbers."
    return _by_method(results, "overlap", "How much subsets overlap between seeds", text, note)


def _times(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        seconds = [cell["seconds"] for cell in record.under(f"select/{method}/seed=").values()]
        return f"{max(seconds):.1f}" if seconds else ""

    note = (
        "Wall-clock time of the slowest seed. Cells run side by side, on a machine that may be "
        "busy, so these are rough; make bench times things alone."
    )
    return _by_method(results, "time", "Seconds to select", text, note)


def _ablation(results: Results) -> Table:
    rows = []
    for record in results.records:
        if variants := record.under("validate/ablation/"):
            whole = record.value(f"validate/robusta_plus/seed={record.data['seeds'][0]}")
            values = {"whole": whole} | {name: cell["value"] for name, cell in variants.items()}
            rows += [
                [record.title, name, str(v["size"]), f"{v['clean']:.1f}", f"{v['attacked']:.1f}"]
                for name, v in values.items()
                if v
            ]
    header = ["Data set", "Robusta+", "Features", "Clean", "White-box"]
    note = "One seed and one training, on validation rows."
    return Table("ablation", "The parts of Robusta+", header, rows, note)


def extra_tables(results: Results) -> list[Table]:
    makers = (_overview, _sized, _seeds, agents_table, _overlap, _times, _ablation)
    return [_white_box(results, "pgd"), _white_box(results, "fgsm"), *(m(results) for m in makers)]


def measurements(results: Results) -> list[list[object]]:
    """Every figure of the comparison as a row of numbers, for a researcher's own plots."""
    header = "dataset eps attack method features measure mean low high published"
    rows: list[list[object]] = [[*header.split()]]
    for record, eps in results.rows():
        for attack in ("pgd", "fgsm"):
            for method in (*results.methods, "all"):
                if not (found := record.test(method, attack, eps)):
                    continue
                for kind, score in found.scores.items():
                    table = {"clean": "clean", record.measure: attack}.get(kind, "")
                    theirs = published(table, f"{record.dataset} {eps}", method)
                    ends = [f"{end:.2f}" for end in score.interval or ()] or ["", ""]
                    place = [record.dataset, eps, attack, method, found.size, kind]
                    rows.append([*place, f"{score.mean:.2f}", *ends, theirs or ""])
    return rows
