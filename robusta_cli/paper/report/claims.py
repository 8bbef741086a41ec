"""The paper's claims, each with a verdict worked out from the records."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from robusta_cli.paper.records import PAPER_BASELINES, all_published, unpacked
from robusta_cli.paper.report.results import COMPARED, Results, replaced
from robusta_cli.paper.report.tables import actions, table_of, written
from robusta_cli.presentation.intervals import paired
from robusta_cli.presentation.table import Table

MEASURED = ("clean", "pgd", "fgsm", "white_box")
ORDERS = {"highest": "Highest IG first", "random": "At random", "lowest": "Lowest IG first"}
TOP_40 = {"40 pixels": 40, "40% of the pixels": 314}  # two readings of Figure 2's "top 40"


def cases_of(
    figure: pd.Series, low: pd.Series | None = None, high: pd.Series | None = None
) -> pd.DataFrame:
    """Return the cases that bear on a claim: a figure each, and the range that it may lie in."""
    cases = pd.DataFrame({"figure": figure, "low": low, "high": high}, dtype=float)
    return cases.dropna(subset="figure").ffill(axis=1)


@dataclass
class Standings:
    """One method against the others: each table's means, and the 95% margin of each lead."""

    method: str
    means: dict[str, pd.DataFrame]
    margins: dict[str, pd.DataFrame]

    def __post_init__(self) -> None:
        for tables in (self.means, self.margins):
            # The mean of two margins is wide enough, however the two accuracies correlate.
            tables["average"] = (tables["clean"] + tables["pgd"]) / 2
            # The paper's trade-off ratio upside down, which stays finite.
            tables["kept"] = 100 * tables["pgd"] / self.means["clean"]

    def leads(self, table: str, rivals: Sequence[str] = PAPER_BASELINES) -> pd.DataFrame:
        """Return, for each row, the lead over the best rival."""
        means = self.means[table]
        lead = means.reindex(columns=rivals).rsub(means[self.method], axis=0)
        margin = self.margins[table].reindex_like(lead)
        return cases_of(lead.min(axis=1), (lead - margin).min(axis=1), (lead + margin).min(axis=1))


def published_standings() -> Standings:
    means = {table: pd.DataFrame(all_published()[table]).T for table in ("clean", "pgd", "fgsm")}
    return Standings("robusta", means, {table: 0 * means[table] for table in means})


def _margin(results: Results, cells: list[pd.DataFrame]) -> float:
    """Return the 95% margin of one cell's lead over another: over their draws if they have
    several, or else paired on the test rows. A record without rows gives none."""
    draws = [cell.groupby("draw").value.mean() for cell in cells]
    count = max(map(len, draws))
    if count > 1:
        return stdtrit(count - 1, 0.975) * math.hypot(*np.nan_to_num([d.sem() for d in draws]))
    shares = []
    for cell in cells:
        first = cell.iloc[0]
        counts = results.value(first.dataset, first.job).get("counts")
        if not counts:
            return 0
        shares.append(unpacked(counts[first.measure]) / len(cell))
    lead = paired(*shares)
    return (lead.high - lead.low) / 2


def standings(results: Results, method: str, frame: pd.DataFrame) -> Standings:
    means = {table: results.means(table, frame) for table in MEASURED}
    margins = {table: 0 * means[table] for table in MEASURED}
    cells = dict(iter(frame.groupby(["table", "row", "method"])))
    for table, row, rival in product(MEASURED, results.rows, results.methods):
        both = [(table, row, method), (table, row, rival)]
        if cells.keys() >= set(both):
            margins[table].at[row, rival] = _margin(results, [cells[key] for key in both])
    return Standings(method, means, margins)


class Claim(NamedTuple):
    quote: str
    measure: str  # what the two figures are
    paper: float
    cases: pd.DataFrame
    bar: float  # which every case must pass
    why: str


