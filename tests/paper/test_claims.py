"""Tables and verdicts, on planted records."""

import numpy as np
import pytest
from robusta_cli.paper.report.paper_tables import paper_tables
from robusta_cli.paper.report.reproduction import summary_tables

from robusta_cli.paper.records import Judgement, Score, packed, plain
from robusta_cli.paper.report.claims import claims_tables
from robusta_cli.paper.report.results import Results, Search
from robusta_cli.presentation.table import Table

ROWS = 1000


def cell(clean, attacked, shift=0):
    """So many rows in 1,000 are right, counted from row `shift`."""
    scores = {
        kind: Score.of(np.roll(np.arange(ROWS) < count, shift)[None])
        for kind, count in (("clean", clean), ("precomputed", attacked))
    }
    counts = {kind: packed(score.counts) for kind, score in scores.items()}
    return {"value": plain(Judgement(scores, 5, ROWS, ROWS).state()) | {"counts": counts}}


def results(*rows, **others):
    """Each row is Robusta's cell and LASSO's, at the next of MNIST's budgets."""
    budgets = ["0.1", "0.2", "0.3"][: len(rows)]
    cells = {
        f"precomputed/{method}/pgd/{eps}": each
        for eps, row in zip(budgets, rows, strict=True)
        for method, each in zip(("robusta", "lasso"), row, strict=True)
    }
    record = {
        "dataset": "mnist",
        "eps": budgets,
        "baselines": ["lasso"],
        "seeds": [0, 1],
        "cells": cells | others,
    }
    return Results.of({"mnist": record})


def verdict_on(words, planted):
    (row,) = [row for row in claims_tables(planted)[0].rows if words in row[0]]
    return row[1]


AHEAD, BEHIND = (cell(900, 600), cell(900, 500)), (cell(900, 500), cell(900, 600))
LEVEL = (cell(900, 510), cell(900, 500, shift=300))


@pytest.mark.parametrize("claim", ["most robust under PGD", "best mean", "trade-off ratio"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ((AHEAD, AHEAD, AHEAD), "Holds. Ahead in 3 rows of 3."),
        ((AHEAD, AHEAD, BEHIND), "Doesn't hold. Ahead in 2 rows of 3, and behind in 1."),
        ((AHEAD, LEVEL), "Ahead in 1 row of 2, and too close to call in 1."),
        ((BEHIND, LEVEL), "Doesn't hold. Behind in 1 row of 2, and too close to call in 1."),
    ],
)
def test_one_row_against_always_refutes_it(claim, rows, expected):
    assert verdict_on(claim, results(*rows)) == expected


@pytest.mark.parametrize(("other", "said"), [(550, False), (450, True)])
def test_a_verdict_and_the_headline_show_the_other_seeds(other, said):
    seeds = {
        f"seeds/precomputed/robusta/seed={seed}": cell(900, attacked)
        for seed, attacked in enumerate((600, other))
    }
    planted = results(AHEAD, **seeds)
    assert verdict_on("under PGD", planted).endswith("The seeds disagree in 1.") == said
    assert summary_tables(planted)[0].rows[0][3] == f"90 / {other // 10}–60 / -"


def test_a_lead_is_paired_on_the_same_rows():
    """One point ahead, as in LEVEL, but here on every row where the two differ."""
    assert verdict_on("under PGD", results((cell(900, 510), cell(900, 500)))).startswith("Holds")


@pytest.mark.parametrize(
    ("claim", "true", "false"),
    [
        ("competitive", (cell(880, 500), cell(900, 500)), (cell(800, 500), cell(900, 500))),
        ("gains up to", (cell(900, 800), cell(900, 500)), AHEAD),
    ],
)
def test_a_claim_with_a_margin_can_fail(claim, true, false):
    assert verdict_on(claim, results(true)).startswith("Holds. True in 1")
    assert verdict_on(claim, results(false)).startswith("Doesn't hold. False in 1")
    assert verdict_on("under FGSM", results(true)) == "Not run."


@pytest.mark.parametrize(("gain", "word"), [(1, "Holds"), (-1, "Doesn't hold")])
def test_the_claims_about_learning_can_fail(gain, word):
    def search(gain):
        curve = [50 + gain * episode for episode in range(10)]
        episodes = {"clean": curve, "attacked": curve}
        return {"value": {"episodes": episodes, "best": {"loss": 0.5 - gain / 10}}}

    planted = results(
        AHEAD, **{"select/robusta/seed=0": search(gain), "select/control/seed=0": search(0)}
    )
    assert verdict_on("Training improves", planted).startswith(word)
    assert verdict_on("random policy", planted).startswith(word)
    assert Search(search(1)["value"]).means("clean", 5) == [50.5, 52.5, 54.5, 56.5, 58.5]


def test_a_cell_shows_its_interval_its_gap_and_a_failures_reason():
    failed = {"select/robusta_plus/seed=0": {"failed": "out of memory"}}
    planted = results((cell(900, 830), cell(925, 800)), **failed)
    clean, attacked = (table.rows[0][1:] for table in paper_tables(planted)[:2])
    assert [figure.bold for figure in (*clean, *attacked)] == [*[False] * 4, True, False]
    assert attacked[0].markdown() == r"80.00 \[77.4, 82.4\]<br>*77.82, gap +2.18*"  # Wilson's
    assert attacked[2].text == "failed: out of memory"
    gaps = next(table for table in summary_tables(planted) if table.name == "gaps")
    assert gaps.rows == [["MNIST", "3.9 (2 cells)", "1.2 (2 cells)", "-"]]


def test_names_stay_text():
    table = Table("t", "50% of $", ["char_freq_#", "=1+1"], [["<script>|{a}\\", "-3.5"]])
    assert r"char\_freq\_\# & =1+1" in table.latex() and r"50\% of \$" in table.latex()
    assert r"\textless{}script\textgreater{}\textbar{}\{a\}\textbackslash{}" in table.latex()
    assert table.csv() == "char_freq_#,'=1+1\n<script>|{a}\\,-3.5\n"
    assert r"\<script\>\|" in table.markdown()
