"""`model=certified`: a hidden layer behind thresholds, trained on the bound that proves it."""

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.thresholds import choose_steps
from robusta_cli.classifiers.training import by_autograd, train_defence
from robusta_cli.classifiers.worst_case import BoundTraining
from robusta_cli.settings.classifier import ModelSettings

LEAST_GAIN = 0.03
DECAY = 0.3  # of the usual, since the bound itself keeps the weights small


def fit(task: Task, settings: ModelSettings) -> Network:
    steps = choose_steps(task, settings.thresholds, LEAST_GAIN) if settings.thresholds else None
    training = BoundTraining(task, steps, [task.protocol.hidden], settings.clean_weight)
    schedule = settings.updated(weight_decay=settings.weight_decay * DECAY)
    train_defence(task, training.layers, by_autograd(training.layers, training.loss), schedule)
    return training.network()
