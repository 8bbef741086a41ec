"""Why these columns: what each one adds, what could replace it, and how the model is evaded."""

import numpy as np
import pandas as pd
import torch

from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.accuracy import attack_rows
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import State
from robusta_cli.runtime.encoder import Encoder, Feature
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.box import TableBox
from robusta_cli.threats.budgets import ResolvedThreat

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
    tried = np.random.default_rng(0).permutation(len(problem.test))[:ROWS_TO_TRY]
    rows, columns = problem.test[tried], problem.columns_of(subset)
    x, chosen = rows.columns[:, columns], encoder.subset(list(subset))
    attacked = attack_rows(problem, subset, network, rows, AttackSettings()).columns
    turned = (network(x).argmax(1) == rows.labels) & (network(attacked).argmax(1) != rows.labels)
    by_class = [
        (turned & (rows.labels == c)).nonzero()[:, 0].tolist() for c in rows.labels.unique()
    ]
    picks = [found[i] for i in range(MOST_EVASIONS) for found in by_class if i < len(found)]
    box = problem.threat.restrict(columns).box
    assert isinstance(box, TableBox)
    deleted_values = np.where(threat.deletable, threat.deleted_value, np.nan)[list(subset)]
    examples = []
    for row in picks[:MOST_EVASIONS]:
        point = _fewest_changes(network, x[row], attacked[row], rows.labels[row], chosen)
        values = chosen.values(test_frame.iloc[[tried[row]]])[0]
        changes = _changes(chosen, box, deleted_values, values, x[row], point)
        becomes = int(network(point[None]).argmax())
        examples.append({"label": int(rows.labels[row]), "becomes": becomes, "changes": changes})
    return examples


def _changes(
    encoder: Encoder,
    box: TableBox,
    deleted_values: np.ndarray,
    values: np.ndarray,
    x: torch.Tensor,
    point: torch.Tensor,
) -> list[State]:
    """Say in the table's units how `point` differs from `x`, the encoding of `values`."""
    owner = encoder.feature_of_column
    exact, blank = (torch.from_numpy(v[owner]).to(x.device) for v in (values, deleted_values))
    moved = box.decode(point).clamp(*box.value_limits(exact))  # float32 may overshoot by a hair
    deleted = point == box.encode(blank)
    changes = []
    for i, feature in enumerate(encoder.features):
        own = np.flatnonzero(owner == i)
        if torch.equal(point[own], x[own]):
            continue
        if feature.kind == "category":
            before, after = _level(feature, x[own]), _level(feature, point[own])
        else:
            before = f"{values[i]:.10g}"
            after = (
                "(deleted)"
                if deleted[own]
                else _moved_to(moved[own].item(), values[i], feature.integer)
            )
        changes.append({"name": feature.name, "before": before, "after": after})
    return changes


def _moved_to(value: float, start: float, integer: bool) -> str:
    """float32 holds seven digits of the larger end of a move. Any more would be noise."""
    larger = np.nanmax(np.abs([value, start]))
    if larger and not integer:
        value = round(value, 6 - int(np.floor(np.log10(larger))))
    return f"{value:.10g}"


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
