"""`select`: from a prepared table to columns, a model, and the evidence for them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.trainers import fit_classifiers
from robusta_cli.defence.explain import substitutes
from robusta_cli.evaluation.accuracy import measure
from robusta_cli.evaluation.validation import validate
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import Context, Progress, State
from robusta_cli.selection.base import run_method
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.settings.selection import MethodSettings, SelectionSettings

Item = TypeVar("Item")
BASELINES = {"LASSO": "lasso", "Top k by mutual information": "mutual_info", "Random": "random"}
BUDGET_FACTORS = (0, 0.5, 1, 2, 4)
OTHER_SEEDS = 2
MOST_EFFECTS = 30
SELECTION_SHARE = 0.5  # of a time limit


@dataclass
class Practice:
    problem: Problem
    settings: SelectionSettings
    attack: AttackSettings
    progress: Progress
    deadline: float = math.inf
    skipped: list[str] = field(default_factory=list)

    def run(self) -> tuple[Network, State]:
        """Select, train and judge. The evidence comes last, so a time limit cuts only that."""
        now = time.monotonic()
        context = Context(self.progress, deadline=now + SELECTION_SHARE * (self.deadline - now))
        selection = run_method(self.problem, self.settings, context)
        if context.out_of_time:
            self.skipped.append("the end of the search")
        features = selection.features
        networks, chosen = self._judged(features, self.settings.model)
        return networks[0], {
            "features": features,
            "chosen": chosen,
            "trade_off": selection.details.get("trade_off", []),
            "rivals": self._rivals(features),
            "budgets": self._budget_curve(features, networks[0]),
            "substitutes": substitutes(self.problem, features),
            "effects": self._effects(features),
            "other_seeds": self._other_seeds(len(features)),
            "skipped": self.skipped,
        }

    def _while_time(self, task: str, items: Iterable[Item]) -> Iterator[Item]:
        items = list(items)
        for done, item in enumerate(items):
            if time.monotonic() > self.deadline:
                self.skipped.append(task.lower())
                break
            self.progress.step(task, done, len(items))
            yield item
        self.progress.step(task, len(items), len(items))

    def _measure(self, problem: Problem, subset: Subset, networks: list[Network]) -> State:
        assert problem.test is not None
        return measure(problem, subset, networks, problem.test, self.attack) | {"size": len(subset)}

    def _judged(
        self, subset: Subset, model: ModelSettings, certify: bool = True
    ) -> tuple[list[Network], State]:
        problem = replace(self.problem, protocol=self.problem.protocol.updated(certify=certify))
        networks = fit_classifiers(problem, subset, model)
        return networks, self._measure(problem, subset, networks)

    def _rivals(self, features: list[int]) -> dict[str, State]:
        model, everything = self.settings.model, range(len(self.problem.names))
        standard, adversarial = model.updated(name="standard"), model.updated(name="adversarial")

        def baseline(module: str) -> Callable[[], Subset]:
            settings = self.settings.updated(
                method=MethodSettings(name=module, module=module),
                k=len(features),
                lasso={"target": "classes"},
            )
            return lambda: run_method(self.problem, settings, Context()).features

        rivals = {name: (baseline(module), model) for name, module in BASELINES.items()}
        rivals["All columns"] = (lambda: everything, standard)
        rivals["All columns, adversarial training"] = (lambda: everything, adversarial)
        if model.name != "adversarial":
            rivals["Chosen columns, adversarial training"] = (lambda: features, adversarial)
        return {
            name: self._judged(subset(), its_model, certify=False)[1]
            for name, (subset, its_model) in self._while_time("Running baselines", rivals.items())
        }

    def _budget_curve(self, features: list[int], network: Network) -> list[State]:
        points = []
        for factor in self._while_time("Varying the budget", BUDGET_FACTORS):
            problem = replace(self.problem, threat=self.problem.threat.scaled(factor))
            points.append({"factor": factor} | self._measure(problem, features, [network]))
        return points

    def _effects(self, features: list[int]) -> list[State]:
        """Retrain without each column, and see what the validation accuracies lose."""

        def scores(subset: Subset) -> tuple[float, float]:
            if subset:
                return validate(
                    self.problem, subset, self.settings.model, most=self.settings.plus.rows
                )
            labels = self.problem.part("validation").labels
            constant = self.problem.score(labels == labels.mode().values, labels)
            return constant, constant

        effects: list[State] = []
        for feature in self._while_time("Leaving out each column", features[:MOST_EFFECTS]):
            if not effects:
                clean, attacked = scores(features)
            without = scores([other for other in features if other != feature])
            effects.append({"clean": clean - without[0], "attacked": attacked - without[1]})
        return effects

    def _other_seeds(self, size: int) -> list[list[int]]:
        settings = self.settings.updated(k=size, plus=self.settings.plus.updated(exact=True))
        seeds = [(settings.seed + 1 + i) % 2**32 for i in range(OTHER_SEEDS)]
        context = Context(deadline=self.deadline)
        return [
            run_method(self.problem, settings.updated(seed=seed), context).features
            for seed in self._while_time("Repeating with other seeds", seeds)
        ]
