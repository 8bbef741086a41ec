"""The paper's claims, each with a verdict worked out from the records."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import correlation, fmean
from typing import Literal, NamedTuple

from robusta_cli.paper.records import PAPER_BASELINES
from robusta_cli.paper.report.results import QUEUES, Pair, Results, Search, searches
from robusta_cli.paper.scores import Score
from robusta_cli.presentation.intervals import Interval, paired
from robusta_cli.presentation.table import Table
from robusta_cli.progress import State

COMPETITIVE = 5  # points of clean accuracy
LARGEST_GAIN = 22
LEAST_IMPROVEMENT = 5
ALIKE = 0.8  # correlation between two heat maps
FIGURE_2 = {"highest": 90, "random": 50, "lowest": 0}  # percent that turn benign, as published
NEAR = 10  # points, for figures that the paper reads off a plot
Outcome = Literal["yes", "level", "no"]


class Finding(NamedTuple):
    outcome: Outcome
    evidence: str
    unsteady: bool = False  # the seeds fall on both sides of the bar


Findings = Iterator[Finding]
Lead = Callable[[Pair, Pair], Interval]


class Claim(NamedTuple):
    find: Callable[[Results], Findings]
    unit: str = "case"
    words: tuple[str, str] = ("true", "false")


def verdict(findings: Sequence[Finding], claim: Claim) -> str:
    """One case against a claim is enough to refute it."""
    if not findings:
        return "Not run."
    words = {"yes": claim.words[0], "no": claim.words[1], "level": "too close to call"}
    counts: Counter[str] = Counter(finding.outcome for finding in findings)
    present = [outcome for outcome in words if counts[outcome]]
    parts = [f"{words[outcome]} in {counts[outcome]}" for outcome in present]
    plural = "s" if counts[present[0]] > 1 else ""
    parts[0] = f"{parts[0].capitalize()} {claim.unit}{plural} of {len(findings)}"
    if len(parts) > 1:
        parts[-1] = f"and {parts[-1]}"
    text = ", ".join(parts) + "."
    if unsteady := sum(finding.unsteady for finding in findings):
        text += f" The seeds disagree in {unsteady}."
    if counts["no"]:
        return f"Doesn't hold. {text}"
    return text if counts["level"] else f"Holds. {text}"


def _finding(holds: bool, evidence: str) -> Finding:
    return Finding("yes" if holds else "no", evidence)


def above(lead: Interval, bar: float = 0) -> Outcome:
    if lead.low > bar:
        return "yes"
    return "no" if lead.high < bar else "level"


def lead_text(lead: Interval) -> str:
    ends = f" [{lead.low:+.1f}, {lead.high:+.1f}]" if lead.high > lead.low else ""
    return f"{lead.mean:+.1f}{ends}"


def lead_of(ours: Score, theirs: Score, scales: Sequence[float] = (1, 1)) -> Interval:
    """Paired on the same rows. A record of release 0.1 has no rows, and so gets no interval."""
    if ours.shares is None or theirs.shares is None:
        return Interval(*[ours.mean * scales[0] - theirs.mean * scales[1]] * 3)
    return paired(ours.shares * scales[0], theirs.shares * scales[1])


def _clean(ours: Pair, theirs: Pair) -> Interval:
    return lead_of(ours.clean, theirs.clean)


def _attacked(ours: Pair, theirs: Pair) -> Interval:
    return lead_of(ours.attacked, theirs.attacked)


def _average(ours: Pair, theirs: Pair) -> Interval:
    return Interval(*map(fmean, zip(_clean(ours, theirs), _attacked(ours, theirs), strict=True)))


def _share_kept(ours: Pair, theirs: Pair) -> Interval:
    """Table 4's ratio upside down, which stays finite."""
    scales = [100 / (pair.clean.mean or 100) for pair in (ours, theirs)]
    return lead_of(ours.attacked, theirs.attacked, scales)


def _leads(
    results: Results, lead: Lead, attack: str
) -> Iterator[tuple[str, list[Interval], list[float]]]:
    """Yield, for each row, Robusta's leads over the paper's baselines, the least first, and the
    least lead of each seed's subset."""
    for record, eps in results.rows():
        ours = record.scores("robusta", attack, eps)
        pairs = (record.scores(m, attack, eps) for m in PAPER_BASELINES if m in results.baselines)
        rivals = list(filter(None, pairs))
        if ours and rivals:
            row = record.row(eps) if record.data["eps"][1:] else record.title
            runs = record.by_seed("robusta", eps) if attack == "pgd" else []
            seeds = [Pair(run.scores["clean"], run.scores[record.measure]) for run in runs]
            least = [min(lead(seed, rival).mean for rival in rivals) for seed in seeds]
            yield row, sorted(lead(ours, rival) for rival in rivals), least


def _beats(lead: Lead, attack: str = "pgd", by: float = 0) -> Claim:
    def findings(results: Results) -> Findings:
        for row, leads, seeds in _leads(results, lead, attack):
            outcome = min((above(gap, by) for gap in leads), key=("no", "level", "yes").index)
            unsteady = bool(seeds) and min(seeds) <= by < max(seeds)
            span = f" (seeds {min(seeds):+.1f} to {max(seeds):+.1f})" if unsteady else ""
            yield Finding(outcome, f"{row} {lead_text(leads[0])}{span}", unsteady)

    return Claim(findings, "row", ("true", "false") if by else ("ahead", "behind"))


