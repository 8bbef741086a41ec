"""Robusta (Wang et al., 2021): a DQN that interleaves six rankings to lower a robust loss."""

import math
from functools import cache
from typing import Any

import numpy as np

from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.validation import Validator, validate
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection
from robusta_cli.selection.estimator import RobustSelector, Seed
from robusta_cli.selection.evaluators import Evaluator, OrderedSubset, WarmStart, refit, retrain
from robusta_cli.selection.robusta.environment import Environment, Episode
from robusta_cli.selection.robusta.loop import train_agent
from robusta_cli.selection.robusta.loss import (
    NOISE_SCALES,
    Noise,
    RobustLoss,
    literal_noise,
    scaled_noise,
)
from robusta_cli.selection.scores import QUEUES, feature_scores
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import DQNSettings, SelectionSettings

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
        self.problem, self.settings, self.context = problem, settings, context
        self.has_gradients = estimator is None
        scores = remembered_scores(problem, settings, context)
        self.scores = np.stack([scores[name] for name in QUEUES])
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
        problem, settings = self.problem, self.settings
        loss = RobustLoss(problem, self._noise(c))
        return Environment(
            self.scores,
            cache(lambda path: loss(path, self.classifier_of(path))),
            settings.search,
            most=settings.k or len(problem.names),
            start=problem.keep,
            grace=1 + FEATURES_PER_SWAP * self.swaps,
        )

    def _noise(self, c: float | None) -> Noise:
        problem, search, seed = self.problem, self.settings.search, self.settings.seed
        if c is not None:
            return scaled_noise(problem, search, c, seed)
        rows, everything = problem.part("fit", search.score_rows), range(len(problem.names))
        full = fit_classifier(problem, rows, everything, ModelSettings(), seed)
        return literal_noise(problem, search, full, seed)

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
        return max(trials, key=lambda trial: trial["clean"] + trial["attacked"])["c"], trials

    def _trial(self, environment: Environment) -> State:
        """Follow each queue alone for an episode, and judge the best subset by a real attack."""
        episodes = [Episode(environment) for _ in QUEUES]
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
            model = self.classifier_of(path)
            if self.has_gradients:
                return validator(path, model)
            return validator.clean(path, model), math.nan

        dqn, seed = self.settings.dqn, self.settings.seed
        history = train_agent(self.environment(c), dqn, seed, holdout, self.context)
        return Selection(history.best["features"], {"c": c, "trials": trials, **history.state()})


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    return Search(problem, settings, context).run()


class RobustaSelector(RobustSelector):
    """Select accurate and robust features by reinforcement learning.

    Parameters
    ----------
    estimator : classifier, default=None
        The model to select for, refitted on each subset tried. By default a small network that
        is warm-started, which is far quicker. It sees the columns scaled to [0, 1].
    k : int, default=None
        The most features to keep. The search chooses the size.
    eps : float or array of shape (n_features,), default=0.1
        The attacker's budget, in the units of `X`; under deletion, how many features go.
    threat : {"linf", "deletion"} or ThreatSpec, default="linf"
        A `ThreatSpec` names columns as `X` does, and brings its own budgets.
    bounds : pair of floats or of arrays, default=None
        The range that attacked values stay in.
    balanced : bool, default=False
        Score by the mean recall of the classes. Use it on skewed data.
    n_steps : int, default=4000
        The agent's steps. Its exploration and target updates scale with them.
    search : dict, default=None
        Any of the command line's `search.*` settings, such as `{"c": 0.5}`.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    order_ : ndarray of shape (n_selected,)
        The selected features, in the order in which they were chosen.
    history_ : dict
        `steps` and `episodes`, each a dict of columns; `best`; and the noise scale `c`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> selector = RobustaSelector(k=10, eps=1.6, bounds=(0, 16), n_steps=200).fit(X, y)
    >>> selector.transform(X).shape[1] <= 10
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int | None = None,
        eps: Any = 0.1,
        threat: Any = "linf",
        bounds: Any = None,
        balanced: bool = False,
        n_steps: int = 4000,
        search: State | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.estimator = estimator
        self.k = k
        self.eps = eps
        self.threat = threat
        self.bounds = bounds
        self.balanced = balanced
        self.n_steps = n_steps
        self.search = search
        self.random_state = random_state

    def _settings(self) -> State:
        steps = DQNSettings.read({"steps": self.n_steps}).steps
        quarter = max(1, steps // 4)
        dqn = {"steps": steps, "epsilon_steps": 3 * quarter, "target_every": quarter}
        return {"method": "robusta", "k": self.k, "search": self.search or {}, "dqn": dqn}

    def _select(self, problem: Problem, settings: SelectionSettings) -> Selection:
        problem.check_size(settings.k)
        return Search(problem, settings, Context(), self.estimator).run()
