"""What the paper does not show: further measures, and CIFAR-10's subsets against its backbones."""

from collections.abc import Callable
from itertools import combinations
from statistics import fmean

from robusta_cli.paper.records import published
from robusta_cli.paper.report.claims import lead_of, lead_text
from robusta_cli.paper.report.paper_tables import BOLD_NOTE, accuracy_rows
from robusta_cli.paper.report.results import (
    AGENTS,
    MEASURES,
    Record,
    Results,
    figure,
    figures,
    searches,
    title,
)
from robusta_cli.paper.scores import Judgement, Score
from robusta_cli.paper.stages import BACKBONES
from robusta_cli.presentation.table import Cell, Table

KINDS = ("clean", "precomputed", "transfer", "white_box")
COLUMNS = ("Features", *map(MEASURES.__getitem__, KINDS))
PGD_NOTE = "Under PGD at the first budget."


def _white_box(results: Results, attack: str) -> Table:
    def score_of(record: Record, method: str, eps: str) -> Score | None:
        judged = record.test(method, attack, eps)
        return judged.scores.get("white_box") if judged else None

    return Table(
        f"white_box_{attack}",
        f"Accuracy under white-box {attack.upper()}",
        ["Data set (ε)", *map(title, results.methods)],
        accuracy_rows(results, score_of),
        BOLD_NOTE + results.sampling_note("test"),
    )


def _overview(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, title(method), *figures(judged, *KINDS)]
        for record in results.records
        for method in (*results.methods, "all")
        if (judged := record.test(method))
    ]
    note = PGD_NOTE + results.sampling_note("precomputed", "test")
    header = ["Data set", "Method", *COLUMNS]
    return Table("overview", "Every method and measure, beside all features", header, rows, note)


def _sized(results: Results) -> Table:
    rows: list[list[Cell]] = [
        [record.title, title(method), *figures(judged, *KINDS)]
        for record in results.records
        if record.under("sized/")
        for method in results.methods
        if (judged := record.both(f"sized/{{}}/{method}") or record.test(method))
    ]
    note = (
        f"{PGD_NOTE} Each baseline has the paper's size or one of three in steps of 5 around our "
        "Robusta's, whichever has the best mean of clean and white-box accuracy on validation rows."
    )
    header = ["Data set", "Method", *COLUMNS]
    return Table("sized", "The baselines at sizes chosen on validation rows", header, rows, note)


def _seeds(results: Results) -> Table:
    rows: list[list[Cell]] = []
    for record in results.records:
        for run in record.under("seeds/precomputed/"):
            method, seed = run.split("/seed=")
            judged = figures(record.both(f"seeds/{{}}/{run}"), *KINDS)
            rows.append([record.title, title(method), seed, *judged])
    header = ["Data set", "Method", "Seed", *COLUMNS]
    return Table("seeds", "The two Robusta methods, seed by seed", header, rows, PGD_NOTE)


def _by_method(
    results: Results, name: str, heading: str, text: Callable[[Record, str], str], note: str
) -> Table:
    methods = results.methods
    rows = [[r.title, *(text(r, m) or "-" for m in methods)] for r in results.records]
    return Table(name, heading, ["Data set", *map(title, methods)], rows, note)


