"""What the stages of `train` and `evaluate` do when the store lacks their result."""

from collections.abc import Callable

from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.trainers import fit_classifiers
from robusta_cli.evaluation.accuracy import measure
from robusta_cli.paper import stages
from robusta_cli.paper.problems import build_problem
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Checkpoint, Context, State
from robusta_cli.selection.base import run_method
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage


def context_of(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> Context:
    method = experiment.method
    problem_parts = [part for part in method.uses if part in ("threat", "protocol")]

    def remember(name: str, config: State, make: Callable[[], State]) -> State:
        config = config | stages.config_of(workspace, experiment, "data", *problem_parts)
        return workspace.get(Stage(name, method.version, config, lambda _: make())).value

    return Context(workspace.progress, checkpoint, remember=remember)


def select(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> State:
    problem = build_problem(workspace, experiment)
    selection = run_method(problem, experiment, context_of(workspace, experiment, checkpoint))
    names = [problem.names[feature] for feature in selection.features]
    return {"features": selection.features, "names": names, **selection.details}


def train(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    problem = build_problem(workspace, experiment.defended())
    problem.check_subset(features)
    networks = fit_classifiers(problem, features, experiment.model, workspace.progress)
    return {"networks": [network.state() for network in networks]}


def evaluate(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    problem = build_problem(workspace, experiment)
    assert problem.test is not None
    states = workspace.get(stages.networks(workspace, experiment, features)).value["networks"]
    networks = [Network.restore(state, workspace.device) for state in states]
    return measure(problem, features, networks, problem.test, experiment.attack, workspace.progress)
