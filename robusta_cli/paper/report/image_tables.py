"""CIFAR-10: the backbones, and whether selecting among their features gains anything."""

from robusta_cli.paper.keys import BACKBONES
from robusta_cli.paper.report.claims import lead_of, lead_text
from robusta_cli.paper.report.results import Record, Results, figure, figures, title
from robusta_cli.paper.scores import Judgement
from robusta_cli.presentation.table import Cell, Table

FEATURES_PER_NETWORK = 512
KINDS = ("clean", "precomputed", "white_box")
OTHERS = {
    "f_score": "F score on robust features only",
    "defended": "Robusta+ (ours), model=adversarial",
}


def _backbones(record: Record, note: str) -> Table:
    rows: list[list[Cell]] = [
        [
            role,
            *(figure(found, kind) for kind in KINDS),
            f"{record.value(f'head/{role}')['long_pgd']:.1f}",
        ]
        for role in BACKBONES
        if (found := record.judgement(f"head/{role}"))
    ]
    header = ["Backbone", "Clean", "Precomputed", "PGD-20", "and PGD-50, 3 restarts"]
    return Table("backbones", "CIFAR-10's backbones, with their own heads", header, rows, note)


def _standard(record: Record, selection: str) -> str:
    features = record.value(f"select/{selection}").get("features", ())
    return str(sum(feature < FEATURES_PER_NETWORK for feature in features))


def _against_the_head(record: Record, methods: list[str], note: str) -> Table:
    head = record.judgement("head/robust")

    def leads(found: Judgement) -> list[str]:
        return [
            lead_text(lead_of(found.scores[kind], head.scores[kind]))
            if head and kind in found.scores
            else "-"
            for kind in ("clean", "white_box")
        ]

    rows: list[list[Cell]] = []
    for method in (*methods, *OTHERS):
        if found := record.test(method):
            standard = _standard(record, record.job(f"best/{method}").get("chosen", method))
            name = OTHERS.get(method, title(method))
            rows.append([name, standard, *figures(found, *KINDS), *leads(found)])
    if head:
        rows.append(["The robust backbone's own head", "0", *figures(head, *KINDS), "", ""])
    header = ["Selection", "Standard features", "Features", "Clean", "Precomputed", "White-box"]
    header += ["Clean, lead over the head", "White-box, lead"]
    note = (
        "The precomputed attack spends itself on the standard backbone and hardly moves robust "
        f"features, so it flatters every subset that is made of them. Go by white-box. {note}"
    )
    return Table("networks", "CIFAR-10's subsets against the robust head", header, rows, note)


def _either_loss(record: Record, note: str) -> Table:
    head, ours = (record.judgement(f"either loss/{name}") for name in ("head", "defended"))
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