def _overlap(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        cells = record.under(f"select/{method}/seed=").values()
        pairs = combinations((set(cell["value"]["features"]) for cell in cells), 2)
        shares = [len(a & b) / len(a | b) for a, b in pairs]
        return f"{fmean(shares):.2f}" if shares else ""

    note = "Jaccard index, averaged over pairs of seeds. LASSO uses no random numbers."
    return _by_method(results, "overlap", "How much subsets overlap between seeds", text, note)


def _times(results: Results) -> Table:
    def text(record: Record, method: str) -> str:
        seconds = [cell["seconds"] for cell in record.under(f"select/{method}/seed=").values()]
        return f"{max(seconds):.1f}" if seconds else ""

    note = (
        "Wall-clock time of the slowest seed. Cells run side by side, on a machine that may be "
        "busy, so these are rough; make bench times things alone."
    )
    return _by_method(results, "time", "Seconds to select", text, note)


def _ablation(results: Results) -> Table:
    rows = []
    for record in results.records:
        if variants := record.under("validate/ablation/"):
            whole = record.value(f"validate/robusta_plus/seed={record.data['seeds'][0]}")
            values = {"whole": whole} | {name: cell["value"] for name, cell in variants.items()}
            rows += [
                [record.title, name, str(v["size"]), f"{v['clean']:.1f}", f"{v['attacked']:.1f}"]
                for name, v in values.items()
                if v
            ]
    header = ["Data set", "Robusta+", "Features", "Clean", "White-box"]
    note = "One seed and one training, on validation rows."
    return Table("ablation", "The parts of Robusta+", header, rows, note)


def agents_table(results: Results) -> Table:
    def losses(values: list[float]) -> str:
        return f"{fmean(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})"

    rows = [
        [
            record.title,
            name,
            losses([run.first("loss") for run in runs]),
            losses([run.last("loss") for run in runs]),
            losses([run.best for run in runs]),
            ", ".join(str(len(run.value["features"])) for run in runs),
        ]
        for record in results.records
        for agent, name in AGENTS.items()
        if (runs := list(searches(record, agent).values()))
    ]
    header = ["Data set", "Agent", "First fifth", "Last fifth", "Best subset", "Its features"]
    note = (
        "The robust loss on validation rows, which the agents minimise, by fifths of the episodes: "
        "the mean, then each seed's. All other tables use dqn=default, the paper's Appendix F."
    )
    return Table("policy", "Does the agent learn?", header, rows, note)


def extra_tables(results: Results) -> list[Table]:
    makers = (_overview, _sized, _seeds, agents_table, _overlap, _times, _ablation)
    return [_white_box(results, "pgd"), _white_box(results, "fgsm"), *(m(results) for m in makers)]


def measurements(results: Results) -> list[list[object]]:
    """Every figure of the comparison as a row of numbers, for a researcher's own plots."""
    header = "dataset eps attack method features measure mean low high published"
    rows: list[list[object]] = [[*header.split()]]
    for record, eps in results.rows():
        for attack in ("pgd", "fgsm"):
            for method in (*results.methods, "all"):
                if not (judged := record.test(method, attack, eps)):
                    continue
                for kind, score in judged.scores.items():
                    table = {"clean": "clean", record.measure: attack}.get(kind, "")
                    theirs = published(table, f"{record.dataset} {eps}", method)
                    ends = [f"{end:.2f}" for end in score.interval or ()] or ["", ""]
                    place = [record.dataset, eps, attack, method, judged.size, kind]
                    rows.append([*place, f"{score.mean:.2f}", *ends, theirs or ""])
    return rows


FEATURES_PER_NETWORK = 512
IMAGE_KINDS = ("clean", "precomputed", "white_box")
OTHERS = {
    "f_score": "F score on robust features only",
    "defended": "Robusta+ (ours), model=adversarial",
}


def _backbones(record: Record, note: str) -> Table:
    rows: list[list[Cell]] = [
        [
            role,
            *(figure(judged, kind) for kind in IMAGE_KINDS),
            f"{record.value(f'head/{role}')['long_pgd']:.1f}",
        ]
        for role in BACKBONES
        if (judged := record.judgement(f"head/{role}"))
    ]
    header = ["Backbone", "Clean", "Precomputed", "PGD-20", "and PGD-50, 3 restarts"]
    return Table("backbones", "CIFAR-10's backbones, with their own heads", header, rows, note)


def _standard(record: Record, selection: str) -> str:
    features = record.value(f"select/{selection}").get("features", ())
    return str(sum(feature < FEATURES_PER_NETWORK for feature in features))


def _against_the_head(record: Record, methods: list[str], note: str) -> Table:
    head = record.judgement("head/robust")

    def leads(judged: Judgement) -> list[str]:
        return [
            lead_text(lead_of(judged.scores[kind], head.scores[kind]))
            if head and kind in judged.scores
            else "-"
            for kind in ("clean", "white_box")
        ]

    rows: list[list[Cell]] = []
    for method in (*methods, *OTHERS):
        if judged := record.test(method):
            standard = _standard(record, record.job(f"best/{method}").get("chosen", method))
            name = OTHERS.get(method, title(method))
            rows.append([name, standard, *figures(judged, *IMAGE_KINDS), *leads(judged)])
    if head:
        rows.append(["The robust backbone's own head", "0", *figures(head, *IMAGE_KINDS), "", ""])
    header = ["Selection", "Standard features", "Features", "Clean", "Precomputed", "White-box"]
    header += ["Clean, lead over the head", "White-box, lead"]
    note = (
        "The precomputed attack spends itself on the standard backbone and hardly moves robust "
        f"features, so it flatters every subset that is made of them. Go by white-box. {note}"
    )
    return Table("networks", "CIFAR-10's subsets against the robust head", header, rows, note)


def _either_loss(record: Record, note: str) -> Table:
    head = record.judgement("either loss/head")
    ours = record.judgement("either loss/defended")
    rows: list[list[Cell]] = []
    if head and ours:
        kinds = ("clean", "white_box")
        leads = (lead_text(lead_of(ours.scores[kind], head.scores[kind])) for kind in kinds)
        rows = [
            ["The robust backbone's own head", *figures(head, *kinds)],
            [OTHERS["defended"], *figures(ours, *kinds)],
            ["Its lead", "", *leads],
        ]
    header = ["Model", "Features", "Clean", "White-box, either loss"]
    note = f"A row must stand PGD-20 on its usual loss, and PGD-20 on the margin. {note}"
    return Table("either_loss", "The defended subset, under an equal attack", header, rows, note)


def _weights(record: Record) -> Table:
    runs = {f"seeds/{{}}/{run}": run for run in record.under("seeds/precomputed/")}
    runs = {pattern: run for pattern, run in runs.items() if run.startswith("robusta/")}
    runs |= {f"weights/{{}}/{run}": run for run in record.under("weights/precomputed/")}
    rows: list[list[Cell]] = [
        [
            *run.replace("robusta/", "as configured/").split("/seed="),
            _standard(record, run),
            *figures(record.both(pattern), "clean", "precomputed"),
        ]
        for pattern, run in runs.items()
    ]
    header = ["Search", "Seed", "Standard features", "Features", "Clean", "Precomputed"]
    return Table("weights", "Robusta on CIFAR-10 with the paper's own weights", header, rows)


def image_tables(results: Results) -> list[Table]:
    if not ((record := results.get("cifar10")) and record.under("head/")):
        return []
    alone = Results([record], results.baselines)
    note = (alone.sampling_note("precomputed", "test") + alone.caveats).strip()
    return [
        _backbones(record, note),
        _against_the_head(record, results.methods, note),
        _either_loss(record, alone.sampling_note("test").strip()),
        _weights(record),
    ]
