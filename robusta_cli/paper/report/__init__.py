"""Writing the results folder: tables, figures, and the two pages that gather them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from robusta_cli.paper.plan import Pivot
from robusta_cli.paper.records import failures, finished
from robusta_cli.paper.report.claims import plus_table, removal_table, verdicts_table
from robusta_cli.paper.report.results import Results
from robusta_cli.paper.report.tables import (
    gap_table,
    measurements,
    mutual_info_table,
    paper_tables,
    readings_table,
    study_table,
    white_box_table,
)
from robusta_cli.presentation.table import Table, csv_text
from robusta_cli.store.folder import write_atomically

PAPER_PAGE = """# The paper's tables and figures

Our figures, with the published ones beneath them in *italics*. [Our own studies](studies.md) have
a page of their own. `make tables` and `make studies` write both, and `robusta tables from=results`
redraws them. `tables/` has each table as Markdown, CSV and LaTeX, and `figures/` each figure as PNG
and PDF. `tables/measurements.csv` has the comparison's figures with their 95% intervals.

Accuracies are percentages on the test rows. Each method runs with every seed, and the subset that
is best on validation rows is tested with several trainings. ± is the deviation over those, and over
the splits or seeds that a note names. **Precomputed** examples are made once, on a twin with all
features. That is the paper's measure, and a weak attack.
"""
STUDIES_PAGE = """# Our studies

What [the paper's tables](README.md) do not show. Accuracies are percentages on the test rows,
unless a note says otherwise, and SpamBase has its default split unless others are named.
**Precomputed** examples are made on a twin with all features, and **white-box** ones on the model
itself. A study keeps the subsets of its own run, which a later `make tables` may not find again.
A data set is missing from a table if [its study was not run](README.md#how-these-were-run).
"""
PAPER_FIGURES = {
    "figure2": "Figure 2: taking a transfer attack's perturbation off MNIST's pixels",
    "figure3": "Figure 3: each episode's subset over a search, as the mean and range of the seeds",
    "figure4": "Figure 4: existing scores on MNIST, on validation rows",
    "figure5": "Figure 5: accuracy against size, on validation rows",
    "figure6": "Figure 6: integrated gradients of two networks of one recipe, on MNIST",
}
OUR_FIGURES = {
    "chosen_pixels": "The pixels that each method chooses on MNIST",
    "standard_to_robust": "CIFAR-10: subsets of 30, by their number of standard features",
    "proofs": "What can be proved, on the first features of a subset",
    "deletion_curves": "Accuracy against the number of features deleted",
    "deletion_weights": "Weights under deletion: dark speaks for the second digit",
}


def _runs(results: Results) -> Table:
    rows = []
    for dataset, record in results.records.items():
        machines = [job["machine"] for job in finished(record).values()]
        described = {
            f"{m['hardware']}, {m['device']}, torch {m['versions']['torch']}, "
            f"scikit-learn {m['versions']['scikit-learn']}"
            for m in machines
        }
        changed = " ".join(f"{key}={value}" for key, value in record["overrides"].items())
        failed = [f"{name}: {why}" for name, why in failures(record).items()]
        rows.append(
            [
                results.title(dataset),
                changed or "defaults",
                "; ".join(sorted(described)),
                ", ".join(record.get("not_run", ())) or "none",
                "; ".join(failed[:5]) or "none",
            ]
        )
    header = ["Data set", "Settings", "Machines", "Studies not run", "Failures"]
    return Table("runs", "How these were run", header, rows)


def _saved(folder: Path, tables: Sequence[Table]) -> list[str]:
    """Write the tables that have rows in each format, and return their Markdown."""
    tables = [table for table in tables if table.rows]
    for table in tables:
        texts = {"md": table.markdown(), "csv": table.csv(), "tex": table.latex()}
        for suffix, text in texts.items():
            write_atomically(folder / "tables" / f"{table.name}.{suffix}", text)
    return [table.markdown() for table in tables]


def _pictures(folder: Path, captions: Mapping[str, str]) -> list[str]:
    return [
        f"### {caption}\n\n![{caption}](figures/{name}.png)\n"
        for name, caption in captions.items()
        if (folder / "figures" / f"{name}.png").exists()
    ]


def write_tables(folder: Path, results: Results, pivots: Mapping[str, Pivot]) -> None:
    near = (verdicts_table, gap_table, mutual_info_table, removal_table, readings_table)
    paper = [
        PAPER_PAGE,
        "## Tables\n",
        *_saved(folder, paper_tables(results)),
        "## Figures\n",
        *_pictures(folder, PAPER_FIGURES),
        "## What reproduces\n",
        *_saved(folder, [make(results) for make in near]),
        _runs(results).markdown(),
    ]
    write_atomically(folder / "README.md", "\n".join(paper))
    write_atomically(folder / "tables" / "measurements.csv", csv_text(measurements(results)))
    declared = [study_table(results, name, pivot) for name, pivot in pivots.items()]
    studies = [
        STUDIES_PAGE,
        "## Tables\n",
        *_saved(folder, [white_box_table(results), plus_table(results), *declared]),
        "## Figures\n",
        *_pictures(folder, OUR_FIGURES),
    ]
    write_atomically(folder / "studies.md", "\n".join(studies))


def write_figures(folder: Path, results: Results) -> None:
    from robusta_cli.paper.report.figures import FIGURES  # matplotlib takes a while
    from robusta_cli.presentation.plotting import rendered

    for name, make in FIGURES.items():
        if figure := make(results):
            for suffix in ("png", "pdf"):
                write_atomically(folder / "figures" / f"{name}.{suffix}", rendered(figure, suffix))
