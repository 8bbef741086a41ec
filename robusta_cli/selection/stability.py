"""Stability selection (Meinshausen and Bühlmann, 2010) with L1 logistic regression.

The half-samples share one Hessian, on the few columns that any of them uses, so a proximal Newton
step for all of them costs a few matrix products.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.tensors import derived_seed
from robusta_cli.errors import DataError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, Progress, State
from robusta_cli.selection.base import Selection, first
from robusta_cli.settings.selection import SelectionSettings, StabilitySettings
from robusta_cli.tables.splits import stratified_split
from robusta_cli.threads import threads_for

USUAL_REACH = 100  # how many features the weakest penalty lets in, unless k needs more
LEAST_GROUPS = 4
SCOUTING = 0.9 ** np.arange(1, 60)


def allowance(features: int, settings: StabilitySettings) -> float:
    """Return q: how many features a half-sample may use, on average, along its whole path.

    By their Theorem 1, at most q² / ((2·threshold - 1)·features) false selections are expected.
    It says nothing at a threshold of a half or less, which gets the default threshold's q.
    """
    threshold = settings.threshold if settings.threshold > 0.5 else StabilitySettings().threshold
    return math.sqrt(settings.false_selections * (2 * threshold - 1) * features)


def _strongest_penalty(x: Tensor, targets: Tensor, weights: Tensor) -> float:
    """Return the least penalty at which no subsample, a column of `weights`, uses a column."""
    gradients = (x.T @ (weights * (y[:, None] - y @ weights)) for y in targets.T)
    return max(1e-9, *(float(gradient.abs().max()) for gradient in gradients))


def _weakest_penalty(
    x: Tensor, targets: Tensor, weights: Tensor, owner: Tensor, reach: int
) -> float:
    """Return the penalty at which a fit on all rows uses `reach` features."""
    penalties = (_strongest_penalty(x, targets, weights) * SCOUTING).tolist()
    paths = [l1_logistic_path(x, y, weights, penalties) for y in targets.T]
    for penalty, fits in zip(penalties, zip(*paths, strict=True), strict=True):
        if len(owner[torch.cat(fits, 1).any(1)].unique()) >= reach:
            return penalty
    return penalties[-1]


def frequencies(
    problem: Problem,
    settings: StabilitySettings,
    reach: int,
    seed: int,
    progress: Progress,
    groups: np.ndarray | None = None,
) -> State:
    """Return, for each penalty, the `shares` of half-samples in which each feature is used by any
    class against the rest, and those in which it has `entered` at that penalty or a stronger."""
    fit = problem.numbers("fit", settings.rows)
    rows = problem.train[fit]
    if groups is not None:
        groups = groups[fit]
        if len(np.unique(groups)) < LEAST_GROUPS:
            raise DataError(f"Half-samples of whole groups need {LEAST_GROUPS} groups or more.")
    weights = problem.row_weights(rows.labels, rows.weights)
    x = rows.columns - weights @ rows.columns
    x /= torch.where(x.amax(0) > x.amin(0), (weights @ x.square()).sqrt(), torch.inf)
    targets = torch.eye(problem.n_classes, device=x.device)[rows.labels]
    if problem.n_classes == 2:
        targets = targets[:, 1:]
    halves = torch.zeros(len(x), settings.samples, device=x.device)
    labels = rows.labels.cpu().numpy()
    for sample in range(settings.samples):
        half = stratified_split(labels, (1, 1), derived_seed(seed, sample), groups)[0]
        halves[half, sample] = weights[half] / weights[half].sum()
    owner = torch.as_tensor(problem.feature_of_column, device=x.device)
    used = x.new_zeros(settings.penalties, len(problem.names), settings.samples, dtype=torch.bool)
    with threads_for(x.numel() * settings.samples):
        weakest = _weakest_penalty(x, targets, weights[:, None], owner, reach)
        penalties = np.geomspace(_strongest_penalty(x, targets, halves), weakest, len(used))
        for label, y in enumerate(targets.T):
            for i, fitted in enumerate(l1_logistic_path(x, y, halves, penalties.tolist())):
                columns, samples = fitted.nonzero().T
                used[i, owner[columns], samples] = True
            progress.step("Resampling", label + 1, targets.shape[1])
    uses = used.cpu().numpy()
    return {"shares": uses.mean(2), "entered": np.logical_or.accumulate(uses).mean(2)}


def bounded_stability(path: State, settings: StabilitySettings) -> np.ndarray:
    """Return each feature's highest share on the part of the path that the bound allows.

    Once features are stable, the bound is applied afresh to the others, as in Holm's test.
    Otherwise two strong features would use up the allowance of thirty, and hide a third.
    """
    stability = np.zeros(path["shares"].shape[1])
    while True:
        rest = stability <= settings.threshold
        allowed = path["entered"][:, rest].sum(1) <= allowance(rest.sum(), settings)
        stability = np.maximum(stability, path["shares"][allowed].max(0, initial=0))
        if not (stability[rest] > settings.threshold).any():
            return stability


def select(
    problem: Problem,
    settings: SelectionSettings,
    context: Context,
    groups: np.ndarray | None = None,
) -> Selection:
    """Without `k`, keep the `stable` features. A classifier needs one, so the best stands in.

    A half-sample takes the training rows of one of `groups` together.
    """
    options = settings.stability
    k = settings.k
    seed = settings.seed
    count = len(problem.names)
    # With more features than half its rows, a half-sample is separable and slow to fit.
    reach = max(k or 1, min(USUAL_REACH, count // 2, len(problem.parts["fit"]) // 4))
    config = options.model_dump(exclude={"threshold", "false_selections"})
    config.update(reach=reach, seed=seed)
    path = context.remember(
        "stability",
        config,
        lambda: frequencies(problem, options, reach, seed, context.progress, groups),
    )
    stability = path["shares"].max(0) if k else bounded_stability(path, options)
    # Many features reach 100% at the weakest penalty: those that get there sooner come first.
    ranking = np.lexsort((-path["shares"].mean(0), -stability))
    if k:
        return Selection(first(problem, ranking, k), {"stability": stability})
    stable = first(problem, ranking[: (stability > options.threshold).sum()], count)
    if not stable:
        context.progress.note(
            "No feature is stable, so the one returned may be noise. "
            "Add k=NUMBER, or raise stability.false_selections."
        )
    details = {"stability": stability, "stable": stable}
    return Selection(stable or first(problem, ranking, 1), details)


TOLERANCE = 5e-3  # on the optimality conditions, relative to the penalty
MOST_NEWTON_STEPS = 40
INNER_STEPS = 30
DAMPING = 1.25  # a subsample can be more curved than the average
LONGEST_MOVE = 2.0  # root mean square change of the logits in one step


def l1_logistic_path(
    x: Tensor, y: Tensor, row_weights: Tensor, penalties: Sequence[float]
) -> Iterator[Tensor]:
    """Yield the weights (columns, subsamples) at each penalty, from the largest down.

    `x` is (n, columns) and centred, `y` is 0 or 1, and each column of `row_weights` sums to one.
    The loss is the weighted mean, and the intercept is not penalised.
    """
    x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    weights = x.new_zeros(x.shape[1], row_weights.shape[1])
    weights[-1] = (y @ row_weights).logit(1e-6)
    probabilities = weights[-1].sigmoid().expand_as(row_weights)
    gradient = x.T @ (row_weights * (probabilities - y[:, None]))
    for penalty in penalties:
        thresholds = torch.full_like(weights[:, :1], penalty)
        thresholds[-1] = 0
        for _ in range(3):  # columns outside the working set may turn out to be needed
            if _violation(weights, gradient, thresholds) < TOLERANCE * penalty:
                break
            used = ((weights != 0) | (gradient.abs() >= thresholds)).any(1)
            weights[used], residuals = _newton(
                x[:, used], y, row_weights, weights[used], thresholds[used]
            )
            gradient = x.T @ residuals
        yield weights[:-1].clone()


def _violation(weights: Tensor, gradient: Tensor, thresholds: Tensor) -> float:
    """Return how far the weights are from meeting the optimality conditions."""
    at_zero = (gradient.abs() - thresholds).clamp(min=0)
    elsewhere = gradient + thresholds * weights.sign()
    return float(torch.where(weights == 0, at_zero, elsewhere).abs().max())


def _newton(
    x: Tensor, y: Tensor, row_weights: Tensor, weights: Tensor, thresholds: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the weights after proximal Newton steps, and the rows' weighted residuals."""
    for _ in range(MOST_NEWTON_STEPS):
        probabilities = (x @ weights).clamp_(-25, 25).sigmoid_()
        residuals = row_weights * (probabilities - y[:, None])
        gradient = x.T @ residuals
        if _violation(weights, gradient, thresholds) < TOLERANCE * float(thresholds.max()):
            break
        curvature = (row_weights * probabilities * (1 - probabilities)).mean(1, keepdim=True)
        move = _quadratic_step(DAMPING * x.T @ (curvature * x), gradient, weights, thresholds)
        length = (x[::8] @ move).square().mean(0).sqrt()
        weights = weights + move * (LONGEST_MOVE / length).clamp(max=1)
    return weights, residuals


def _quadratic_step(hessian: Tensor, gradient: Tensor, start: Tensor, thresholds: Tensor) -> Tensor:
    """Minimise the penalised quadratic model by FISTA, with a step for each column."""
    spread = hessian.diagonal().clamp(min=1e-12).sqrt()[:, None]
    steps = 1 / (torch.linalg.eigvalsh(hessian / (spread * spread.T))[-1] * spread**2)
    shrink = steps * thresholds
    transition = torch.eye(len(hessian), device=hessian.device) - steps * hessian
    offset = steps * (hessian @ start - gradient)
    weights = ahead = start
    for i in range(INNER_STEPS):
        moved = torch.addmm(offset, transition, ahead)
        previous = weights
        weights = moved - moved.clamp(-shrink, shrink)
        ahead = torch.lerp(previous, weights, 1 + i / (i + 3))
    return weights - start
