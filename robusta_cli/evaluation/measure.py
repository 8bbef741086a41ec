"""The one measure: what a classifier gets right, what an attack leaves, and what is proved."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.tensors import generator
from robusta_cli.problem import Problem, Rows, Subset, percentage, row_weights
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threads import threads_for
from robusta_cli.threats.attacks import run_attack
from robusta_cli.threats.region.threat import Region, Threat
from robusta_cli.threats.victim import Model, Victim
from robusta_cli.verify.chain import verifiers_for, verify

ROWS_AT_ONCE = 2048
IMAGES_AT_ONCE = 125
USUAL_WIDTH = 300  # of a hidden layer, to judge the size of an attack's step by
Kind = Literal["clean", "white_box", "certified"]
Effort = Literal["none", "bounds", "exact"]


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

    def __getitem__(self, rows: Tensor | np.ndarray) -> "Measurement":
        tensors = {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}
        return replace(self, **{name: each[rows] for name, each in tensors.items()})  # type: ignore[arg-type]

    @property
    def undecided(self) -> Tensor:
        return self.white_box if self.certified is None else self.white_box & ~self.certified

    def score(self, kind: Kind, balanced: bool = False) -> float:
        """Return the accuracy, or the mean recall of the classes, as a percentage."""
        return percentage(getattr(self, kind), row_weights(self.labels, balanced, self.weights))

    def recalls(self, kind: Kind) -> dict[int, float]:
        """Return the percentage for each class that has rows."""
        hits, weights = getattr(self, kind), row_weights(self.labels, False, self.weights)
        return {
            label: percentage(hits, weights * (self.labels == label))
            for label in self.labels[weights > 0].unique().tolist()
        }

    def transferred(self, other: Model, x: Tensor) -> Tensor:
        """Return the rows that `other` has right, both as the columns `x` and as attacked here."""
        return (other(x).argmax(1) == self.labels) & (other(self.examples).argmax(1) == self.labels)


def region_of(rows: Rows, threat: Threat, x: Tensor) -> Region:
    """A blank cell has no value to move."""
    region = threat.around(x, rows.labels)
    if rows.blank is None:
        return region
    low, high = (torch.where(rows.blank, x, limit) for limit in (region.low, region.high))
    return replace(region, low=low, high=high)


def _attack(
    victim: Victim, rows: Rows, threat: Threat, attack: AttackSettings, seed: int
) -> Tensor:
    size = ROWS_AT_ONCE if rows.images is None else IMAGES_AT_ONCE
    found = []
    for number, start in enumerate(range(0, len(rows), size)):
        part = rows[start : start + size]
        x = part.columns if part.images is None else part.images.flatten(1) / 255
        region = region_of(part, threat, x)
        found.append(victim.front(run_attack(victim, region, attack, generator(seed, number))))
    return torch.cat(found)


@torch.no_grad()
def measure(
    classifier: Classifier,
    rows: Rows,
    threat: Threat,
    attack: AttackSettings | None,
    *,
    effort: Effort = "bounds",
    seconds: float = math.inf,
    seed: int = 0,
    front: Model | None = None,
    twin: Model | None = None,
) -> Measurement:
    """Attack `rows`, whose columns are the classifier's, and then verify those that stand.

    `effort="exact"` adds the costly verifiers, for up to `seconds`. With a `front`, the threat is
    to the images that it makes the columns of, and nothing is proved. `twin` is the `Victim`'s.
    """
    x, labels = rows.columns, rows.labels
    victim = Victim(classifier, front, twin) if front else Victim(classifier)
    rows = rows if front else replace(rows, images=None)
    with threads_for(1e9 if front else min(len(x), ROWS_AT_ONCE) * x.shape[1] * USUAL_WIDTH):
        examples = _attack(victim, rows, threat, attack, seed) if attack else x.clone()
    clean = classifier(x).argmax(1) == labels
    standing = clean & (classifier(examples).argmax(1) == labels)
    certified = None
    if effort != "none" and not front:
        verifiers, open_rows = (
            verifiers_for(classifier, threat, effort == "exact"),
            standing.clone(),
        )
        region = region_of(rows, threat, x.double())[open_rows]
        verdicts = verify(classifier, region, verifiers, seconds)
        standing[open_rows] = ~verdicts.broken
        examples[open_rows & ~standing] = verdicts.examples[verdicts.broken].to(examples)
        if any(verifier.proves for verifier in verifiers):
            certified = torch.zeros_like(clean).masked_scatter(open_rows, verdicts.safe)
    warnings = frozenset(victim.warnings)
    return Measurement(labels, clean, standing, certified, examples, warnings, rows.weights)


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
    """`measure` for a classifier of some of a problem's features, on rows that have them all."""
    columns = problem.columns_of(subset)
    front = problem.extractor.front(columns) if problem.extractor else None
    return measure(
        classifier,
        rows.only(columns),
        problem.threat if front else problem.threat.restrict(columns),
        attack,
        effort=effort,
        seconds=seconds,
        seed=seed,
        front=front,
        twin=twin,
    )
