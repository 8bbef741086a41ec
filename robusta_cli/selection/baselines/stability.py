"""Stability selection (Meinshausen and Bühlmann, 2010) with L1 logistic regression."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.tensors import derived_seed
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, Progress, State
from robusta_cli.selection.base import Selection, first
from robusta_cli.selection.baselines.sparse_logistic import l1_logistic_path
from robusta_cli.settings.selection import SelectionSettings, StabilitySettings
from robusta_cli.tables.splits import stratified_split

USUAL_REACH = 100  # how many columns the weakest penalty lets in, unless k needs more
SCOUTING = 0.9 ** np.arange(1, 60)


def _weakest_penalty(
    x: Tensor, targets: Tensor, weights: Tensor, reach: int
) -> tuple[float, float]:
    """Return the penalties at which a fit on all rows starts to use columns, and uses `reach`."""
    residuals = weights[:, None] * (targets - weights @ targets)
    strongest = max(float((x.T @ residuals).abs().max()), 1e-9)
    penalties = (strongest * SCOUTING).tolist()
    paths = [l1_logistic_path(x, y, weights[:, None], penalties) for y in targets.T]
    for penalty, fits in zip(penalties, zip(*paths, strict=True), strict=True):
        if torch.cat(fits, 1).any(1).sum() >= reach:
            return strongest, penalty
    return strongest, penalties[-1]


def frequencies(
    problem: Problem, settings: StabilitySettings, reach: int, seed: int, progress: Progress
) -> State:
    """Return how often each feature is used, by any class against the rest, at each penalty."""
    rows = problem.part("fit", settings.rows)
    spread = rows.columns.std(0)
    x = (rows.columns - rows.columns.mean(0)) / torch.where(spread > 1e-7, spread, torch.inf)
    targets = torch.eye(problem.n_classes, device=x.device)[rows.labels]
    targets = targets[:, 1:] if problem.n_classes == 2 else targets
    weights = problem.row_weights(rows.labels)
    halves = torch.zeros(len(x), settings.samples, device=x.device)
    labels = rows.labels.cpu().numpy()
    for sample in range(settings.samples):
        half = stratified_split(labels, (1, 1), derived_seed(seed, sample))[0]
        halves[half, sample] = weights[half] / weights[half].sum()
    penalties = np.geomspace(*_weakest_penalty(x, targets, weights, reach), settings.penalties)
    used = torch.zeros(
        len(penalties), x.shape[1], settings.samples, dtype=torch.bool, device=x.device
    )
    for label, y in enumerate(targets.T):
        for i, fit in enumerate(l1_logistic_path(x, y, halves, penalties.tolist())):
            used[i] |= fit != 0
        progress.step("Resampling", label + 1, targets.shape[1])
    shares = used.float().mean(2).cpu().numpy()
    return {"shares": np.stack([problem.by_feature(share) for share in shares])}


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    options, k, seed = settings.stability, settings.k, settings.seed
    reach = max(k or 1, min(USUAL_REACH, len(problem.names) // 2))
    config = {"reach": reach, "seed": seed, **options.model_dump(exclude={"threshold"})}
    shares = context.remember(
        "stability", config, lambda: frequencies(problem, options, reach, seed, context.progress)
    )["shares"]
    stability = shares.max(0)
    # Many features reach 100% at the weakest penalty: those that get there sooner come first.
    ranking = np.lexsort((-shares.mean(0), -stability))
    size = k or max(1, len(problem.keep), int((stability > options.threshold).sum()))
    return Selection(first(problem, ranking, size), {"stability": stability})
