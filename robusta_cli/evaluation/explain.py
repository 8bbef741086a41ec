"""Why these columns: what each one adds, what could replace it, and how the model is evaded."""

import numpy as np
import pandas as pd
import torch

from robusta_cli.data.tables.encoder import Encoder, Feature
from robusta_cli.data.tables.threat_budgets import ResolvedThreat
from robusta_cli.evaluation.accuracy import attack_rows
from robusta_cli.models.network import Network
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import State
from robusta_cli.settings import AttackSettings
from robusta_cli.threats.box import TableBox

SUBSTITUTE_CORRELATION = 0.7
MOST_SUBSTITUTES = 3
MOST_EVASIONS = 3
ROWS_TO_TRY = 500


def substitutes(problem: Problem, subset: Subset) -> list[list[State]]:
    """For each chosen feature, the unchosen ones that are most correlated with it."""
    x = problem.part("fit", 10000).columns
    x = torch.nn.functional.normalize(x - x.mean(0), dim=0)
    found = []
    for feature in subset:
        own = x[:, problem.columns_of([feature])]
        # Averaging over a category's levels keeps one shared rare level from counting for all.
        weights = (own > 0).sum(0) / (own > 0).sum().clamp(min=1)
        by_level = [problem.by_feature(row) for row in (own.T @ x).abs().cpu().numpy()]
        likeness = weights.cpu().numpy() @ np.array(by_level)
        likeness[list(subset)] = 0
        nearest = np.argsort(-likeness)[:MOST_SUBSTITUTES]
        found.append(
            [
                {"name": problem.names[other], "correlation": float(likeness[other])}
                for other in nearest
                if likeness[other] >= SUBSTITUTE_CORRELATION
            ]
        )
    return found


def evasions(
    problem: Problem,
    subset: Subset,
    network: Network,
    encoder: Encoder,
    threat: ResolvedThreat,
    test_frame: pd.DataFrame,
) -> list[State]:
    """Return a few test rows that the attacker turns, with the changes in the table's units."""
    assert problem.test is not None
    rows, columns = problem.test[:ROWS_TO_TRY], problem.columns_of(subset)
    x, chosen = rows.columns[:, columns], encoder.subset(list(subset))
    attacked = attack_rows(problem, subset, network, rows, AttackSettings()).columns
    turned = (network(x).argmax(1) == rows.labels) & (network(attacked).argmax(1) != rows.labels)
    by_class = [
        (turned & (rows.labels == c)).nonzero()[:, 0].tolist() for c in rows.labels.unique()
    ]
    picks = [found[i] for i in range(MOST_EVASIONS) for found in by_class if i < len(found)]
    box = problem.threat.restrict(columns).box
    assert isinstance(box, TableBox)
    examples = []
    for row in picks[:MOST_EVASIONS]:
        point = _fewest_changes(network, x[row], attacked[row], rows.labels[row], chosen)
        values = chosen.values(test_frame.iloc[[row]])[0]
        exact = torch.from_numpy(values[chosen.feature_of_column]).to(x.device)
        moved = torch.where(box.integer, box.decode(point).round(), box.decode(point))
        moved = moved.clamp(*box.value_limits(exact))  # float32 may have overshot by a hair
        changes = []
        for i, feature in enumerate(chosen.features):
            own = torch.from_numpy(chosen.feature_of_column == i).to(x.device)
            if (point[own] == x[row][own]).all():
                continue
            if feature.kind == "category":
                before, after = (_level(feature, v[own]) for v in (x[row], point))
            else:
                blank = box.encode(torch.full_like(exact, threat.deleted_value[subset[i]]))
                deleted = threat.deletable[subset[i]] and bool(point[own] == blank[own])
                after = (
                    "(deleted)"
                    if deleted
                    else f"{float(moved[own]):.10g}"
                    if feature.integer
                    else f"{float(moved[own]):.6g}"
                )
                before = f"{values[i]:.10g}"
            changes.append({"name": feature.name, "before": before, "after": after})
        becomes = int(network(point[None]).argmax())
        examples.append({"label": int(rows.labels[row]), "becomes": becomes, "changes": changes})
    return examples


def _level(feature: Feature, one_hot: torch.Tensor) -> str:
    return feature.levels[int(one_hot.argmax())] if one_hot.any() else "(missing)"


def _fewest_changes(
    network: Network, x: torch.Tensor, attacked: torch.Tensor, label: torch.Tensor, encoder: Encoder
) -> torch.Tensor:
    """Undo each change that the evasion does not need."""
    owner = torch.from_numpy(encoder.feature_of_column).to(x.device)
    for feature in range(len(encoder.features)):
        undone = torch.where(owner == feature, x, attacked)
        if network(undone[None]).argmax() != label:
            attacked = undone
    return attacked