def _largest_gain(results: Results) -> Findings:
    if rows := [(leads[0], row) for row, leads, _ in _leads(results, _attacked, "pgd")]:
        lead, row = max(rows)
        yield Finding(above(lead, LARGEST_GAIN), f"at most {lead_text(lead)}, on {row}")


def _over_seeds(name: str, gains: list[float], bar: float) -> Finding:
    span = Interval(fmean(gains), min(gains), max(gains))
    return Finding(above(span, bar), f"{name} {lead_text(span)}", span.low <= bar < span.high)


def _improves(results: Results) -> Findings:
    def gain(search: Search) -> float:
        return fmean(search.last(kind) - search.first(kind) for kind in ("clean", "attacked"))

    for record in results.records:
        if runs := searches(record, "robusta"):
            yield _over_seeds(record.title, list(map(gain, runs.values())), LEAST_IMPROVEMENT)


def _beats_chance(results: Results) -> Findings:
    for record in results.records:
        agent = searches(record, "robusta")
        control = searches(record, "control")
        if gains := [100 * (control[s].best - agent[s].best) for s in agent if s in control]:
            yield _over_seeds(record.title, gains, 0)


def _different_queues(results: Results) -> Findings:
    runs = {r.title: r.selection("robusta").get("best") for r in results.records}
    counts = {name: run["action_counts"] for name, run in runs.items() if run}
    favourites = {name: list(QUEUES.values())[c.index(max(c))] for name, c in counts.items()}
    if len(favourites) > 1:
        listed = ", ".join(f"{name} {queue}" for name, queue in favourites.items())
        yield _finding(len(set(favourites.values())) > 1, listed)


def _attributions(results: Results) -> Iterator[State]:
    return (value for record in results.records if (value := record.value("attributions")))


def _disarms(pixels: int) -> Claim:
    def findings(results: Results) -> Findings:
        for study in _attributions(results):
            for order, theirs in FIGURE_2.items() if pixels in study["removed"] else ():
                ours = study["removal"][order]["benign"][study["removed"].index(pixels)]
                yield _finding(
                    abs(ours - theirs) <= NEAR, f"{order} {ours:.0f}% (paper: {theirs}%)"
                )

    return Claim(findings)


def _maps_alike(results: Results) -> Findings:
    for study in _attributions(results):
        (first, reference), *others = study["maps"].items()
        for name, values in others:
            alike = correlation(reference, values)
            yield _finding(alike >= ALIKE, f"{first} with {name}: r = {alike:.2f}")


def _metrics_fail(results: Results) -> Findings:
    for record in results.records:
        for metric in ("mi", "tree", "f", "ig"):
            prefix = f"metric precomputed/{metric}/"
            points = filter(
                None, (record.judgement(prefix + size) for size in record.under(prefix))
            )
            if curve := [j.scores["precomputed"] for j in sorted(points, key=lambda j: j.size)]:
                peak = max(curve, key=lambda score: score.mean)
                last = curve[-1]
                assert peak.interval and last.interval
                apart = peak.interval[0] > last.interval[1]
                outcome: Outcome = "yes" if apart else "level"
                if peak is last:
                    outcome = "no"
                name = QUEUES.get(metric, "IG")
                yield Finding(outcome, f"{name} ends {peak.mean - last.mean:.1f} below its peak")


CLAIMS = {
    "Robusta is always the most robust under PGD (Table 2)": _beats(_attacked),
    "It is also under FGSM (Table 10)": _beats(_attacked, "fgsm"),
    f"It gains up to {LARGEST_GAIN} points of robustness": Claim(_largest_gain),
    f"Its clean accuracy is competitive: within {COMPETITIVE} points": _beats(
        _clean, by=-COMPETITIVE
    ),
    "It always has the best mean accuracy (Table 3)": _beats(_average),
    "It always has the best trade-off ratio (Table 4)": _beats(_share_kept),
    f"Training improves the subsets by {LEAST_IMPROVEMENT} points or more (Figure 3)": Claim(
        _improves, "data set"
    ),
    "Learning finds a lower loss than a random policy (implied)": Claim(_beats_chance, "data set"),
    "The agent favours different queues on different data (Table 5)": Claim(_different_queues),
    "Figure 2, if its “top 40” are 40 pixels": _disarms(40),
    "Figure 2, if they are 40% of the pixels": _disarms(314),
    "Existing metrics lose robustness as features are added (Figure 4)": Claim(
        _metrics_fail, "metric"
    ),
    f"IG maps are alike across networks and attacks: r of {ALIKE} or more (Figure 6)": Claim(
        _maps_alike, "pair"
    ),
}


def claims_tables(results: Results) -> list[Table]:
    rows = []
    for text, claim in CLAIMS.items():
        findings = list(claim.find(results))
        evidence = "; ".join(finding.evidence for finding in findings)
        rows.append([text, verdict(findings, claim), evidence])
    note = (
        "A signed figure is Robusta's lead in points over the best of the paper's baselines, with "
        "its 95% interval on the same rows; for Table 4, in the share of clean accuracy that is "
        "kept. For the two claims about learning it is the gain, with its range over the seeds. "
        f"Too close to call: the interval covers the bar. Figure 2 holds within {NEAR} points."
    )
    short = "A row is a data set at one budget. Too close to call: within the 95% interval."
    return [
        Table("verdicts", "The paper's claims", ["Claim", "Verdict"], [r[:2] for r in rows], short),
        Table("claims", "The paper's claims", ["Claim", "Verdict", "Evidence"], rows, note),
    ]
