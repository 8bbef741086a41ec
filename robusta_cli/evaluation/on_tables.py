"""Networks and plug-ins on a table: the problem to train one on, its saved form, and the searches
that decide its rows. It is the table tool's way to torch."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks import run_attack
from robusta_cli.attacks.bridge import TableRules
from robusta_cli.attacks.build import input_region, table_threat
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim
from robusta_cli.black_box.evolution import CUT_SHORT
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.classifiers.trainers import restore
from robusta_cli.evaluation.measure import ROWS_AT_ONCE, attack_size
from robusta_cli.export.network import SavedNetwork
from robusta_cli.problem import CPU, Problem, Rows
from robusta_cli.progress import SILENT, Progress
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Schema
from robusta_cli.tables.table import Table
from robusta_cli.threads import computing, threads_for
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat
from robusta_cli.threats.verdicts import Effort, Search, Verdicts
from robusta_cli.verify.base import Verifier
from robusta_cli.verify.bounds import INTERVALS, LINEAR, TUNED
from robusta_cli.verify.chain import MILP
from robusta_cli.verify.milp import solve_rows
from robusta_cli.verify.splitting import SPLITTING

ATTACK_SHARE = 0.7  # of the time, since proofs follow
ATTACKING = "Attacking"


def problem_of(
    table: Table,
    threat: Threat,
    parts: Sequence[np.ndarray],
    *,
    keep: Sequence[int] = (),
    balanced: bool = False,
    weights: np.ndarray | None = None,
    scaled: bool = True,
    device: torch.device = CPU,
    **others: Any,
) -> Problem:
    """Return the problem of training on all rows of `table`, in which `parts` are positions.

    Its columns are `Encoding.scaled`, or else `Encoding.inputs`.
    """
    encoding = Encoding(table.schema)
    columns = encoding.scaled(table.values) if scaled else encoding.inputs(table.values)
    return Problem.build(
        Rows.of(columns, table.y, device, weights=weights),
        table_threat(threat, table.values, device, scaled),
        names=table.schema.names,
        feature_of_column=encoding.feature,
        parts=parts,
        balanced=balanced,
        keep=tuple(keep),
        **others,
    )


def saved_network(classifier: Classifier, schema: Schema, scaled: bool = True) -> SavedNetwork:
    """Return a classifier that was trained on these features of `problem_of`, on their values."""
    encoding = Encoding(schema)
    form = classifier.state()
    if not scaled:
        return SavedNetwork(encoding, form)
    if isinstance(classifier, Network) and classifier.steps:
        # Its thresholds move into the table's own units, and then it needs no scaling.
        column = form["steps"]["column"]
        threshold = form["steps"]["threshold"].astype(np.float64)
        unscaled = np.sinh(threshold) * encoding.scale[column] + encoding.center[column]
        form["steps"]["threshold"] = np.where(encoding.is_number[column], unscaled, threshold)
        return SavedNetwork(encoding, form)
    scaling = {"center": encoding.center, "scale": encoding.scale, "curved": encoding.is_number}
    return SavedNetwork(encoding, {"kind": "scaled", **scaling, "inner": form})


def shifted(network: SavedNetwork, offsets: np.ndarray) -> SavedNetwork:
    """Return the network with a constant added to each class's score."""
    loaded = LoadedNetwork(network)
    with computing():
        form = loaded.classifier.shifted(torch.tensor(offsets)).state()
    if loaded.scaled:
        form = network.form | {"inner": form}
    return replace(network, form=form)


def network_searches(
    network: SavedNetwork,
    attack: AttackSettings | None,
    effort: Effort,
    seed: int = 0,
    progress: Progress = SILENT,
) -> list[Search]:
    """Return the bounds, then the attack, and with `effort="exact"` the costly verifiers."""
    loaded = LoadedNetwork(network)
    classifier = loaded.classifier
    proofs = list(map(loaded.search_by, getattr(classifier, "verifiers", ())))
    if isinstance(classifier, Network):
        proofs += map(loaded.search_by, (INTERVALS, LINEAR, TUNED, SPLITTING))
        proofs.append(loaded.solver())
    searches = []
    if effort != "none":
        searches += [search for search in proofs if not search.costly]
    if attack and (classifier.differentiable or isinstance(classifier, Network)):
        run = partial(loaded.attack, attack, seed, progress)
        searches.append(Search(run, proves=False, time_share=ATTACK_SHARE))
    if effort == "exact":
        searches += [search for search in proofs if search.costly]
    return searches


