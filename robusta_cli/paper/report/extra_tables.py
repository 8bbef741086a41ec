"""What the paper does not show."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from statistics import fmean

from robusta_cli.paper.report.paper_tables import accuracy_table, white_box
from robusta_cli.paper.report.results import Record, Results, title
from robusta_cli.presentation.numbers import plus_minus, spread
from robusta_cli.presentation.table import Table
from robusta_cli.progress import State

THREE = ("clean", "transfer", "white_box")
FEATURES_PER_NETWORK = 512
LAST_EPISODES = 10


def triple(test: State) -> str:
    return " / ".join(f"{fmean(test[kind]):.1f}" for kind in THREE) if test else ""


def over_runs(cells: Iterable[State], kinds: Sequence[str]) -> list[str]:
    """Return the subsets' sizes, then each accuracy: over the runs, or the trainings of one."""
    cells = list(cells)

    def figure(kind: str) -> str:
        runs = [cell["value"][kind] for cell in cells]
        return plus_minus(spread([fmean(run) for run in runs if run] if runs[1:] else runs[0]))

    return [", ".join(str(len(cell["features"])) for cell in cells), *map(figure, kinds)]


def _by_method(
    results: Results, methods: Sequence[str], text: Callable[[Record, str], str]
) -> dict:
    rows = [[r.title, *(text(r, m) or r.why_not(m) for m in methods)] for r in results.records]
    return {"header": ["Data set", *map(title, methods)], "rows": rows}


def _overview(results: Results) -> Table:
    note = "Clean / transfer / white-box, under PGD at the first budget." + results.sampling_note
    content = _by_method(results, [*results.methods, "all"], lambda r, m: triple(r.test(m)))
    return Table("overview", "Every method, beside all features", **content, note=note)


