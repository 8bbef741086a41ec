"""What the stages of `train` and `evaluate` do when the store lacks their result."""

from collections.abc import Callable

from robusta_cli.evaluation.accuracy import measure
from robusta_cli.models.classifiers import fit_classifiers
from robusta_cli.models.network import Network
from robusta_cli.pipeline import stages
from robusta_cli.pipeline.lab import Lab
from robusta_cli.pipeline.problems import build_problem
from robusta_cli.pipeline.store import Stage
from robusta_cli.progress import Checkpoint, Context, State
from robusta_cli.selection.base import run_method
from robusta_cli.settings import Experiment


def context_of(lab: Lab, experiment: Experiment, checkpoint: Checkpoint) -> Context:
    method = experiment.method
    problem_parts = [part for part in method.uses if part in ("threat", "protocol")]

    def remember(name: str, config: State, make: Callable[[], State]) -> State:
        config = config | stages.config_of(lab, experiment, "data", *problem_parts)
        return lab.get(Stage(name, method.version, config, lambda _: make())).value

    return Context(lab.progress, checkpoint, remember=remember)


def select(lab: Lab, experiment: Experiment, checkpoint: Checkpoint) -> State:
    problem = build_problem(lab, experiment)
    selection = run_method(problem, experiment, context_of(lab, experiment, checkpoint))
    names = [problem.names[feature] for feature in selection.features]
    return {"features": selection.features, "names": names, **selection.details}


def train(lab: Lab, experiment: Experiment, features: list[int], _: Checkpoint) -> State:
    problem = build_problem(lab, experiment.defended())
    problem.check_subset(features)
    networks = fit_classifiers(problem, features, experiment.model, lab.progress)
    return {"networks": [network.state() for network in networks]}


def evaluate(lab: Lab, experiment: Experiment, features: list[int], _: Checkpoint) -> State:
    problem = build_problem(lab, experiment)
    assert problem.test is not None
    states = lab.get(stages.networks(lab, experiment, features)).value["networks"]
    networks = [Network.restore(state, lab.device) for state in states]
    return measure(problem, features, networks, problem.test, experiment.attack, lab.progress)
