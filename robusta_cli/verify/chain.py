"""Running verifiers in turn, from the cheapest, each on the rows that are still undecided."""

import math
import time
from dataclasses import replace

import torch

from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.black_box.enumeration import ENUMERATION
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.scaled import Scaled
from robusta_cli.progress import SILENT, Progress
from robusta_cli.verify.base import Verdicts, Verifier
from robusta_cli.verify.bounds import INTERVALS, LINEAR, TUNED
from robusta_cli.verify.milp import MILP
from robusta_cli.verify.splitting import SPLITTING
from robusta_cli.verify.trees import EXACT_WORK, QUICK_WORK, branch_and_bound

TASK = "Proving"
VERIFIERS = [INTERVALS, LINEAR, ENUMERATION, TUNED, SPLITTING, MILP]


def _behind_scaling(verifier: Verifier) -> Verifier:
    """Let a verifier of encoded columns work on cells. The scaling keeps a box a box."""

    def verify(classifier: Scaled, region: TensorRegion, deadline: float) -> Verdicts:
        scaling = classifier.scaling
        inner = region.through(
            scaling.apply, torch.arange(region.x.shape[1], device=region.x.device)
        )
        verdicts = verifier.verify(classifier.inner, inner, deadline)
        found = verdicts.examples
        examples = region.snap(scaling.undo(found).clamp(region.low, region.high))
        examples = torch.where(scaling.curved | region.threat.movable, examples, found)
        for kind, scaled in zip(region.threat.swaps, inner.threat.swaps, strict=True):
            examples = torch.where(kind.allowed & (found == scaled.blank), kind.blank, examples)
        return replace(verdicts, examples=torch.where(found == inner.x, region.x, examples))

    return replace(verifier, verify=verify)


def verifiers_for(
    classifier: Classifier,
    threat: TensorThreat,
    exact: bool,
    progress: Progress = SILENT,
) -> list[Verifier]:
    """A classifier may bring `verifiers` of its own, which come first."""
    inner = classifier.inner if isinstance(classifier, Scaled) else classifier
    found, quick = [], branch_and_bound(QUICK_WORK, progress)
    thorough = replace(branch_and_bound(EXACT_WORK, progress), costly=True)
    for verifier in (*getattr(inner, "verifiers", ()), quick, thorough, *VERIFIERS):
        if verifier.supports(classifier, threat):
            found.append(verifier)
        elif inner is not classifier and verifier.supports(inner, replace(threat, limits=())):
            found.append(_behind_scaling(verifier))
    return [verifier for verifier in found if exact or not verifier.costly]


@torch.no_grad()
def verify(
    classifier: Classifier,
    region: TensorRegion,
    verifiers: list[Verifier],
    seconds: float = math.inf,
    deadline: float = math.inf,
    progress: Progress = SILENT,
) -> Verdicts:
    """Settle float64 rows that the classifier has right, by `deadline`. The costly verifiers
    share at most `seconds`.

    No verifier is taken at its word that a row is broken: the classifier itself is asked.
    """
    safe, broken = ~region.active, torch.zeros_like(region.active)
    examples, floors = region.x.clone(), region.x.new_zeros(len(safe))
    for verifier in verifiers:
        rows = (~safe & ~broken).nonzero()[:, 0]
        if not len(rows) or time.monotonic() >= deadline:
            break
        if verifier.costly:
            deadline = min(deadline, time.monotonic() + seconds)
        progress.step(TASK, len(safe) - len(rows), len(safe))
        part = region[rows]
        verdicts = verifier.verify(classifier, part, deadline)
        safe[rows] = verdicts.safe & part.bounded
        if verdicts.floors is not None:
            floors[rows] = torch.maximum(floors[rows], verdicts.floors.where(part.bounded, 0))
        if verdicts.broken.any():
            rows, part = rows[verdicts.broken], part[verdicts.broken]
            found = part.repair(verdicts.examples[verdicts.broken])
            real = part.allows(found) & (classifier(found).argmax(1) != part.labels)
            broken[rows[real]], examples[rows[real]] = True, found[real]
    progress.step(TASK, len(safe), len(safe))
    return Verdicts(safe, broken, examples, floors.masked_fill(safe, math.inf))
