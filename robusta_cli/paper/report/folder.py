"""Writing the results folder: tables, figures, and the page that gathers them."""

from pathlib import Path

from robusta_cli.paper.report.claims import claims_table
from robusta_cli.paper.report.deletion_tables import deletion_tables
from robusta_cli.paper.report.extra_tables import extra_tables
from robusta_cli.paper.report.paper_tables import paper_tables
from robusta_cli.paper.report.results import Results
from robusta_cli.presentation.table import Table
from robusta_cli.store.atomic import write_atomically

INTRODUCTION = """# Results

`make tables` writes this page, and `robusta tables from=results` redraws it from `records/`.
Accuracies are percentages on the test rows unless a note says otherwise. Each method runs with
three seeds, and the run that is best on validation rows is tested with three trainings.
Every table is in `tables/` as Markdown, CSV and LaTeX.
"""
BESIDE = "Our figure comes first. The paper's, where it has one, follows *(in italics)*.\n"


def _runs(results: Results) -> Table:
    rows = []
    for record in results.records:
        machines = [cell["machine"] for cell in record.under("").values()]
        described = {
            f"{m['hardware']}; {m['device']}, {m['threads']} thread(s) a cell; "
            f"torch {m['versions']['torch']}, scikit-learn {m['versions']['scikit-learn']}"
            for m in machines
        }
        changed = " ".join(f"{key}={value}" for key, value in record.data["overrides"].items())
        failures = "; ".join(f"{name}: {why}" for name, why in list(record.failures.items())[:5])
        rows.append(
            [
                record.title,
                changed or "defaults",
                " and ".join(sorted(described)),
                failures or "none",
            ]
        )
    return Table(
        "runs", "How these were run", ["Data set", "Settings", "Machine", "Failures"], rows
    )


def write_tables(folder: Path, results: Results) -> None:
    claims, paper = claims_table(results), paper_tables(results)
    extra = [table for table in extra_tables(results) if table.rows]
    deletion = [table for table in deletion_tables(results) if table.rows]
    for table in (claims, *paper, *extra, *deletion):
        for suffix, text in {
            "md": table.markdown(),
            "csv": table.csv(),
            "tex": table.latex(),
        }.items():
            write_atomically(folder / "tables" / f"{table.name}.{suffix}", text)
    pictures = sorted(
        folder.glob("figures/*.png"), key=lambda path: (path.stem[:6] != "figure", path)
    )
    parts = [
        INTRODUCTION,
        claims.markdown(),
        "## The paper's tables\n",
        BESIDE,
        *(table.markdown(with_published=True) for table in paper),
        "## Beyond the paper\n",
        *(table.markdown() for table in (*extra, *deletion, _runs(results))),
        "## Figures\n",
        *(f"![{path.stem.replace('_', ' ')}](figures/{path.name})\n" for path in pictures),
    ]
    write_atomically(folder / "README.md", "\n".join(parts))


def write_figures(folder: Path, results: Results) -> None:
    from robusta_cli.paper.report.figures import FIGURES
    from robusta_cli.presentation.plotting import rendered

    for name, make in FIGURES.items():
        if figure := make(results):
            write_atomically(folder / "figures" / f"{name}.png", rendered(figure))