class LoadedNetwork:
    """A saved network in torch: `classifier(scale(inputs))`, on the encoding's float64 inputs."""

    def __init__(self, network: SavedNetwork) -> None:
        self.encoding = network.encoding
        form = network.form
        self.scaled = form.get("kind") == "scaled"
        if self.scaled:
            self.center = torch.tensor(form["center"])
            self.spread = torch.tensor(form["scale"])
            self.curved = torch.tensor(form["curved"])
            form = form["inner"]
        with computing():
            self.classifier = restore(form, CPU)
        if isinstance(self.classifier, Network):
            self.classifier = replace(self.classifier, error=network.error)

    def scale(self, inputs: Tensor) -> Tensor:
        if not self.scaled:
            return inputs
        return torch.where(self.curved, ((inputs - self.center) / self.spread).asinh(), inputs)

    def _unscaled(self, point: Tensor, region: TensorRegion) -> Tensor:
        """Undo `scale` for changed rows of the region. Rounding must not make a change of a cell
        that has none, nor a move of a deletion."""
        if not self.scaled:
            return point
        moved = (point.sinh() * self.spread + self.center).clamp(region.low, region.high)
        inputs = torch.where(self.curved, moved, point)
        for kind in region.threat.swaps:
            deleted = kind.allowed & torch.isclose(point, self.scale(kind.blank), 1e-12, 1e-12)
            inputs = torch.where(deleted, kind.blank, inputs)
        return torch.where(torch.isclose(point, self.scale(region.x), 1e-12, 0), region.x, inputs)

    def search_by(self, verifier: Verifier) -> Search:
        return Search(partial(self._verify, verifier), verifier.proves, verifier.costly)

    def _verify(self, verifier: Verifier, region: Region, deadline: float) -> Verdicts:
        verdicts = Verdicts.unknown(region)
        with computing(), torch.no_grad():
            on_inputs = seen = input_region(region, self.encoding)
            if not verifier.supports(self.classifier, on_inputs.threat):
                return verdicts
            if self.scaled:  # the scaling keeps a box a box
                seen = on_inputs.through(self.scale, torch.arange(on_inputs.x.shape[1]))
            claims = verifier.verify(self.classifier, seen, deadline)
            verdicts.floors[claims.safe.numpy()] = np.inf
            verdicts.broken = claims.broken.numpy()
            if verdicts.broken.any():
                evasions = self._unscaled(claims.examples, on_inputs)
                verdicts.evasions = TableRules(region, self.encoding).values(evasions)
        return verdicts

    def solver(self) -> Search:
        """Behind a scaling, the solver knows only the box and the swaps."""
        if self.scaled:
            return self.search_by(MILP)

        def run(region: Region, deadline: float) -> Verdicts:
            assert isinstance(self.classifier, Network)
            with computing(), torch.no_grad():
                return solve_rows(self.classifier, self.encoding, region, deadline)

        return Search(run, costly=True)

    def attack(
        self, settings: AttackSettings, seed: int, progress: Progress, region: Region, stop: float
    ) -> Verdicts:
        """Rows that there is no time for stay undecided."""
        verdicts = Verdicts.unknown(region)
        victim = Victim(self.classifier, self.scale, deadline=stop)
        size = attack_size(len(region), len(self.encoding.feature))
        with computing(), torch.no_grad(), threads_for(size), suppress(OutOfTime):
            for number, start in enumerate(range(0, len(region), ROWS_AT_ONCE)):
                progress.step(ATTACKING, start, len(region))
                rows = slice(start, start + ROWS_AT_ONCE)
                part = input_region(region[rows], self.encoding)
                point = _attack_within_rules(victim, part, settings, generator(seed, number))
                answers = self.classifier(self.scale(point)).argmax(1)
                verdicts.broken[rows] = (answers != part.labels).numpy()
                verdicts.evasions[rows] = TableRules(region[rows], self.encoding).values(point)
        progress.step(ATTACKING, len(region), len(region))
        verdicts.warnings = victim.warnings
        if victim.timed_out:
            verdicts.timed_out = True
            verdicts.warnings.add(CUT_SHORT)
        return verdicts


def _attack_within_rules(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """Rows that stand the whole box are spared the slower searches within a ball or relations."""
    if not region.rules or settings.name == "random":
        return run_attack(victim, region, settings, rng)
    hurried = replace(victim, deadline=(time.monotonic() + victim.deadline) / 2)
    in_box = run_attack(hurried, replace(region, rules=None), settings, rng)
    victim.timed_out |= hurried.timed_out
    exposed = victim.fooled(in_box, region.labels)
    point = region.x.clone()
    if exposed.any():
        point[exposed] = run_attack(victim, region[exposed], settings, rng)
    return point
