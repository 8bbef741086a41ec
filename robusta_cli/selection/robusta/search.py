"""Robusta (Wang et al., 2021): a DQN that interleaves six rankings to lower a robust loss."""

import math
from functools import cache
from typing import Any

import numpy as np

from robusta_cli.evaluation.validation import Validator, validate
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection
from robusta_cli.selection.evaluators import Evaluator, OrderedSubset, WarmStart, refit, retrain
from robusta_cli.selection.robusta.dqn import train_agent
from robusta_cli.selection.robusta.environment import (
    NOISE_SCALES,
    Environment,
    Episode,
    RobustLoss,
    literal_noise,
    scaled_noise,
)
from robusta_cli.selection.scores import feature_scores, full_model, plug_in_scores
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import QUEUES, SelectionSettings
from robusta_cli.threads import flushing_denormals, threads_for

SCALE_WITHOUT_GRADIENTS = 0.5
FEATURES_PER_SWAP = 3  # with fewer, the attacker removes nearly all and the loss is flat
HOLDOUT_ROWS = 1000
TRIAL_ROWS = 20000


def remembered_scores(problem: Problem, settings: SelectionSettings, context: Context) -> State:
    search = settings.search
    config: State = {
        "rows": search.score_rows,
        "seed": settings.seed,
        "ig_quantile": search.ig_quantile,
    }
    return context.remember(
        "scores", config, lambda: feature_scores(problem, **config, progress=context.progress)
    )


class Search:
    """The parts of one search, put together. `estimator` replaces the network, if given."""

    def __init__(
        self, problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
    ) -> None:
        self.problem = problem
        self.settings = settings
        self.context = context
        self.has_gradients = estimator is None
        scores = remembered_scores(problem, settings, context)
        rows = settings.search.score_rows
        self.scores = np.stack(
            [
                scores[str(queue)] if queue in QUEUES else plug_in_scores(problem, rows, queue)
                for queue in settings.search.queues
            ]
        )
        self.swaps = problem.column_threat.swap_count
        self.classifier_of: Evaluator
        if estimator is not None:
            self.classifier_of = refit(problem, estimator, settings.seed)
        elif settings.search.evaluator == "retrain":
            self.classifier_of = retrain(problem, settings.seed)
        else:
            self.classifier_of = WarmStart(problem, settings.search, settings.seed, self.swaps > 0)

    def environment(self, c: float | None) -> Environment:
        """With `c`, under the scaled reading of the noise; without, under the literal one."""
        problem = self.problem
        settings = self.settings
        search = settings.search
        if c is None:
            model = full_model(problem, search.score_rows, settings.seed)
            noise = literal_noise(problem, search, model, settings.seed)
        else:
            noise = scaled_noise(problem, search, c, settings.seed)
        loss = RobustLoss(problem, noise)
        return Environment(
            self.scores,
            cache(lambda path: loss(path, self.classifier_of(path))),
            search,
            most=settings.k or len(problem.names),
            start=problem.keep,
            grace=1 + FEATURES_PER_SWAP * self.swaps,
        )

    def noise_scale(self) -> tuple[float | None, list[State]]:
        """Settle `search.c`. For `auto`, also return what each scale's trial episodes found."""
        search = self.settings.search
        if search.noise == "literal":
            return None, []
        if search.c != "auto":
            return search.c, []
        if not (self.has_gradients and self.problem.threat.continuous):
            return SCALE_WITHOUT_GRADIENTS, []
        trials: list[State] = []
        for c in NOISE_SCALES:
            self.context.progress.step("Choosing the noise", len(trials), len(NOISE_SCALES))
            if not (trials and self.context.out_of_time):
                trials.append({"c": c, **self._trial(self.environment(c))})
        self.context.progress.step("Choosing the noise", len(NOISE_SCALES), len(NOISE_SCALES))
        scores = {trial["c"]: trial["clean"] + trial["attacked"] for trial in trials}
        best = [c for c in scores if scores[c] == max(scores.values())]
        # Next to a scale that is too low, a long search finds fragile features that trials miss.
        return best[len(best) // 2], trials

    def _trial(self, environment: Environment) -> State:
        """Follow each queue alone for an episode, and judge the best subset by a real attack."""
        episodes = [Episode(environment) for _ in self.scores]
        for queue, episode in enumerate(episodes):
            while not episode.over:
                episode.take(queue)
        best = min(episodes, key=lambda episode: episode.best_loss).best
        clean, attacked = validate(
            self.problem, best, ModelSettings(), self.settings.seed, TRIAL_ROWS
        )
        return {"size": len(best), "clean": clean, "attacked": attacked}

    def run(self) -> Selection:
        c, trials = self.noise_scale()
        validator = Validator(self.problem, "holdout", HOLDOUT_ROWS)

        @cache
        def holdout(path: OrderedSubset) -> tuple[float, float]:
            model: Any = self.classifier_of(path)
            if self.has_gradients:
                return validator(path, model)
            return validator.clean(path, model), math.nan

        with threads_for(0), flushing_denormals(self.has_gradients):
            agent, history = train_agent(
                self.environment(c), self.settings.dqn, self.settings.seed, holdout, self.context
            )
        details = {
            "c": c,
            "trials": trials,
            "q_network": agent.state()["q_network"],
            "eliminated": 100 * len(history.eliminated) / len(self.problem.names),
            **history.state(),
        }
        return Selection(history.best["features"], details)


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    return Search(problem, settings, context).run()
