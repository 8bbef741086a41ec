"""The paper's decision process: take the head of one of the queues, until nothing is gained.

What it lowers is the 0-1 robust loss of Equation 5: natural error plus Gaussian error.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.victim import Model, Victim
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.errors import RobustaError
from robusta_cli.problem import Extractor, Problem, Rows, Subset
from robusta_cli.selection.evaluators import OrderedSubset
from robusta_cli.settings.selection import SearchSettings

NOISE_SCALES = (0.25, 0.5, 1.0, 2.0)
MOST_DRAWS = 8
MOST_NOISE_CELLS = 2**25
BISECTIONS = 8
LITERAL_DRAWS = 16


class Errors(NamedTuple):
    natural: float
    gaussian: float


class Noise(NamedTuple):
    """Corrupted validation rows. The same draws serve every subset."""

    rows: Rows
    origin: Tensor  # the row that each corrupted row comes from
    corrupt: Callable[[Tensor], Tensor]  # columns -> corrupted rows


def _unit_noise(problem: Problem, rows: Rows, rng: torch.Generator) -> Tensor:
    """Standard normal noise in units of each column's budget, and in its allowed directions."""
    down, up = problem.column_threat.box.budgets(rows.columns)
    z = torch.randn(rows.columns.shape, generator=rng).to(problem.device)
    return z * torch.where(z > 0, up, down) * problem.column_threat.attacks(rows.labels)[:, None]


