"""Writing the results folder: tables, figures, and the page that gathers them."""

from itertools import chain
from pathlib import Path

from robusta_cli.paper.report.claims import claims_tables
from robusta_cli.paper.report.defence_tables import deletion_tables, proof_tables
from robusta_cli.paper.report.extra_tables import extra_tables, image_tables, measurements
from robusta_cli.paper.report.paper_tables import paper_tables
from robusta_cli.paper.report.reproduction import summary_tables
from robusta_cli.paper.report.results import Results
from robusta_cli.presentation.table import Table, csv_text
from robusta_cli.store.folder import write_atomically

INTRODUCTION = """# Results

`make tables` and `make studies` write this page. `robusta tables from=results` redraws it.
Every table is in `tables/` as Markdown, CSV and LaTeX; `tables/measurements.csv` has the
comparison's figures as numbers, with their intervals.

- Accuracies are percentages on the test rows, unless a note says otherwise. Each method runs with
  every seed, and the subset that is best on validation rows is tested with several trainings.
- Brackets hold the 95% interval over the draw of the test rows. ± is the deviation over trainings,
  which that interval leaves out.
- A study keeps the subsets of its own run, which a later `make tables` may not find again.
- A data set is missing from a table if [its study was not run](#how-these-were-run).
- *Italics* are the published figure, and our gap to it.
- **Precomputed** examples are made once, on a twin with all features. That is the paper's measure,
  and the weakest. **Transfer** attacks a twin on the same subset, **white-box** the model itself.
"""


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
                ", ".join(record.data.get("not_run", ())) or "none",
                failures or "none",
            ]
        )
    return Table(
        "runs",
        "How these were run",
        ["Data set", "Settings", "Machine", "Studies not run", "Failures"],
        rows,
    )


def write_tables(folder: Path, results: Results) -> None:
    verdicts, claims = claims_tables(results)
    headline, *summary = summary_tables(results)
    sections = {
        "What reproduces": [headline, claims, *summary],
        "The paper's tables": paper_tables(results),
        "Beyond the paper": [*extra_tables(results), *image_tables(results)],
        "Defences and proofs": proof_tables(results),
        "Feature deletion": deletion_tables(results),
    }
    sections = {heading: [t for t in tables if t.rows] for heading, tables in sections.items()}
    for table in (verdicts, *chain(*sections.values())):
        texts = {"md": table.markdown(), "csv": table.csv(), "tex": table.latex()}
        for suffix, text in texts.items():
            write_atomically(folder / "tables" / f"{table.name}.{suffix}", text)
    write_atomically(folder / "tables" / "measurements.csv", csv_text(measurements(results)))
    pictures = sorted(
        folder.glob("figures/*.png"), key=lambda path: (path.stem[:6] != "figure", path)
    )
    parts = [INTRODUCTION]
    for heading, tables in sections.items():
        if tables:
            parts += [f"## {heading}\n", *map(Table.markdown, tables)]
    parts += [
        "## Figures\n",
        *(f"![{path.stem.replace('_', ' ')}](figures/{path.name})\n" for path in pictures),
        "## Provenance\n",
        _runs(results).markdown(),
    ]
    write_atomically(folder / "README.md", "\n".join(parts))


def write_figures(folder: Path, results: Results) -> None:
    from robusta_cli.paper.report.figures import FIGURES
    from robusta_cli.presentation.plotting import rendered

    for name, make in FIGURES.items():
        if figure := make(results):
            write_atomically(folder / "figures" / f"{name}.png", rendered(figure))
