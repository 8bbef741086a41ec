"""Small problems whose answers are known."""

import numpy as np
import torch

from robusta_cli.attacks import build
from robusta_cli.classifiers.network import Network
from robusta_cli.problem import Problem, Rows
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.threats.verdicts import run_searches

CPU = torch.device("cpu")
EPS = 0.25
ROBUST, FRAGILE = {0, 1, 2}, {3, 4, 5}
QUICK = "dqn.steps=60 search.c=1 protocol.epochs=3"


def planted(seed, rows=1200, noise=6):
    """Three noisy features that EPS cannot flip, three sharp ones that it can, and noise."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    sign = 2 * y[:, None] - 1
    robust = sign + 0.9 * rng.standard_normal((rows, 3))
    fragile = 0.1 * sign + 0.05 * rng.standard_normal((rows, 3))
    return np.hstack([robust, fragile, rng.standard_normal((rows, noise))]), y


def problem_of(x, y, eps=EPS):
    threat = build.linf(eps, x.shape[1], (-np.inf, np.inf), CPU)
    protocol = ProtocolSettings(rate=0.01, epochs=10, batch=128, hidden=32)
    return Problem.build(Rows.of(x.astype(np.float32), y), threat, protocol=protocol)


def settings_of(method, **values):
    return SelectionSettings.read({"method": {"name": method, "module": method}, **values})


def random_network(seed, *sizes):
    rng = torch.Generator().manual_seed(seed)
    return Network(
        tuple(
            (torch.randn(b, a, generator=rng) / a**0.5, 0.1 * torch.randn(b, generator=rng))
            for a, b in zip(sizes, sizes[1:], strict=False)  # noqa: RUF007
        )
    )


def rows_for(network, seed, count):
    """Rows in [0, 1], labelled as the network labels them."""
    width = network.layers[0][0].shape[1]
    x = torch.rand(count, width, generator=torch.Generator().manual_seed(100 + seed))
    return x, network(x).argmax(1)


def searched(network, region, searches):
    """The verdicts that some searches reach on a saved network."""
    return run_searches(searches, region, lambda values: network.scores(values).argmax(1))
