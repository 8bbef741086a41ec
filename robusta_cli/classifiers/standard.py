"""The classifiers that prepare for no attacker: `model=standard` and `model=svm`."""

from torch import Tensor

from robusta_cli.classifiers import backprop
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.training import (
    descend,
    frozen,
    one_cycle,
    random_layers,
    shares_of,
)
from robusta_cli.settings.classifier import ModelSettings


def epochs(task: Task) -> list[Network]:
    """Return the network as it is after each epoch."""
    protocol = task.protocol
    network = Network(random_layers(task, task.x.shape[1], protocol.hidden))
    per_epoch = -(-len(task.x) // protocol.batch)
    x = backprop.with_ones(task.x)

    def gradients(rows: Tensor, _: float) -> list[Tensor]:
        batch = x.index_select(0, rows)
        labels = task.labels.index_select(0, rows)
        return backprop.gradients(network.layers, batch, labels, shares_of(task, rows))

    def rate(done: float) -> float:
        return protocol.rate * (one_cycle(done) if protocol.cycle else 1)

    def keep(count: int) -> None:
        if count % per_epoch == 0:
            kept.append(Network(frozen(network.layers)))

    kept: list[Network] = []
    steps = protocol.epochs * per_epoch
    descend(task, network.layers, gradients, steps, protocol.batch, rate, after_step=keep)
    return kept


def fit(task: Task, _: ModelSettings) -> Network:
    """Return one hidden layer, trained by the fixed protocol on the columns as they are."""
    return epochs(task)[-1]


def fit_svm(task: Task, settings: ModelSettings) -> Network:
    """Return a linear classifier, trained on FDROP's hinge loss with nothing deleted."""
    # These bring scikit-learn, which is slow to load.
    from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
    from robusta_cli.classifiers.fdrop.trainer import fit_linear

    return fit_linear(task, FDropClassifier(0, settings.C), settings.rows)
