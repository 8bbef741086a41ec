"""How near we come to the paper, under the default reading and under the others."""

from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean

from robusta_cli.paper.records import PAPER_BASELINES, UNEXPLAINED, published
from robusta_cli.paper.report.paper_tables import average
from robusta_cli.paper.report.results import Record, Results, figure, title
from robusta_cli.paper.scores import Judgement
from robusta_cli.presentation.table import Cell, Figure, Table

SMALL = ("spambase", "isolet", "mnist")
TABLES = {"Table 8": "clean", "Table 9": "pgd", "Table 10": "fgsm"}


def _gaps(
    records: Sequence[Record], table: str, methods: Sequence[str], prefix: str
) -> Iterator[float]:
    """Yield how far each job under `prefix`, a pattern of `Record.both`, is from the paper."""
    attack = "fgsm" if table == "fgsm" else "pgd"
    kinds = ["clean"] if table == "clean" else ["precomputed", "transfer"]
    for record in records:
        for eps, method in product(record.data["eps"], methods):
            theirs = published(table, f"{record.dataset} {eps}", method)
            judged = record.both(f"{prefix}/{method}/{attack}/{eps}")
            if judged and theirs is not None and (record.dataset, method) != UNEXPLAINED:
                ours = next(filter(None, map(judged.scores.get, kinds)), None)
                if ours:
                    yield abs(ours.mean - theirs)


def _mean(gaps: Iterator[float], with_count: bool = False) -> str:
    values = list(gaps)
    if not values:
        return "-"
    text = f"{fmean(values):.1f}"
    return f"{text} ({len(values)} cells)" if with_count else text


def _groups(results: Results) -> dict[str, list[Record]]:
    small = [record for record in results.records if record.dataset in SMALL]
    groups = {record.title: [record] for record in small}
    return groups | ({"Together": small} if small[1:] else {})


def _gap_table(results: Results) -> Table:
    groups = _groups(results) | {r.title: [r] for r in results.records if r.dataset == "cifar10"}
    methods = (*PAPER_BASELINES, "robusta")
    rows = [
        [name, *(_mean(_gaps(records, table, methods, "{}"), True) for table in TABLES.values())]
        for name, records in groups.items()
    ]
    header = ["Data set", "Table 8, clean", "Table 9, PGD", "Table 10, FGSM"]
    note = "In points, on test rows, without mutual information on MNIST." + results.caveats
    return Table("gaps", "Mean absolute gap to the published figures", header, rows, note)


def _readings(results: Results) -> Table:
    names = {
        name.split("/")[0]: None for record in results.records for name in record.under("reading/")
    }
    ordered = sorted(names, key=lambda name: (name != "The default", len(name), name))
    prefixes = {name: f"reading/{name}" for name in ordered}
    prefixes |= {"A twin on the same subset (transfer)": "own twin"} if names else {}
    groups = _groups(results)
    rows = []
    for name, prefix in prefixes.items():
        gaps = (
            " / ".join(_mean(_gaps(records, t, PAPER_BASELINES, prefix)) for t in TABLES.values())
            for records in groups.values()
        )
        rows.append([name, *gaps])
    note = (
        "Mean absolute gap to Tables 8 / 9 / 10, over the paper's baselines alone, on validation "
        "rows, with two trainings. Each reading changes one thing in the default, for all methods. "
        "The default takes the scale and the twin's optimizer from the paper's words, and for each "
        "data set a batch that came near Tables 8 and 9 on these cells, which flatters it a little."
    )
    return Table("readings", "The gap under each reading", ["Reading", *groups], rows, note)


def _range(runs: list[Judgement], kind: str) -> str:
    means = [round(run.scores[kind].mean) for run in runs if kind in run.scores]
    return "–".join(map(str, sorted({min(means), max(means)}))) if means else "-"


def _headline(results: Results) -> Table:
    def ours(record: Record, method: str, eps: str) -> list[str]:
        judged = record.test(method, "pgd", eps)
        kinds = ("clean", record.measure, "white_box")
        ranges = (_range(record.by_seed(method, eps), kind) for kind in kinds)
        return [" / ".join(figure(judged, kind).text for kind in kinds), " / ".join(ranges)]

    rows = []
    for record, eps in results.rows():
        theirs = [published(t, f"{record.dataset} {eps}", "robusta") for t in ("clean", "pgd")]
        paper = " / ".join("-" if value is None else f"{value:.1f}" for value in theirs)
        rows.append(
            [
                record.row(eps),
                paper,
                *ours(record, "robusta", eps),
                *ours(record, "robusta_plus", eps),
            ]
        )
    header = [
        "Data set (ε)",
        "Robusta, published",
        "Robusta, here",
        "Its seeds",
        "Robusta+, our selector",
        "Its seeds",
    ]
    note = (
        "Accuracy in %: clean / under the paper's precomputed PGD / under white-box PGD, which is "
        "the one that a defender should go by. Figures are of the seed that is best on "
        "validation rows, beside the range of all seeds." + results.caveats
    )
    return Table("headline", "Beside the paper", header, rows, note)


def _plus(results: Results) -> Table:
    def lead(record: Record, eps: str, kind: str) -> Figure:
        means = {
            method: fmean(judged.scores[part].mean for part in ("clean", kind))
            for method in results.methods
            if (judged := record.test(method, "pgd", eps)) and kind in judged.scores
        }
        if (ours := means.pop("robusta_plus", None)) is None or not means:
            return Figure("-")
        rival = max(means, key=lambda method: means[method])
        gap = ours - means[rival]
        return Figure(f"{gap:+.1f} on {title(rival)}", value=round(gap, 2))

    rows: list[list[Cell]] = []
    for record, eps in results.rows():
        theirs = published("average", f"{record.dataset} {eps}", "robusta")
        pair = record.scores("robusta_plus", "pgd", eps)
        judged = record.test("robusta_plus", "pgd", eps)
        if pair and judged and theirs is not None:
            mean = average(pair)
            both = Figure(f"{mean.mean:.2f}", False, theirs, mean.mean, mean.interval or None)
            white_box = figure(judged, "white_box"), lead(record, eps, "white_box")
            rows.append(
                [
                    record.row(eps),
                    str(judged.size),
                    both,
                    lead(record, eps, record.measure),
                    *white_box,
                ]
            )
    header = ["Data set (ε)", "Features", "Mean of clean and precomputed", "Lead", "White-box"]
    header.append("Lead in the mean of clean and white-box")
    note = "In italics, the paper's Robusta (Table 3). A lead is over the best other method here."
    return Table("plus", "Robusta+ against the others", header, rows, note + results.caveats)


def summary_tables(results: Results) -> list[Table]:
    return [_headline(results), _gap_table(results), _plus(results), _readings(results)]
