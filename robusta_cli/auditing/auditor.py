"""Attacking and proving a model on its rows, under one threat."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.edit import same
from robusta_cli.attacks.notes import rule_notes
from robusta_cli.attacks.on_cells import cell_threat
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.auditing.evasions import Evasions
from robusta_cli.black_box.enumeration import ENUMERATION, count_variants
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.measure import Effort, Measurement, measure, region_of, with_cheapest
from robusta_cli.export.export import Export
from robusta_cli.problem import CPU, Rows
from robusta_cli.progress import SILENT, Progress
from robusta_cli.readers.audited import AuditedModel, of_export, of_model
from robusta_cli.readers.data import Data
from robusta_cli.readers.foreign import Opaque
from robusta_cli.readers.library import Model
from robusta_cli.settings.base import defaults
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, Threat, resolve_threat

STRONG, QUICK = AttackSettings.read(defaults("attack/strong")), AttackSettings()
QUERIES = (100, 400, 1600)  # for each row that still stands, in turn
FEW_VARIANTS = 300  # of one row


@dataclass(frozen=True, eq=False)
class Auditor:
    model: AuditedModel
    asked: Threat
    seed: int = 0

    @staticmethod
    def of(
        model: Model | Export,
        data: Data,
        spec: ThreatSpec | None = None,
        eps: float | None = None,
        seed: int = 0,
    ) -> "Auditor":
        """With neither `spec` nor `eps`, an export meets the threat that it was made for."""
        if isinstance(model, Export) and model.threat and spec is None and eps is None:
            threat = Threat.from_json(model.threat)
            tied = threat.scope.features[len(model.names) :]
            return Auditor(of_export(model, data, tied), threat, seed)
        spec = spec or ThreatSpec()
        data = replace(data, asked=replace(data.asked, attackers=spec.attackers or ()))
        data = replace(data, related=spec.related, numeric=[*data.numeric, *spec.derived])
        audited = of_export(model, data) if isinstance(model, Export) else of_model(model, data)
        unread = [name for place, name in enumerate(data.names) if place not in audited.places]
        ignored = [*unread, *data.dropped]
        scope = Scope(audited.columns.features, audited.labels, ignored, whole=False)
        return Auditor(audited, resolve_threat(spec, scope, eps), seed)

    def on(self, rows: np.ndarray) -> "Auditor":
        return replace(self, model=self.model.on(rows))

    def scaled(self, factor: float) -> "Auditor":
        return replace(self, asked=self.asked.scaled(factor))

    def freezing(self, features: Sequence[int]) -> "Auditor":
        return replace(self, asked=self.asked.freezing(features))

    @cached_property
    def resolved(self) -> Threat:
        """The threat that was asked for, less the blanks that the model refuses."""
        return self.asked.taking_blanks(self.model.blankable)

    @cached_property
    def rows(self) -> Rows:
        rows = Rows.of(self.model.cells, self.model.y)
        return replace(rows, blank=torch.from_numpy(self.model.blank))

    @cached_property
    def threat(self) -> TensorThreat:
        threat = cell_threat(self.resolved, self.model.columns.encoder, CPU, self.model.blanks)
        return threat.restrict(torch.arange(self.model.cells.shape[1]))

    @cached_property
    def region(self) -> TensorRegion:
        return region_of(self.rows, self.threat, self.rows.columns)

    @property
    def threatened(self) -> bool:
        return bool(self.threat.continuous or self.threat.swaps)

    @property
    def opaque(self) -> bool:
        return isinstance(self.model.classifier, Opaque)

    @property
    def exact(self) -> bool:
        classifier = self.model.classifier
        return isinstance(classifier, ForestClassifier) or (
            isinstance(classifier, Network) and classifier.linear
        )

    def method(self) -> str:
        if isinstance(self.model.classifier, ForestClassifier):
            return "Exact: a branch and bound decides each row, and a solver any that it leaves."
        if self.exact:
            return "Exact: a solver decides each row that a search and a bound leave open."
        if self.opaque and ENUMERATION.supports(None, self.threat):
            return "Exact: every allowed row is tried on the model itself."
        if self.opaque:
            return "A search without gradients. Nothing is proved, and a stronger attack may exist."
        ignores = " The proof ignores relations, and may ignore a ball, which can only lower it."
        return "Attacks, then bounds and a solver." + (ignores if self.threat.limits else "")

    def measure(
        self,
        attack: AttackSettings = STRONG,
        effort: Effort = "exact",
        seconds: float = math.inf,
        *,
        proof_seconds: float = math.inf,
        progress: Progress = SILENT,
    ) -> Measurement:
        """`evaluation.measure` in turns, each on the rows that those before it leave undecided."""
        deadline, found, rows = time.monotonic() + seconds, None, torch.arange(len(self.rows))
        for turn, (settings, proving) in enumerate(self._turns(attack, effort)):
            again = measure(
                self.model.classifier,
                self.rows[rows],
                self.threat,
                settings,
                effort=proving,
                seconds=deadline - time.monotonic(),
                proof_seconds=proof_seconds,
                progress=progress,
                seed=self.seed + turn * self.opaque,
            )
            found = found.updated(rows, again) if found else again
            rows = (found.undecided & self.threat.attacks(found.labels)).nonzero()[:, 0]
            if found.timed_out or not len(rows):
                break
        assert found
        found = replace(found, certified=None) if self.model.doubt else found
        return found if self.opaque else self._replayed(found)

    def cheapest(
        self, found: Measurement, seconds: float, progress: Progress = SILENT
    ) -> Measurement:
        """Make the evasions as cheap as `seconds` allow, and plain even if those are none."""
        again = with_cheapest(
            found, self.model.classifier, self.rows, self.threat, seconds, progress
        )
        rows = (found.clean & ~found.white_box).nonzero()[:, 0]
        lost = rows[self._right(again.examples[rows], rows)]
        again.examples[lost] = found.examples[lost]
        return replace(again, floors=None) if self.model.doubt else again

    def _turns(
        self, attack: AttackSettings, effort: Effort
    ) -> list[tuple[AttackSettings | None, Effort]]:
        classifier = self.model.classifier
        if self.opaque and attack is not STRONG:
            return [(STRONG.updated(queries=QUERIES[1]), "none")]
        if self.opaque and ENUMERATION.supports(None, self.threat):
            return [(STRONG.updated(queries=QUERIES[0]), "exact")]
        if self.opaque:
            return [(STRONG.updated(queries=queries), "none") for queries in QUERIES]
        if effort == "none" or isinstance(classifier, ForestClassifier):
            return [(attack, effort)]
        # Gradients misjudge a flip, which would flatter a network. So a few are all tried.
        few = classifier.differentiable and count_variants(self.threat) <= FEW_VARIANTS
        return [(None, "bounds"), (attack, "exact" if few else effort)]

    def _right(self, cells: Tensor, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.model.decide(cells.numpy())) == self.rows.labels[rows]

    def _replayed(self, found: Measurement) -> Measurement:
        """The model itself has the last word on each row, and on each evasion. A reading has been
        compared with it on the rows already."""
        x, examples = self.rows.columns, found.examples
        clean = found.clean if self.model.reading else self._right(x, torch.arange(len(x)))
        rows = (clean & ~same(examples, x).all(1)).nonzero()[:, 0]
        holds = clean.index_put((rows,), self._right(examples[rows], rows))
        certified = None if found.certified is None else found.certified & holds
        return replace(found, clean=clean, white_box=holds, certified=certified)

    def evasions(self, found: Measurement) -> Evasions:
        examples = found.examples.numpy()
        return Evasions.among(self.model.decide, self.model.columns.encoder, self.region, examples)

    def notes(self, row_names: np.ndarray) -> list[str]:
        """`row_names` says what the user calls each audited row."""
        notes = rule_notes(self.resolved, self.region, row_names)
        pairs = zip(self.model.columns.features, self.model.blankable, strict=True)
        if self.asked.deletions and (refused := [each.name for each, taken in pairs if not taken]):
            notes.append(
                f"The model refuses blanks in {listing(refused)}; deleting needs a deleted_value."
            )
        return notes
