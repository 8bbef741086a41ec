"""The paper's claims, each with a verdict worked out from the records."""

from collections.abc import Callable, Iterator
from statistics import correlation, fmean, pstdev

from robusta_cli.paper.report.extra_tables import LAST_EPISODES, policy_losses
from robusta_cli.paper.report.paper_tables import Measure, average, clean, ratio, transfer
from robusta_cli.paper.report.results import QUEUES, Results
from robusta_cli.presentation.table import Table
from robusta_cli.progress import State

PAPER_BASELINES = ("stability", "mutual_info", "lasso", "concrete")
COMPETITIVE = 5  # points of clean accuracy
LARGEST_GAIN = 22
ALIKE = 0.8  # correlation between two heat maps
Findings = Iterator[tuple[bool, str]]  # for each case: whether the claim holds, and the figure


def verdict(outcomes: list[bool]) -> str:
    if not outcomes:
        return "not run"
    return "holds" if all(outcomes) else "partly holds" if any(outcomes) else "doesn't hold"


def _leads(results: Results, measure: Measure, attack: str = "pgd") -> Iterator[tuple[str, float]]:
    """Yield by how much Robusta leads the best of the paper's baselines in each row."""
    for record, eps in results.rows():
        rivals = [record.test(m, attack, eps) for m in PAPER_BASELINES if m in results.baselines]
        if (ours := record.test("robusta", attack, eps)) and any(rivals):
            best = max(measure(test) for test in rivals if test)
            row = record.title + (f" ({eps})" if record.data["eps"][1:] else "")
            yield row, measure(ours) - best


def _beats(measure: Measure, attack: str = "pgd", by: float = 0) -> Callable[[Results], Findings]:
    def findings(results: Results) -> Findings:
        for row, lead in _leads(results, measure, attack):
            yield lead > by, f"{row} {lead:+.1f}"

    return findings


def _lower_ratio(test: State) -> float:
    return -min(ratio(test), 1000)


def _largest_gain(results: Results) -> Findings:
    if leads := list(_leads(results, transfer)):
        row, lead = max(leads, key=lambda pair: pair[1])
        yield lead >= LARGEST_GAIN, f"at most {lead:+.1f}, on {row}"


def _improves(results: Results) -> Findings:
    for record in results.records:
        if episodes := record.selection("robusta").get("episodes"):
            both = [
                (c + a) / 2 for c, a in zip(episodes["clean"], episodes["attacked"], strict=True)
            ]
            gain = fmean(both[-LAST_EPISODES - 1 : -1] or both) - fmean(both[:LAST_EPISODES])
            yield gain >= 5, f"{record.title} {gain:+.1f}"


def _beats_chance(results: Results) -> Findings:
    for record in results.records:
        dqn, control = (policy_losses(record, policy)[0] for policy in ("robusta", "control"))
        if dqn and control:
            gain = fmean(control) - fmean(dqn)
            yield gain > max(pstdev(dqn), pstdev(control)), f"{record.title} {gain:+.2f}"


def _different_queues(results: Results) -> Findings:
    runs = {r.title: r.selection("robusta").get("best") for r in results.records}
    counts = {name: run["action_counts"] for name, run in runs.items() if run}
    favourites = {name: list(QUEUES.values())[c.index(max(c))] for name, c in counts.items()}
    if len(favourites) > 1:
        yield (
            len(set(favourites.values())) > 1,
            ", ".join(f"{n} {q}" for n, q in favourites.items()),
        )


def _attributions(results: Results) -> Iterator[State]:
    return (value for record in results.records if (value := record.value("attributions")))


def _ig_finds_fragile(results: Results) -> Findings:
    for study in _attributions(results):
        place = study["removed"].index(40)
        high, lot, low = (
            study["removal"][o]["benign"][place] for o in ("highest", "random", "lowest")
        )
        yield (
            high > lot > low,
            f"highest {high:.0f}%, random {lot:.0f}%, lowest {low:.0f}% turn benign",
        )
        yield high >= 85, "the paper has about 90% for the highest"


def _maps_alike(results: Results) -> Findings:
    for study in _attributions(results):
        first, *others = study["maps"].items()
        for name, values in others:
            alike = correlation(first[1], values)
            yield alike >= ALIKE, f"{first[0]} with {name}: r = {alike:.2f}"


def _metrics_fail(results: Results) -> Findings:
    for record in results.records:
        for metric in ("mi", "tree", "f"):
            points = [cell["value"] for cell in record.under(f"metric/{metric}/").values()]
            if points:
                largest = max(points, key=lambda point: point["size"])
                fall = max(point["attacked"] for point in points) - largest["attacked"]
                text = f"{QUEUES[metric]} at {largest['size']} pixels is {fall:.1f} below its peak"
                yield fall > 0, text


CLAIMS: dict[str, Callable[[Results], Findings]] = {
    "Robusta is always the most robust under PGD (Table 2)": _beats(transfer),
    "It is also under FGSM (Table 10)": _beats(transfer, "fgsm"),
    f"It gains up to {LARGEST_GAIN} points of robustness": _largest_gain,
    f"Its clean accuracy is competitive: within {COMPETITIVE} points": _beats(
        clean, by=-COMPETITIVE
    ),
    "It has the best mean accuracy (Table 3)": _beats(average),
    "It has the best trade-off ratio (Table 4)": _beats(_lower_ratio),
    "Training improves the subsets by 5 points or more (Figure 3)": _improves,
    "Learning finds a lower loss than a random policy, beyond the spread (implied)": _beats_chance,
    "The agent favours different queues on different data (Table 5)": _different_queues,
    "Undoing the attack on the 40 pixels of highest IG disarms it (Figure 2)": _ig_finds_fragile,
    "Existing metrics lose robustness as features are added (Figure 4)": _metrics_fail,
    f"IG maps are alike across networks and attacks: r of {ALIKE} or more (Figure 6)": _maps_alike,
}


def claims_table(results: Results) -> Table:
    rows = []
    for claim, find in CLAIMS.items():
        findings = list(find(results))
        outcomes = [holds for holds, _ in findings]
        rows.append([claim, verdict(outcomes), "; ".join(figure for _, figure in findings)])
    note = "A signed figure is Robusta's lead over the best of the paper's baselines, or its gain."
    return Table("claims", "The paper's claims", ["Claim", "Verdict", "Evidence"], rows, note)
