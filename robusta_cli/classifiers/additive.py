"""`model=additive`: one step function per column, trained on its exact worst case."""

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.thresholds import choose_steps
from robusta_cli.classifiers.training import by_autograd, train_defence
from robusta_cli.classifiers.worst_case import BoundTraining
from robusta_cli.settings.classifier import ModelSettings

LEAST_GAIN = 0.005
PACE = 4  # the loss is convex, so it takes this many times the rate, and as many fewer steps
LEAST_STEPS = 150
DECAY = 0.05  # of the usual


def fit(task: Task, settings: ModelSettings) -> Network:
    steps = choose_steps(task, max(1, settings.thresholds), LEAST_GAIN)
    training = BoundTraining(task, steps, [], settings.clean_weight)
    schedule = settings.updated(
        steps=max(settings.steps // PACE, min(settings.steps, LEAST_STEPS)),
        rate=settings.rate * PACE,
        weight_decay=settings.weight_decay * DECAY,
    )
    train_defence(task, training.layers, by_autograd(training.layers, training.loss), schedule)
    return training.network()