def scaled_noise(problem: Problem, settings: SearchSettings, c: float, seed: int) -> Noise:
    """σ = c·ε·√m: the noise is as long as the corner of the ε-ball on the m chosen columns."""
    if problem.extractor:
        return _recorded_noise(problem, problem.extractor, c)
    rows = problem.part("validation", settings.rows)
    most = min(settings.rows, MOST_NOISE_CELLS // rows.columns.shape[1])
    draws = max(1, min(MOST_DRAWS, most // len(rows)))
    origin = torch.arange(len(rows), device=problem.device).repeat(draws)
    x = rows.columns[origin].T.contiguous()
    unit = _unit_noise(problem, rows[origin], generator(seed, 1)).T.contiguous()
    threat = problem.threat
    low, high = threat.box.bounds()
    low = torch.minimum(low, x.amin(1))[:, None]
    high = torch.maximum(high, x.amax(1))[:, None]

    def corrupt(columns: Tensor) -> Tensor:
        sigma = c * float(threat.movable[columns].sum()) ** 0.5
        noisy = x.index_select(0, columns).add_(unit.index_select(0, columns), alpha=sigma)
        return noisy.clamp_min_(low[columns]).clamp_max_(high[columns]).T

    return Noise(rows, origin, corrupt)


def _recorded_noise(problem: Problem, extractor: Extractor, c: float) -> Noise:
    if c not in NOISE_SCALES:
        raise RobustaError(f"search.c={c:g}: on images, choose from {NOISE_SCALES}.")
    rows = problem.part("validation")
    recorded = extractor.noisy(c).T.contiguous()
    origin = torch.arange(len(rows), device=problem.device)
    return Noise(rows, origin, lambda columns: recorded.index_select(0, columns).T)


def literal_noise(problem: Problem, settings: SearchSettings, full: Model, seed: int) -> Noise:
    """The paper's words: each row gets the σ at which the model on all features errs at
    `error_rate`, and only the draws that fool that model are kept."""
    if problem.extractor:
        raise RobustaError(
            "search.noise=literal is not offered on images. Use search.noise=scaled."
        )
    rows = problem.part("validation", settings.rows)
    rng = generator(seed, 1)
    order = problem.columns_of(range(len(problem.names)))
    bounds = problem.threat.box.bounds()

    def draw(log_sigma: Tensor) -> tuple[Tensor, Tensor]:
        """Return noisy rows, and which of them fool the model."""
        noise = log_sigma.exp2()[:, None] * _unit_noise(problem, rows, rng)
        x = (rows.columns + noise).clamp(*bounds)
        return x, full(x[:, order]).argmax(1) != rows.labels

    log_sigma = torch.full((len(rows),), 2.0, device=problem.device)
    for halving in range(BISECTIONS):
        rate = torch.stack([draw(log_sigma)[1] for _ in range(LITERAL_DRAWS)]).float().mean(0)
        log_sigma += torch.where(rate < settings.error_rate, 4.0, -4.0) / 2**halving
    draws = [draw(log_sigma) for _ in range(LITERAL_DRAWS)]
    noisy = torch.cat([x[fooled] for x, fooled in draws]).T.contiguous()
    origin = torch.cat([fooled.nonzero()[:, 0] for _, fooled in draws])
    return Noise(rows, origin, lambda columns: noisy.index_select(0, columns).T)


class RobustLoss:
    def __init__(self, problem: Problem, noise: Noise) -> None:
        self.problem = problem
        self.noise = noise
        self.x = noise.rows.columns.T.contiguous()
        self.labels = noise.rows.labels
        origins = noise.rows[noise.origin]
        self.noisy_labels = origins.labels
        self.weights = problem.row_weights(self.labels, noise.rows.weights)
        self.noisy_weights = problem.row_weights(origins.labels, origins.weights)

    def __call__(self, subset: Subset, model: Model) -> Errors:
        columns = self.problem.columns_of(subset)
        right = model(self.x.index_select(0, columns).T).argmax(1) == self.labels
        noisy = self.noise.corrupt(columns)
        if self.problem.column_threat.swaps:
            noisy = self._swapped(noisy, columns, model)
        broken = right[self.noise.origin] & (model(noisy).argmax(1) != self.noisy_labels)
        return Errors(
            natural=float(self.weights @ (~right).float()),
            gaussian=float(self.noisy_weights @ broken.float()),
        )

    def _swapped(self, x: Tensor, columns: Tensor, model: Model) -> Tensor:
        """Random deletions average out as fixed noise does, so aim them where a gradient can."""
        threat = self.problem.column_threat.restrict(columns)
        active = threat.attacks(self.noisy_labels)
        x = x.contiguous()
        if isinstance(model, Network):
            gradient = Victim(model).loss_gradient(x, self.noisy_labels).gradient
        else:
            gradient = None
        for kind in threat.swaps:
            if gradient is None:
                x = kind.random(x, active, generator(0))
            else:
                x = kind.best(x, gradient, active)
        return x


NO_FEATURES = Errors(natural=1.0, gaussian=0.0)
REWARD_SCALE = 100


class Step(NamedTuple):
    state: np.ndarray
    action: int
    feature: int
    errors: Errors
    loss: float
    eliminated: bool
    shaping: float
    next_state: np.ndarray


@dataclass(frozen=True)
class Environment:
    scores: np.ndarray  # (queues, features)
    errors_of: Callable[[OrderedSubset], Errors]
    settings: SearchSettings
    most: int  # the ceiling on a subset's size
    start: OrderedSubset = ()
    grace: int = 1  # up to this size, no feature is eliminated and no step counts as stalled

    def loss(self, errors: Errors) -> float:
        weights = self.settings
        return weights.natural_weight * errors.natural + weights.gaussian_weight * errors.gaussian


class Episode:
    """One walk from the empty subset. `steps[:kept]` led to `best`; the rest are discarded."""

    def __init__(self, environment: Environment, eliminated: Sequence[int] = ()) -> None:
        self.environment = environment
        self.path = self.best = environment.start
        self.errors = NO_FEATURES
        self.best_loss = math.inf
        if self.path:
            self.errors = environment.errors_of(self.path)
            self.best_loss = environment.loss(self.errors)
        self.open_scores = environment.scores.copy()
        self.open_scores[:, [*self.path, *eliminated]] = -1
        self.counts = np.zeros(len(environment.scores))
        self.steps: list[Step] = []
        self.kept = self.stalled = 0
        self.state = self._observe()

    def _observe(self) -> np.ndarray:
        """Three losses, how often each queue was used, and the score at each queue's head."""
        losses = [self.environment.loss(self.errors), *self.errors]
        heads = self.open_scores.max(1).clip(0)
        return np.concatenate([losses, self.counts, heads], dtype=np.float32)

    @property
    def over(self) -> bool:
        return (
            self.stalled >= self.environment.settings.patience
            or len(self.path) >= self.environment.most
            or self.open_scores[0].max() < 0
        )

    def take(self, action: int) -> None:
        """Try the feature at the head of a queue, and keep it unless the loss rises too far."""
        environment = self.environment
        feature = int(self.open_scores[action].argmax())
        self.open_scores[:, feature] = -1
        tried = (*self.path, feature)
        errors = environment.errors_of(tried)
        loss = environment.loss(errors)
        judged = len(tried) > environment.grace
        rise = sum(errors) - sum(self.errors)  # of Equation 5: the weights only shape the reward
        eliminated = judged and rise >= environment.settings.elimination
        shaping = 0.0
        if not eliminated:
            shaping = self._shaping(errors, len(tried))
            self.path = tried
            self.errors = errors
            self.counts[action] += 1
        before = self.state
        self.state = self._observe()
        self.steps.append(
            Step(before, action, feature, errors, loss, eliminated, shaping, self.state)
        )
        if loss < self.best_loss and not eliminated:
            self.best = tried
            self.best_loss = loss
            self.kept = len(self.steps)
            self.stalled = 0
        elif judged and not eliminated:
            self.stalled += 1

    def _shaping(self, errors: Errors, size: int) -> float:
        """Equation 10 with γ = 1, and the second and third tricks of Appendix F."""
        settings = self.environment.settings
        falls = np.subtract(self.errors, errors)
        if settings.clip:
            falls = falls.clip(-settings.clip, settings.clip)
        reward = self.environment.loss(Errors(*falls))
        if settings.log_size:
            reward *= math.log(size)
        return reward

    def progress(self) -> list[float]:
        """Return how far each step lowered the episode's best loss. Discarded steps get 0."""
        best = np.minimum.accumulate([self.steps[0].state[0], *(step.loss for step in self.steps)])
        return (-REWARD_SCALE * np.diff(best)).tolist()

    def rewards(self) -> list[float]:
        """Return the shaped reward of each kept step. The last also gets Equation 9's."""
        rewards = [step.shaping for step in self.steps[: self.kept]]
        if rewards:
            rewards[-1] += 1 - self.best_loss
        return [REWARD_SCALE * reward for reward in rewards]