def _equal_size(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        return triple(
            record.test(method) if method == "robusta" else record.value(f"equal/{method}")
        )

    note = "Clean / transfer / white-box. The other methods run once, at Robusta's size in Table 6."
    content = _by_method(results, ["random", *results.methods], text)
    return Table(
        "equal_size", "Every method at equal size", **content, note=note + results.sampling_note
    )


def _seeds(results: Results) -> Table:
    rows = [
        [record.title, title(method), *over_runs(cells.values(), THREE)]
        for record in results.records
        for method in ("robusta", "robusta_plus")
        if (cells := record.under(f"seeds/{method}/"))
    ]
    header = ["Data set", "Method", "Features", "Clean", "Transfer", "White-box"]
    note = (
        "Mean and standard deviation over the search seeds, none left out." + results.sampling_note
    )
    return Table("seeds", "The two Robusta methods, over all seeds", header, rows, note)


def policy_losses(record: Record, policy: str) -> tuple[list[float], list[float]]:
    """Return, by seed, the best loss and the mean loss of the last episodes."""
    runs = [cell["value"] for cell in record.under(f"select/{policy}/seed=").values()]
    last = [fmean(run["episodes"]["loss"][-LAST_EPISODES - 1 : -1] or [1]) for run in runs]
    return [100 * run["best"]["loss"] for run in runs], [100 * loss for loss in last]


def _policies(results: Results) -> Table:
    rows = []
    for record in results.records:
        dqn, control = policy_losses(record, "robusta"), policy_losses(record, "control")
        pairs = (losses for pair in zip(dqn, control, strict=True) for losses in pair)
        rows.append([record.title, *(plus_minus(spread(losses)) for losses in pairs)])
    header = [
        "Data set",
        "Best, DQN",
        "Best, random",
        "Late episodes, DQN",
        "Late episodes, random",
    ]
    note = f"Robust loss in %, on validation rows, over seeds. Late: the last {LAST_EPISODES}."
    return Table("policy", "The DQN against a random choice of queue", header, rows, note)


def _overlap(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        subsets = [
            set(c["value"]["features"]) for c in record.under(f"select/{method}/seed=").values()
        ]
        shares = [len(a & b) / len(a | b) for a, b in combinations(subsets, 2)]
        return f"{fmean(shares):.2f}" if shares else ""

    note = "Jaccard index, averaged over pairs of seeds. LASSO uses no random numbers."
    content = _by_method(results, results.methods, text)
    return Table("overlap", "How much subsets overlap between seeds", **content, note=note)


def _times(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        seconds = [cell["seconds"] for cell in record.under(f"select/{method}/").values()]
        return f"{max(seconds):.1f}" if seconds else ""

    note = (
        "Wall-clock time of the slowest run, which is the one that found no scores in the store. "
        "Cells run side by side, so these are rough; make bench times things alone."
    )
    return Table(
        "time", "Seconds to select", **_by_method(results, results.methods, text), note=note
    )


def _ablation(results: Results) -> Table:
    rows = []
    for record in results.records:
        whole = record.cell(f"validate/robusta_plus/seed={record.data['seeds'][0]}")
        variants = ({"whole": whole} if "value" in whole else {}) | record.under(
            "validate/ablation/"
        )
        for name, cell in variants.items():
            value = cell["value"]
            rows.append(
                [
                    record.title,
                    name,
                    str(value["size"]),
                    *(f"{value[k]:.1f}" for k in ("clean", "attacked")),
                ]
            )
    header = ["Data set", "Robusta+", "Features", "Clean", "White-box"]
    note = (
        "One seed and one training, on validation rows. For CIFAR-10 the recorded attack stands in."
    )
    return Table("ablation", "The parts of Robusta+", header, rows, note)


def _defences(results: Results) -> Table:
    rows = []
    for record in results.records:
        for model in ("standard", "adversarial"):
            for method in ("all", "robusta", "robusta_plus"):
                found = record.under(f"{model}/").items()
                if cells := [cell for name, cell in found if name.split("/")[0] == method]:
                    figures = over_runs(cells, ("clean", "white_box", "certified"))
                    rows.append(
                        [
                            record.title,
                            model,
                            title(method),
                            *figures,
                            f"{cells[0]['value']['attacked_rows']:,}",
                        ]
                    )
    header = [
        "Data set",
        "Training",
        "Method",
        "Features",
        "Clean",
        "Strong attack",
        "Certified",
        "Rows attacked",
    ]
    note = (
        "The true robust accuracy lies between the certified figure and the strong attack's. "
        "Robusta+ selects anew for adversarial training, and its figures are over all seeds."
    )
    return Table("defences", "Strong attack and certificate", header, rows, note)


def _backbones(results: Results) -> list[Table]:
    records = [record for record in results.records if record.under("backbone/")]
    quality = [
        [
            role,
            *(f"{cell['value'][key]:.1f}" for key in ("clean", "pgd_20", "pgd_50_restarts")),
            f"{cell['value']['training_seconds'] / 60:.0f}",
        ]
        for record in records
        for role, cell in record.under("backbone/").items()
    ]
    shares = []
    for record in records:
        for method in results.methods:
            features = record.selection(method).get("features", [])
            standard = sum(feature < FEATURES_PER_NETWORK for feature in features)
            shares.append([title(method), str(standard), str(len(features) - standard)])
    header = ["Backbone", "Clean", "PGD-20", "and PGD-50, 3 restarts", "Minutes to train"]
    tables = [
        Table("backbones", "CIFAR-10's backbones", header, quality, results.sampling_note.strip()),
        Table(
            "networks", "CIFAR-10's features by network", ["Method", "Standard", "Robust"], shares
        ),
    ]
    return tables if records else []


def extra_tables(results: Results) -> list[Table]:
    def attacked(attack: str) -> Table:
        heading = f"Accuracy under white-box {attack.upper()}"
        return accuracy_table(results, f"white_box_{attack}", heading, white_box, "", attack, True)

    makers = (_overview, _equal_size, _seeds, _policies, _overlap, _times, _ablation, _defences)
    return [
        attacked("pgd"),
        attacked("fgsm"),
        *(make(results) for make in makers),
        *_backbones(results),
    ]
