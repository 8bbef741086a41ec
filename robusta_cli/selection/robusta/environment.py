"""The paper's decision process: take the head of one of six queues, until nothing is gained."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robusta_cli.selection.evaluators import OrderedSubset
from robusta_cli.selection.robusta.loss import Errors
from robusta_cli.settings.selection import SearchSettings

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

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.path = self.best = environment.start
        self.errors = environment.errors_of(self.path) if self.path else NO_FEATURES
        self.best_loss = environment.loss(self.errors) if self.path else math.inf
        self.open_scores = environment.scores.copy()
        self.open_scores[:, list(self.path)] = -1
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
        environment = self.environment
        feature = int(self.open_scores[action].argmax())
        self.open_scores[:, feature] = -1
        tried = (*self.path, feature)
        errors = environment.errors_of(tried)
        loss = environment.loss(errors)
        judged = len(tried) > environment.grace
        rise = loss - environment.loss(self.errors)
        eliminated = judged and rise >= environment.settings.elimination
        shaping = 0.0
        if not eliminated:
            shaping = self._shaping(errors, len(tried))
            self.path, self.errors = tried, errors
            self.counts[action] += 1
        before, self.state = self.state, self._observe()
        self.steps.append(
            Step(before, action, feature, errors, loss, eliminated, shaping, self.state)
        )
        if loss < self.best_loss and not eliminated:
            self.best, self.best_loss, self.kept, self.stalled = tried, loss, len(self.steps), 0
        else:
            self.stalled += judged

    def _shaping(self, errors: Errors, size: int) -> float:
        """Equation 10 with γ = 1, and the second and third tricks of Appendix F."""
        settings = self.environment.settings
        falls = np.subtract(self.errors, errors)
        if settings.clip:
            falls = falls.clip(-settings.clip, settings.clip)
        return self.environment.loss(Errors(*falls)) * (math.log(size) if settings.log_size else 1)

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
