"""A problem, a subset and its trained classifiers to accuracies, attacked and certified."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.progress import SILENT, Progress, State
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threats.attacks import run_attack
from robusta_cli.threats.victim import Model, Victim
from robusta_cli.verify.chain import verifiers_for, verify

ROWS_AT_ONCE = 2048
IMAGES_AT_ONCE = 125


class Attacked(NamedTuple):
    columns: Tensor
    warnings: set[str]


def attack_rows(
    problem: Problem,
    subset: Subset,
    model: Model,
    rows: Rows,
    attack: AttackSettings,
    seed: int = 0,
    twin: Model | None = None,
) -> Attacked:
    """Attack the raw inputs of `rows`, and return the columns of `subset` that result."""
    columns = problem.columns_of(subset)
    if problem.extractor and rows.images is not None:
        victim = Victim(model, problem.extractor.front(columns), twin)
        inputs, threat, size = rows.images.flatten(1) / 255, problem.threat, IMAGES_AT_ONCE
    else:
        victim = Victim(model)
        inputs, threat = rows.columns[:, columns], problem.threat.restrict(columns)
        size = ROWS_AT_ONCE
    results = []
    for i, (x, labels) in enumerate(zip(inputs.split(size), rows.labels.split(size), strict=True)):
        attacked = run_attack(victim, threat.around(x, labels), attack, generator(seed, i))
        results.append(victim.front(attacked))
    return Attacked(torch.cat(results), victim.warnings)


@torch.no_grad()
def measure(
    problem: Problem,
    subset: Subset,
    networks: Sequence[Network],
    rows: Rows,
    attack: AttackSettings,
    progress: Progress = SILENT,
) -> State:
    """Return each accuracy once per network. Each network is the twin of the next.

    A row counts as withstanding an attack only if it is also right when left alone.
    """
    columns = problem.columns_of(subset)
    sample = rows[sample_by_class(rows.labels.cpu().numpy(), problem.protocol.attacked_rows)]
    found: dict[str, list] = {name: [] for name in ("clean", "transfer", "white_box", "certified")}
    recalls: dict[str, list] = {"clean": [], "white_box": []}
    warnings: set[str] = set()

    def record(name: str, hits: Tensor, labels: Tensor) -> None:
        found[name].append(problem.score(hits, labels))
        if name in recalls:
            totals = labels.bincount(minlength=problem.n_classes)
            recalls[name].append(100 * labels[hits].bincount(minlength=len(totals)) / totals)

    for i, network in enumerate(networks):
        progress.step("Attacking", i, len(networks))
        twin = networks[(i + 1) % len(networks)]
        record("clean", network(rows.columns[:, columns]).argmax(1) == rows.labels, rows.labels)
        attacked = attack_rows(problem, subset, network, sample, attack, seed=i, twin=twin)
        warnings |= attacked.warnings
        x = sample.columns[:, columns]
        for name, target in (("white_box", network), ("transfer", twin)):
            record(name, withstands(target, x, attacked.columns, sample.labels), sample.labels)
        if problem.protocol.certify and not problem.extractor:
            region = problem.threat.restrict(columns).around(x.double(), sample.labels)
            safe = verify(network, region, verifiers_for(network, region.threat, False)).safe
            record("certified", safe & (network(x).argmax(1) == sample.labels), sample.labels)
    progress.step("Attacking", len(networks), len(networks))
    commonest = problem.train.labels.bincount().argmax()
    return {
        **found,
        "recall": {
            name: [None if np.isnan(r) else r for r in torch.stack(runs).mean(0).tolist()]
            for name, runs in recalls.items()
        },
        "majority": problem.score(rows.labels == commonest, rows.labels),
        "rows": len(rows),
        "attacked_rows": len(sample),
        "exact": networks[0].linear
        and attack.name in ("worst", "strong")
        and not problem.extractor,
        "warnings": sorted(warnings),
    }


def clean_accuracy(problem: Problem, subset: Subset, model: Model, rows: Rows) -> float:
    hits = model(rows.columns[:, problem.columns_of(subset)]).argmax(1) == rows.labels
    return problem.score(hits, rows.labels)


def withstands(model: Model, x: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
    return (model(x).argmax(1) == labels) & (model(attacked).argmax(1) == labels)
