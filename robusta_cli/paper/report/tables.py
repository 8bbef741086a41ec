"""The paper's Tables 1 to 10, our gaps to them, and the tables that the studies declare."""

from collections.abc import Mapping
from functools import partial

import pandas as pd

from robusta_cli.errors import RobustaError
from robusta_cli.paper.plan import Pivot
from robusta_cli.paper.records import PAPER_BASELINES, published, why_not
from robusta_cli.paper.report.results import COMPARED, QUEUES, Results
from robusta_cli.presentation.table import Cell, Figure, Table
from robusta_cli.progress import State

BOLD_LEAD = 3  # the paper bolds a method that leads all others by this many points
BOLD_NOTE = f"Bold: leads all other columns by {BOLD_LEAD} points."
GAP_ALLOWANCE = 2
COUNTS = ("size", "standard_features", "attacked_rows", "rows")
SMALL = ["spambase", "isolet", "mnist"]
NUMBERED = {"clean": "Table 8, clean", "pgd": "Table 9, PGD", "fgsm": "Table 10, FGSM"}


def written(figures: pd.DataFrame, form: str = "{:z.1f}") -> pd.DataFrame:
    return figures.map(form.format, na_action="ignore").astype(object)


def with_deviation(texts: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    """A figure of one training has no deviation."""
    return texts + written(deviations.reindex_like(texts), " ± {:.1f}").fillna("")


def table_of(
    results: Results,
    name: str,
    heading: str,
    texts: pd.DataFrame,
    note: str = "",
    source: str = "",
    bold: pd.DataFrame | None = None,
    titles: Mapping[str, str] | None = None,
) -> Table:
    """Return a frame of texts as a table, beside the table `source` of `published.json`."""
    title = partial(results.title, titles=titles)
    rows = []
    for key, cells in texts.fillna("-").iterrows():
        labels = key if isinstance(key, tuple) else [key]
        row: list[Cell] = list(map(title, labels))
        for column, text in cells.items():
            leads = bold is not None and bold.at[key, column]
            row.append(Figure(text, leads, published(source, " ".join(labels), column)))
        rows.append(row)
    header = [title(axis).capitalize() for axis in texts.index.names]
    return Table(name, heading, [*header, *map(title, texts.columns)], rows, note)


def _explained(results: Results, texts: pd.DataFrame) -> pd.DataFrame:
    """Say in each empty cell why its method has no figure."""
    records = {row: results.records[results.rows.get(row, row)] for row in texts.index}
    reasons = {row: {m: why_not(record, m) for m in texts} for row, record in records.items()}
    return texts.fillna(pd.DataFrame(reasons).T)


def caveats(results: Results, table: str = "pgd") -> str:
    """Return what a reader of one of the comparison's tables must know of how it was made."""
    notes = []
    for dataset, frame in results.comparison.groupby("dataset", sort=False):
        name = results.title(dataset)
        drawn = frame[frame.draw != ""]
        if drawn.draw.str.startswith("split").any():
            notes.append(f"{name} is the mean over {drawn.draw.nunique()} splits.")
        elif len(drawn):
            methods = results.title(tuple(drawn.method.unique()))
            notes.append(f"{methods} on {name} is the mean over {drawn.draw.nunique()} seeds.")
        jobs = frame.job[frame.table == table]
        counts = frame[frame.job.isin(jobs)].groupby("measure").value.min()
        if table != "clean" and counts.get("attacked_rows", 0) < counts.get("rows", 0):
            notes.append(f"{name} is attacked on {counts['attacked_rows']:,.0f} of its test rows.")
        if not frame.measure.eq("precomputed").any():
            notes.append(f"{name} has no precomputed attack on record, and transfer stands in.")
        if backbone := results.records[dataset].get("overrides", {}).get("backbone"):
            notes.append(f"{name} was run with backbone={backbone}.")
    equal = results.select("weights/precomputed/equal weights/{seed}")
    if len(equal):
        means = equal.groupby("measure").value.mean()
        notes.append(
            "On CIFAR-10, Robusta weighs its Gaussian error more than the natural one. With equal "
            f"weights it has {means['clean']:.1f} clean and {means['precomputed']:.1f} under PGD."
        )
    return " ".join(notes)


def _accuracy_table(
    results: Results,
    name: str,
    heading: str,
    means: pd.DataFrame,
    source: str,
    spread: bool = False,
) -> Table:
    texts = written(means, "{:.2f}")
    if spread:
        texts = with_deviation(written(means), results.means(source, how="std"))
    second_best = means.apply(lambda row: row.nlargest(2).min(), axis=1)
    bold = means.sub(second_best, axis=0) >= BOLD_LEAD
    note = BOLD_NOTE
    if source == "ratio":
        bold = None
        note = "The closer to 1, the better."
    if source == "average" and "mnist" in results.records:
        note += " Under LASSO on MNIST, the paper prints the means of mutual information."
    note += " " + caveats(results, source if source in ("clean", "white_box") else "pgd")
    return table_of(results, name, heading, _explained(results, texts), note, source, bold)


def best_training(results: Results, dataset: str) -> State:
    """The paper wants training and validation accuracy not to diverge; among those, the best."""
    readings = [
        {"rate": job["value"]["rate"], "gap": reading["fit"] - reading["validation"], **reading}
        for name, job in sorted(results.records[dataset]["cells"].items())
        if name.startswith("grid/") and "value" in job
        for reading in job["value"]["readings"]
    ]
    least = max(0, min((reading["gap"] for reading in readings), default=0))
    close = [reading for reading in readings if reading["gap"] <= least + GAP_ALLOWANCE]
    return max(close, key=lambda reading: reading["validation"], default={})


def _by_dataset(results: Results, rows: list, columns: list[str]) -> pd.DataFrame:
    index = pd.Index(results.records, name="dataset")
    return pd.DataFrame(rows, index, dtype=float).reindex(columns=columns)


def actions(results: Results) -> pd.DataFrame:
    """Return how often the winning episode took from each queue."""
    episodes = [results.value(name, "best/robusta").get("best", {}) for name in results.records]
    counts = [dict(zip(QUEUES, e.get("action_counts", ()), strict=False)) for e in episodes]
    return _by_dataset(results, counts, list(QUEUES))


def paper_tables(results: Results) -> list[Table]:
    accuracies = partial(_accuracy_table, results)
    counts = partial(table_of, results)
    clean = results.means("clean")
    pgd = results.means("pgd")
    sizes = results.means("size").groupby(results.rows, sort=False).first().rename_axis("dataset")
    training = [best_training(results, name) for name in results.records]
    return [
        accuracies("table01", "Clean accuracy", clean, "clean"),
        accuracies("table02", "Accuracy under precomputed PGD", pgd, "pgd"),
        accuracies("table03", "Mean of clean and attacked accuracy", (clean + pgd) / 2, "average"),
        accuracies("table04", "Clean divided by attacked accuracy", clean / pgd, "ratio"),
        counts(
            "table05",
            "Actions in the winning episode",
            written(actions(results), "{:g}"),
            source="actions",
        ),
        counts(
            "table06",
            "Number of features",
            _explained(results, written(sizes, "{:g}")),
            "The baselines are run at the paper's sizes, or at its Robusta's where it gives none. "
            "Robusta chooses its own size, and Robusta+ at most that of the paper's Robusta.",
            "size",
        ),
        counts(
            "table07",
            "The classifier's rate and epochs",
            written(_by_dataset(results, training, ["rate", "epochs", "validation"]), "{:.3g}"),
            "Searched on Robusta's subset, over rates 0.01 to 0.1 and 10 to 50 epochs: the best "
            f"validation accuracy whose gap to training is within {GAP_ALLOWANCE} points of the "
            "least. All other tables use the paper's values.",
            "training",
            titles={"rate": "Rate", "epochs": "Epochs", "validation": "Validation accuracy"},
        ),
        accuracies("table08", "Clean accuracy, with its deviation", clean, "clean", True),
        accuracies(
            "table09", "Accuracy under precomputed PGD, with its deviation", pgd, "pgd", True
        ),
        accuracies(
            "table10", "Accuracy under precomputed FGSM", results.means("fgsm"), "fgsm", True
        ),
    ]


def white_box_table(results: Results) -> Table:
    means = results.means("white_box")
    heading = "Accuracy under white-box PGD"
    return _accuracy_table(results, "white_box_pgd", heading, means, "white_box", True)


def _gaps(frame: pd.DataFrame, *axes: str) -> pd.DataFrame:
    """Return how far each cell is from its published figure, but mutual information on MNIST."""
    frame = frame.query("dataset != 'mnist' or method != 'mutual_info'")
    cells = frame.groupby([*axes, "dataset", "row", "method", "table"])
    gaps = cells.value.mean() - cells.published.mean()
    return gaps.dropna().abs().rename("value").reset_index()


def gap_table(results: Results) -> Table:
    gaps = _gaps(results.comparison)
    together = gaps[gaps.dataset.isin(SMALL)].assign(dataset="All but CIFAR-10")
    means = results.pivot(pd.concat([gaps, together]), ["dataset"], ["table"])
    heading = "Mean absolute gap to the published figures"
    note = "In points, on test rows, without mutual information on MNIST."
    return table_of(results, "gaps", heading, written(means), note, titles=NUMBERED)


def readings_table(results: Results) -> Table:
    readings = results.compared("reading/{reading}/{method}/{attack}/{eps}", method=PAPER_BASELINES)
    own_twin = results.compared("own twin/{method}/{attack}/{eps}")
    own_twin["reading"] = "Twin on the same subset"
    gaps = _gaps(pd.concat([readings, own_twin]), "reading")
    by_dataset = gaps[gaps.table == "pgd"].assign(table=gaps.dataset)
    titles = {"The default": "The default", "Batch 256": "Batch 256"} | NUMBERED
    means = results.pivot(pd.concat([gaps, by_dataset]), ["reading"], ["table"], titles=titles)
    note = (
        "Mean absolute gap to the paper's baselines, on validation rows, with two trainings; under "
        "PGD also for each data set. Each reading changes one thing in the default, for all "
        "methods. The default takes the scale and the twin's optimizer from the paper's words, and "
        "for each data set a batch that came near these very cells, which flatters it a little."
    )
    heading = "The gap under each reading"
    return table_of(results, "readings", heading, written(means), note, titles=titles)


def mutual_info_table(results: Results) -> Table:
    frame = results.compared(COMPARED, dataset=["mnist"], method=["mutual_info", "mutual_info_10"])
    frame = frame[frame.table.isin(NUMBERED)]
    theirs = frame.assign(method="published", value=frame.published)
    texts = written(results.pivot(pd.concat([frame, theirs]), ["row", "method"], ["table"]))
    heading = "Mutual information on MNIST, at the paper's size and at ten features"
    return table_of(results, "mutual_info", heading, texts, titles=NUMBERED)


def study_table(results: Results, name: str, pivot: Pivot) -> Table:
    frame = results.select(*pivot.jobs, measure=pivot.measures, **pivot.only)
    for axis in {*pivot.rows, *pivot.columns}.difference(frame.columns):
        raise RobustaError(f"The table {name} uses the axis {axis}, which its jobs do not name.")
    aggregate = partial(results.pivot, frame, pivot.rows, pivot.columns, titles=pivot.titles)
    means = aggregate()
    texts = written(means)
    if pivot.deviation:
        texts = with_deviation(texts, aggregate("std"))
    counts = [column for column in means if column in COUNTS]
    texts[counts] = written(means[counts].round(1), "{:,g}")
    return table_of(
        results, name, pivot.title, texts, pivot.note, pivot.published, titles=pivot.titles
    )


def measurements(results: Results) -> list[list]:
    """Return every figure of the comparison as a row of numbers, for a researcher's own plots."""
    frame = results.comparison[~results.comparison.measure.isin(COUNTS)]
    cells = frame.groupby(["dataset", "eps", "attack", "method", "measure"], sort=False)
    means = cells[["features", "value", "low", "high", "published"]].mean().round(2)
    means = written(means, "{:g}").fillna("").reset_index().rename(columns={"value": "mean"})
    means.insert(4, "features", means.pop("features"))
    return [list(means), *means.to_numpy().tolist()]
