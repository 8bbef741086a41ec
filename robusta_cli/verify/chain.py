"""Running verifiers in turn, from the cheapest, each on the rows that are still undecided."""

import math
import time

import numpy as np
import torch

from robusta_cli.attacks.bridge import Bridge
from robusta_cli.attacks.build import CPU
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.black_box.enumeration import enumeration
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.network import Network
from robusta_cli.threats import verdicts as on_values
from robusta_cli.verify.base import Verdicts, Verifier
from robusta_cli.verify.bounds import INTERVALS, LINEAR, TUNED
from robusta_cli.verify.milp import solve_rows
from robusta_cli.verify.splitting import SPLITTING


def on_columns(claims: on_values.Verdicts, bridge: Bridge, region: TensorRegion) -> Verdicts:
    """Return verdicts on the values that `bridge` made of a region as verdicts on that region."""
    return Verdicts(
        region.active.new_tensor(claims.certified),
        region.active.new_tensor(claims.broken),
        bridge.changed_columns(claims.evasions, region.x),
    )


def _enumerate(classifier: Classifier, region: TensorRegion, deadline: float) -> Verdicts:
    bridge = Bridge(region.threat.box, decoding=False)

    def scores(values: np.ndarray) -> np.ndarray:
        return classifier(bridge.columns(values, region.x)).cpu().numpy()

    rows = bridge.region(region, classifier(region.x[:1]).shape[1])
    return on_columns(enumeration(scores).run(rows, deadline), bridge, region)


def _solve(network: Network, region: TensorRegion, deadline: float) -> Verdicts:
    """Behind a scaling the network is not linear in the table's numbers, so the solver gets the
    columns as they are, and may take any number for a whole one."""
    bridge = Bridge(region.threat.box, decoding=False)
    rows = bridge.region(region, network.n_classes)
    on_cpu = Network.restore(network.state(), CPU)
    return on_columns(solve_rows(on_cpu, bridge.encoding, rows, deadline), bridge, region)


ENUMERATION = Verifier(lambda _, threat: not threat.continuous, _enumerate, costly=True)
MILP = Verifier(lambda classifier, _: isinstance(classifier, Network), _solve, costly=True)
VERIFIERS = (INTERVALS, LINEAR, ENUMERATION, TUNED, SPLITTING, MILP)


@torch.no_grad()
def verify(
    classifier: Classifier,
    region: TensorRegion,
    verifiers: list[Verifier],
    seconds: float = math.inf,
) -> Verdicts:
    """Settle float64 rows that the classifier has right. The costly verifiers share `seconds`.

    No verifier is taken at its word that a row is broken: the classifier itself is asked.
    """
    safe = ~region.active
    broken = torch.zeros_like(safe)
    examples = region.x.clone()
    deadline = math.inf
    for verifier in verifiers:
        if verifier.costly:
            deadline = min(deadline, time.monotonic() + seconds)
        rows = (~safe & ~broken).nonzero()[:, 0]
        if not len(rows) or time.monotonic() >= deadline:
            break
        claims = verifier.verify(classifier, region[rows], deadline)
        safe[rows] = claims.safe
        if claims.broken.any():
            suspects = rows[claims.broken]
            evasions = region[suspects].project(claims.examples[claims.broken])
            fooled = classifier(evasions).argmax(1) != region.labels[suspects]
            broken[suspects] = fooled
            examples[suspects[fooled]] = evasions[fooled]
    return Verdicts(safe, broken, examples)
