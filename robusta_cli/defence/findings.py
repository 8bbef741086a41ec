"""Putting a run of `select` together: the export, and the findings that its report shows."""

import torch

from robusta_cli.defence.explain import evasions
from robusta_cli.defence.select import Practice
from robusta_cli.defence.table_problem import table_problem
from robusta_cli.progress import Progress, State
from robusta_cli.runtime.export import Export
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.bundle import FORMAT
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threats.budgets import ResolvedThreat
from robusta_cli.threats.of_table import in_words

FEW_TEST_ROWS = 100


def select_columns(
    device: torch.device,
    progress: Progress,
    table: PreparedTable,
    reading: TableOptions,
    threat: ResolvedThreat,
    settings: Experiment,
    metric: str,
    deadline: float,
) -> tuple[Export, State]:
    assembled = table_problem(table, threat, metric, device)
    problem = assembled.problem
    network, found = Practice(problem, settings, settings.attack, progress, deadline).run()
    features, chosen, budgets = found["features"], found["chosen"], threat.describe()
    notes = [*table.notes, *assembled.notes, *chosen["warnings"]]
    if chosen["rows"] < FEW_TEST_ROWS:
        notes.append(f"With only {chosen['rows']} test rows, every figure here is rough.")
    if chosen["attacked_rows"] < chosen["rows"]:
        notes.append(
            f"The attacks ran on a seeded sample of {chosen['attacked_rows']:,} test rows."
        )
    if found["skipped"]:
        notes.append(f"The time limit cut short: {', '.join(found['skipped'])}.")
    columns = [
        {
            "name": problem.names[feature],
            "budget": budgets[feature],
            "effect": found["effects"][i] if i < len(found["effects"]) else None,
            "times_chosen": 1 + sum(feature in subset for subset in found["other_seeds"]),
            "substitutes": found["substitutes"][i],
        }
        for i, feature in enumerate(features)
    ]
    findings = {
        "format": FORMAT,
        **{key: found[key] for key in ("chosen", "rivals", "trade_off", "budgets")},
        **{key: getattr(table, key) for key in ("target", "labels", "classes", "ignored")},
        **{key: getattr(settings, key).name for key in ("method", "model", "attack")},
        "seed": settings.seed,
        "seeds": 1 + len(found["other_seeds"]),
        "clean_weight": settings.plus.clean_weight,
        "metric": "balanced accuracy" if problem.balanced else "accuracy",
        "feature_count": len(problem.names),
        "threat": in_words(threat, table.labels),
        "columns": columns,
        "recall": {
            label: {kind: recalls[i] for kind, recalls in chosen["recall"].items()}
            for i, label in enumerate(table.labels[: problem.n_classes])
        },
        "evasions": evasions(
            problem, features, network, table.encoder, threat, assembled.test_frame
        ),
        "notes": notes,
    }
    manifest = {
        "target": table.target,
        "config": settings.model_dump(
            mode="json",
            include={"method", "k", "seed", "attack", "model", *settings.method.uses}
            - {"protocol", "threat"},
        ),
        "protocol": problem.protocol.model_dump(),
        "threat": {
            "rules": findings["threat"],
            "budgets": [column["budget"] for column in columns],
        },
    }
    remembered = {
        "had_header": table.had_header,
        **reading.model_dump(mode="json", include={"missing", "not_missing"}),
    }
    layers = network.state()["layers"]
    return Export(
        table.encoder.subset(features), layers, table.labels, remembered, manifest
    ), findings