def verdict(claim: Claim, results: Results) -> str:
    cases = claim.cases
    if cases.empty:
        return "Not run."
    passes = cases.low > claim.bar
    fails = cases.high < claim.bar
    if passes.all():
        return "Holds."
    if fails.all():
        return "Doesn't hold."
    if not (passes | fails).any():
        return "Too close to call."
    sentences = ["Holds in part." if passes.any() else "Doesn't hold."]
    for words, where in (("Fails on", fails), ("Too close to call on", ~passes & ~fails)):
        if where.any():
            sentences.append(f"{words} {results.title(tuple(cases.index[where]))}.")
    return " ".join(sentences)


def comparison_claims(ours: Standings) -> list[Claim]:
    """Return the claims about Tables 1 to 4 and 10. The paper's figure comes by the same test."""
    paper = published_standings()

    def claim(
        quote: str,
        measure: str,
        table: str,
        why: str,
        bar: float = 0,
        rivals: Sequence[str] = PAPER_BASELINES,
    ) -> Claim:
        theirs = paper.leads(table, rivals).figure.min()
        return Claim(quote, measure, theirs, ours.leads(table, rivals), bar, why)

    leads = ours.leads("pgd")
    return [
        claim(
            "“always achieves the best robustness”",
            "Least lead under PGD",
            "pgd",
            "On SpamBase the lead comes from having fewer features, and on Isolet LASSO is level.",
        ),
        claim(
            "“consistently more robust against FGSM”",
            "Least lead under FGSM",
            "fgsm",
            "As under PGD.",
        ),
        Claim(
            "“improve the model robustness by up to 22%”",
            "Greatest lead under PGD",
            paper.leads("pgd").figure.max(),
            leads.nlargest(1, "figure"),
            22,
            "It rests on CIFAR-10, and there on a heavier Gaussian weight: with equal weights "
            "there is no lead.",
        ),
        # Section 5.4 sets apart the methods without "reasonable robustness".
        claim(
            "“maintains competitive performance”",
            "Least lead in clean accuracy over LASSO and Concrete; the bar is -5",
            "clean",
            "Our robust CIFAR-10 backbone is far less accurate than the paper's, and Robusta "
            "draws on it.",
            bar=-5,
            rivals=["lasso", "concrete"],
        ),
        claim(
            "“always the best” in the mean accuracy",
            "Least lead in that mean",
            "average",
            "Our Robusta is less accurate on MNIST, and less robust on Isolet, than the paper's.",
        ),
        claim(
            "“always the best” in the trade-off ratio",
            "Least lead in the share of clean accuracy that is kept under PGD",
            "kept",
            "On SpamBase a baseline of one feature may answer one class, and so lose nothing. "
            "On Isolet, LASSO keeps more.",
            rivals=["stability", "lasso", "concrete"],  # Table 4 leaves mutual information out
        ),
    ]


def removal_heights(results: Results) -> pd.DataFrame:
    """Return how many of Figure 2's examples become benign, under each reading of its text."""
    study = results.value("mnist", "attributions")
    heights = {}
    for (top, pixels), ranking in product(TOP_40.items(), ("", " by row")):
        if pixels in study.get("removed", ()):
            curves = study["removal"]
            place = study["removed"].index(pixels)
            heights[top + ranking] = [
                curves.get(order + ranking, curves[order])["benign"][place] for order in ORDERS
            ]
    return pd.DataFrame(heights, ORDERS, dtype=float).T.rename_axis("reading")


