"""The one measure: what a classifier gets right, what an attack leaves, and what is proved."""

import math
import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks import run_attack
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.attacks.victim import Model, OutOfTime, Victim
from robusta_cli.black_box.cheapest import cheapened
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.tensors import generator
from robusta_cli.problem import Problem, Rows, Subset, percentage, row_weights
from robusta_cli.progress import SILENT, Progress
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threads import threads_for
from robusta_cli.verify.chain import verifiers_for, verify

ROWS_AT_ONCE = 2048
IMAGES_AT_ONCE = 125
USUAL_WIDTH = 300  # of a hidden layer, to judge the size of an attack's step by
ATTACK_SHARE = 0.7  # of the time, where proofs follow
REPLAYS = 3  # passes of the model over the rows that come after the searches
ATTACKING = "Attacking"
CUT_SHORT = "The time limit cut the search short."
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
    floors: Tensor | None = None  # with `cheapest`: no evasion costs less; infinite if certified
    timed_out: bool = False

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

    def updated(self, rows: Tensor, again: "Measurement") -> "Measurement":
        """Take a later measurement of some of the `rows` in place of this one's."""

        def merged(name: str) -> Tensor | None:
            old, new = getattr(self, name), getattr(again, name)
            if new is None:
                return old
            return (new.new_zeros(len(self.labels)) if old is None else old).index_put((rows,), new)

        marks = {name: merged(name) for name in ("white_box", "certified", "examples")}
        warnings = self.warnings | again.warnings
        return replace(self, **marks, warnings=warnings, timed_out=again.timed_out)  # type: ignore[arg-type]

    def transferred(self, other: Model, x: Tensor) -> Tensor:
        """Return the rows that `other` has right, both as the columns `x` and as attacked here."""
        return (other(x).argmax(1) == self.labels) & (other(self.examples).argmax(1) == self.labels)


def region_of(rows: Rows, threat: TensorThreat, x: Tensor) -> TensorRegion:
    return threat.around(x, rows.labels, rows.blank)


def _attack(
    victim: Victim,
    rows: Rows,
    threat: TensorThreat,
    attack: AttackSettings,
    seed: int,
    progress: Progress,
) -> Tensor:
    """Rows that there is no time for stay as they are."""
    size = ROWS_AT_ONCE if rows.images is None else IMAGES_AT_ONCE
    found = []
    try:
        for number, start in enumerate(range(0, len(rows), size)):
            progress.step(ATTACKING, start, len(rows))
            part = rows[start : start + size]
            x = part.columns if part.images is None else part.images.flatten(1) / 255
            region = region_of(part, threat, x)
            found.append(victim.front(run_attack(victim, region, attack, generator(seed, number))))
    except OutOfTime:
        victim.timed_out = True
    progress.step(ATTACKING, len(rows), len(rows))
    return torch.cat([*found, rows.columns[size * len(found) :]])


@torch.no_grad()
def measure(
    classifier: Classifier,
    rows: Rows,
    threat: TensorThreat,
    attack: AttackSettings | None,
    *,
    effort: Effort = "bounds",
    seconds: float = math.inf,
    proof_seconds: float = math.inf,
    cheapest: bool = False,
    progress: Progress = SILENT,
    seed: int = 0,
    front: Model | None = None,
    twin: Model | None = None,
) -> Measurement:
    """Attack `rows`, whose columns are the classifier's, and then verify those that stand.

    It all takes about `seconds` at most. `effort="exact"` adds the costly verifiers, for up to
    `proof_seconds`. With `cheapest`, evasions of cells cost as little as can be found. With a
    `front`, the threat is to the images that it makes the columns of, and nothing is proved.
    `twin` is the `Victim`'s.
    """
    x, labels, started = rows.columns, rows.labels, time.monotonic()
    rows = rows if front else replace(rows, images=None)
    clean = classifier(x).argmax(1) == labels
    one_pass = time.monotonic() - started
    deadline = started + seconds - min(REPLAYS * one_pass, seconds / 2)

    searched = isinstance(classifier, ForestClassifier) and attack and attack.name != "random"
    verifiers = []
    if not front and (effort != "none" or searched):
        verifiers = verifiers_for(classifier, threat, effort == "exact", progress)
    victim = Victim(classifier, front, twin) if front else Victim(classifier)
    victim.deadline = started + (deadline - started) * (ATTACK_SHARE if verifiers else 1)
    examples, standing = x.clone(), clean.clone()
    if attack and (front or not searched):
        with threads_for(1e9 if front else min(len(x), ROWS_AT_ONCE) * x.shape[1] * USUAL_WIDTH):
            examples = _attack(victim, rows, threat, attack, seed, progress)
        standing &= classifier(examples).argmax(1) == labels

    certified = None
    if verifiers:
        at = standing.nonzero()[:, 0]
        region = region_of(rows[at], threat, x[at].double())
        verdicts = verify(classifier, region, verifiers, proof_seconds, deadline, progress)
        standing[at] = ~verdicts.broken
        examples[at[verdicts.broken]] = verdicts.examples[verdicts.broken].to(examples)
        if effort != "none" and any(verifier.proves for verifier in verifiers):
            certified = torch.zeros_like(clean).index_put((at,), verdicts.safe)
    timed_out = victim.timed_out or time.monotonic() >= deadline
    warnings = frozenset(victim.warnings | ({CUT_SHORT} if victim.timed_out else set()))
    found = Measurement(
        labels, clean, standing, certified, examples, warnings, rows.weights, timed_out=timed_out
    )
    left = started + seconds - time.monotonic()
    return with_cheapest(found, classifier, rows, threat, left, progress) if cheapest else found


@torch.no_grad()
def with_cheapest(
    found: Measurement,
    classifier: Classifier,
    rows: Rows,
    threat: TensorThreat,
    seconds: float = math.inf,
    progress: Progress = SILENT,
) -> Measurement:
    """Make the evasions as cheap as `seconds` allow, and as plain, and give every row a floor."""
    examples, floors = found.examples.clone(), found.examples.new_zeros(len(rows)).double()
    if len(at := (found.clean & ~found.white_box).nonzero()[:, 0]):
        region = region_of(rows[at], threat, rows.columns[at].double())
        better, floors[at] = cheapened(classifier, region, examples[at].double(), seconds, progress)
        examples[at] = better.to(examples)
    if found.certified is not None:
        floors[found.certified] = math.inf
    return replace(found, examples=examples, floors=floors)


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
