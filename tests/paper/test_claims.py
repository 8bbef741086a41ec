"""Tables and verdicts, on planted records."""

import numpy as np
import pytest

from robusta_cli.paper.records import Judgement, Score, packed, plain
from robusta_cli.paper.report import claims
from robusta_cli.paper.report.results import Results, over_episodes
from robusta_cli.paper.report.tables import gap_table, paper_tables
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
    return Results({"mnist": record})


def row_on(words, planted):
    (row,) = [row for row in claims.verdicts_table(planted).rows if words in row[0]]
    return row


def verdict_on(words, planted):
    return row_on(words, planted)[4]


AHEAD, BEHIND = (cell(900, 600), cell(900, 500)), (cell(900, 500), cell(900, 600))
LEVEL = (cell(900, 510), cell(900, 500, shift=300))


@pytest.mark.parametrize("claim", ["best robustness", "mean accuracy", "trade-off ratio"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ((AHEAD, AHEAD, AHEAD), "Holds."),
        ((BEHIND,), "Doesn't hold."),
        ((LEVEL,), "Too close to call."),
        ((AHEAD, AHEAD, BEHIND), "Holds in part. Fails on MNIST (0.3)."),
        ((AHEAD, LEVEL), "Holds in part. Too close to call on MNIST (0.2)."),
    ],
)
def test_a_verdict_names_the_rows_against_a_claim(claim, rows, expected):
    assert verdict_on(claim, results(*rows)) == expected


def test_the_papers_own_tables_pass_each_test_of_them():
    for claim in claims.comparison_claims(claims.published_standings()):
        assert claim.paper > claim.bar, claim.quote


def test_a_lead_is_paired_on_the_same_rows():
    """One point ahead, as in LEVEL, but here on every row where the two differ."""
    row = row_on("best robustness", results((cell(900, 510), cell(900, 500))))
    assert row[3:5] == ["1.0", "Holds."]


@pytest.mark.parametrize(
    ("claim", "true", "false"),
    [
        ("competitive", (cell(880, 500), cell(900, 500)), (cell(800, 500), cell(900, 500))),
        ("up to 22", (cell(900, 800), cell(900, 500)), AHEAD),
    ],
)
def test_a_claim_with_a_margin_can_fail(claim, true, false):
    assert verdict_on(claim, results(true)) == "Holds."
    assert verdict_on(claim, results(false)) == "Doesn't hold."
    assert verdict_on("FGSM", results(true)) == "Not run."


@pytest.mark.parametrize(("gain", "verdict"), [(1, "Holds."), (0.1, "Doesn't hold.")])
def test_the_claim_about_learning_can_fail(gain, verdict):
    curve = [50 + gain * episode for episode in range(10)]
    episodes = {"clean": curve, "attacked": curve, "loss": curve}
    search = {"episodes": episodes, "best": {"loss": 0.5}, "features": [0]}
    planted = results(AHEAD, **{"select/robusta/seed=0": {"value": search}})
    assert verdict_on("in training", planted) == verdict
    assert over_episodes(search, "clean", 2) == pytest.approx([50 + 2 * gain, 50 + 7 * gain])


def test_a_cell_is_the_mean_of_its_draws():
    draws = {
        f"draws/precomputed/lasso/pgd/0.1/split={split}": cell(900, attacked)
        for split, attacked in enumerate((200, 300, 700))
    }
    assert results(AHEAD, **draws).means("pgd").iloc[0, :2].tolist() == pytest.approx([40, 60])


def test_a_cell_has_its_published_figure_or_a_failures_reason():
    failed = {"select/robusta_plus/seed=0": {"failed": "out of memory"}}
    planted = results((cell(900, 830), cell(925, 800)), **failed)
    clean, attacked = (table.rows[0][1:] for table in paper_tables(planted)[:2])
    assert [figure.bold for figure in (*clean, *attacked)] == [*[False] * 4, True, False]
    assert (attacked[0].text, attacked[0].published) == ("80.00", 77.82)
    assert attacked[2].text == "failed: out of memory"
    assert [figure.text for figure in gap_table(planted).rows[0][1:]] == ["3.9", "1.2"]


def test_names_stay_text():
    table = Table("t", "50% of $", ["char_freq_#", "=1+1"], [["<script>|{a}\\", "-3.5"]])
    assert r"char\_freq\_\# & =1+1" in table.latex() and r"50\% of \$" in table.latex()
    assert r"\textless{}script\textgreater{}\textbar{}\{a\}\textbackslash{}" in table.latex()
    assert table.csv() == "char_freq_#,'=1+1\n<script>|{a}\\,-3.5\n"
    assert r"\<script\>\|" in table.markdown()