def _study_claims(results: Results) -> list[Claim]:
    gains = (
        results.select("select/robusta/{seed}", measure=["gain"])
        .groupby("dataset", sort=False)
        .value
    )
    favourites = actions(results).dropna().idxmax(axis=1)
    queues = {"all": favourites.nunique()} if len(favourites) > 1 else {}
    heights = removal_heights(results).filter(["40% of the pixels"], axis=0)
    curves = results.select("metric precomputed/{metric}/{size}", measure=["precomputed"])
    peak = curves.sort_values("value").groupby("metric").last()
    end = curves.sort_values("features").groupby("metric").last()
    maps = pd.DataFrame(results.value("mnist", "attributions").get("maps", {}))
    return [
        Claim(
            "“the improvement varies from 5% to 50%” in training",
            "Least gain in accuracy, from the first fifth of the episodes to the last",
            5,
            cases_of(gains.mean(), gains.min(), gains.max()),
            5,
            "Only on CIFAR-10 do the queues differ much in worth, so elsewhere the agent has "
            "little to learn.",
        ),
        Claim(
            "“the RL agent relies on different metrics”",
            "Queues that are some data set's favourite",
            pd.DataFrame(all_published()["actions"]).idxmax().nunique(),
            cases_of(pd.Series(queues)),
            1,
            "As many, though not the same ones.",
        ),
        Claim(
            "Pixels of high IG matter more than random ones, and those more than the lowest",
            "Lesser step between the three, in examples that become benign",
            40,
            cases_of(heights.diff(-1, axis=1).min(axis=1)),
            0,
            "The order is the paper's. The steps depend on how “top 40” is read.",
        ),
        Claim(
            "“~90% adversarial examples become benign”",
            "Their share; the bar is 80",
            90,
            cases_of(heights.highest),
            80,
            "We rank pixels by their mean over images, as the paper's formula does. Ranking "
            "within each image reaches the paper's height.",
        ),
        Claim(
            "“as more features are selected, … the robustness drops”",
            "Least fall from a score's peak to all features",
            np.nan,
            cases_of(peak.value - end.value, peak.low - end.high, peak.high - end.low),
            0,
            "The paper shows curves, and gives no figure.",
        ),
        Claim(
            "“similar IG attributions” across networks and attacks",
            "Least correlation of two maps, in %; the bar is 80",
            np.nan,
            cases_of(100 * maps.corr().min().nsmallest(1)),
            80,
            "The paper shows maps and gives no figure, so the bar is ours. The maps look alike, "
            "but two networks agree far less than two attacks on one network do.",
        ),
    ]


def verdicts_table(results: Results) -> Table:
    at_equal_size = results.compared(f"equal size/{COMPARED}/{{draw}}")
    ours = standings(results, "robusta", replaced(results.comparison, at_equal_size))
    rows = []
    for claim in (*comparison_claims(ours), *_study_claims(results)):
        figures = written(pd.DataFrame([claim.paper, claim.cases.figure.min()])).fillna("-")[0]
        why = claim.why if len(claim.cases) else ""
        rows.append([claim.quote, claim.measure, *figures, verdict(claim, results), why])
    header = ["Claim", "Measured as", "Paper", "Ours", "Verdict", "Why they differ"]
    note = (
        "A lead is Robusta's, in points, over the best of the paper's baselines; on SpamBase they "
        "have as many features as Robusta. The reasons are those found with the default settings."
    )
    return Table("verdicts", "The paper's claims", header, rows, note)


def removal_table(results: Results) -> Table:
    heading = "Adversarial examples that become benign, under each reading of “top 40”"
    note = (
        "In %, on MNIST, under a transfer attack. Pixels are ranked by their mean IG, as in the "
        "paper's formula, or by row: within each image."
    )
    texts = written(removal_heights(results), "{:.0f}")
    return table_of(results, "removal", heading, texts, note, "removal", titles=ORDERS)


def plus_table(results: Results) -> Table:
    plus = standings(results, "robusta_plus", results.comparison)
    leads = {table: plus.leads(table, results.methods[:-1]) for table in ("average", "white_box")}
    texts = written(pd.concat(leads, axis=1), "{:+z.1f}").rename_axis("row")
    titles = {"average": "Mean accuracy", "figure": "lead", "low": "from", "high": "to"}
    note = (
        "Its lead in points over the best other method, with the 95% interval: in the mean of "
        "clean and precomputed accuracy, and under white-box PGD."
    )
    return table_of(results, "plus", "Robusta+ against the others", texts, note, titles=titles)
