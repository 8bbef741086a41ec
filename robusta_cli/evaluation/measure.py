"""The one measure: what a classifier gets right, what an attack leaves, and what is proved."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks import run_attack
from robusta_cli.attacks.bridge import Bridge
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.attacks.victim import Model, Victim
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.tensors import generator
from robusta_cli.classifiers.trainers import ForestClassifier
from robusta_cli.problem import Problem, Rows, Subset, percentage, row_weights
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threads import threads_for
from robusta_cli.threats.verdicts import Effort, Kind, run_searches
from robusta_cli.verify.base import Verdicts
from robusta_cli.verify.chain import VERIFIERS, on_columns, verify

ROWS_AT_ONCE = 2048
IMAGES_AT_ONCE = 125
USUAL_WIDTH = 300  # of a hidden layer, to judge the size of an attack's step by
IMAGE_ATTACK_SIZE = 1e9


@dataclass(frozen=True)
class Measurement:
    """Marks for each row. What is certified stands the attack, and what stands it is clean."""

    labels: Tensor
    clean: Tensor
    white_box: Tensor
    certified: Tensor | None  # None if no proof was asked for, or none suits the classifier
    examples: Tensor  # the classifier's columns, as the attacker leaves them
    warnings: frozenset[str] = frozenset()
    weights: Tensor | None = None

    def score(self, kind: Kind, balanced: bool = False) -> float:
        """Return the accuracy, or the mean recall of the classes, as a percentage."""
        return percentage(getattr(self, kind), row_weights(self.labels, balanced, self.weights))

    def transferred(self, other: Model, x: Tensor) -> Tensor:
        """Return the rows that `other` has right, both as the columns `x` and as attacked here."""
        return (other(x).argmax(1) == self.labels) & (other(self.examples).argmax(1) == self.labels)


def attack_size(rows: int, columns: int) -> float:
    """Return the multiply-adds of one step of an attack, for `threads_for`."""
    return min(rows, ROWS_AT_ONCE) * columns * USUAL_WIDTH


@torch.no_grad()
def measure(
    classifier: Classifier,
    rows: Rows,
    threat: TensorThreat,
    attack: AttackSettings | None,
    *,
    effort: Effort = "bounds",
    proof_seconds: float = math.inf,
    seed: int = 0,
    front: Model | None = None,
    twin: Model | None = None,
) -> Measurement:
    """Attack `rows`, whose columns are the classifier's, and then verify those that stand.

    `effort="exact"` adds the costly verifiers, for up to `proof_seconds`. With a `front`, the
    threat is to the images that it makes the columns of, and nothing is proved. `twin` is the
    `Victim`'s.
    """
    x = rows.columns
    labels = rows.labels
    clean = classifier(x).argmax(1) == labels
    standing = clean.clone()
    examples = x.clone()
    victim = Victim(classifier, front, twin) if front else Victim(classifier)
    # The search on trees is their attack as well as their proof.
    is_forest = isinstance(classifier, ForestClassifier) and not front
    searched = is_forest and attack is not None and attack.name != "random"
    if attack and not searched:
        examples = _attack(victim, rows, threat, attack, seed, on_images=front is not None)
        standing &= classifier(examples).argmax(1) == labels

    certified = None
    if searched or (effort != "none" and not front):
        places = standing.nonzero()[:, 0]
        region = threat.around(x[places].double(), labels[places])
        verdicts, proves = _decide(classifier, region, effort, proof_seconds)
        standing[places] = ~verdicts.broken
        examples[places[verdicts.broken]] = verdicts.examples[verdicts.broken].to(examples)
        if proves:
            certified = torch.zeros_like(clean).index_put((places,), verdicts.safe)
    warnings = frozenset(victim.warnings)
    return Measurement(labels, clean, standing, certified, examples, warnings, rows.weights)


def _attack(
    victim: Victim,
    rows: Rows,
    threat: TensorThreat,
    attack: AttackSettings,
    seed: int,
    on_images: bool,
) -> Tensor:
    """Return the classifier's columns, as the attack leaves them."""
    batch = ROWS_AT_ONCE
    size = attack_size(*rows.columns.shape)
    if on_images:
        batch = IMAGES_AT_ONCE
        size = IMAGE_ATTACK_SIZE
    examples = rows.columns.clone()
    with threads_for(size):
        for number, start in enumerate(range(0, len(rows), batch)):
            part = rows[start : start + batch]
            x = part.columns
            if on_images:
                assert part.images is not None
                x = part.images.flatten(1) / 255
            region = threat.around(x, part.labels)
            attacked = run_attack(victim, region, attack, generator(seed, number))
            examples[start : start + batch] = victim.front(attacked)
    return examples


def _decide(
    classifier: Classifier, region: TensorRegion, effort: Effort, seconds: float
) -> tuple[Verdicts, bool]:
    """Return verdicts on rows that the classifier has right, and whether any proof was tried."""
    if isinstance(classifier, ForestClassifier):
        return _search_forest(classifier, region, effort, seconds), effort != "none"
    verifiers = [
        verifier
        for verifier in (*getattr(classifier, "verifiers", ()), *VERIFIERS)
        if verifier.supports(classifier, region.threat)
        and (effort == "exact" or not verifier.costly)
    ]
    proves = any(verifier.proves for verifier in verifiers)
    return verify(classifier, region, verifiers, seconds), proves


def _search_forest(
    classifier: ForestClassifier, region: TensorRegion, effort: Effort, seconds: float
) -> Verdicts:
    from robusta_cli.trees.search import forest_searches  # Numba is slow to load

    forest = classifier.forest

    def predict(values: np.ndarray) -> np.ndarray:
        return forest.scores(values).argmax(1)

    bridge = Bridge(region.threat.box)
    rows = bridge.region(region, len(forest.base))
    searches = forest_searches(forest, effort=effort, predict=predict)
    return on_columns(run_searches(searches, rows, predict, proof_seconds=seconds), bridge, region)


def measure_subset(
    problem: Problem,
    subset: Subset,
    classifier: Classifier,
    rows: Rows,
    attack: AttackSettings | None,
    *,
    effort: Effort = "none",
    seconds: float = math.inf,
    seed: int = 0,
    twin: Model | None = None,
) -> Measurement:
    """`measure` for a classifier of some of a problem's features, on rows that have them all.

    `seconds` limits the costly verifiers only, so that no attack depends on the machine's speed.
    """
    columns = problem.columns_of(subset)
    front = problem.extractor.front(columns) if problem.extractor else None
    return measure(
        classifier,
        rows.only(columns),
        problem.threat if front else problem.threat.restrict(columns),
        attack,
        effort=effort,
        proof_seconds=seconds,
        seed=seed,
        front=front,
        twin=twin,
    )
