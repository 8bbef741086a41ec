"""Attacking and proving a subject, at the threat's own budgets or at others."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.defence.audit.audited import AuditedModel
from robusta_cli.defence.audit.evasions import Evasions
from robusta_cli.defence.audit.translation import Opaque
from robusta_cli.evaluation.measure import Measurement, measure, region_of
from robusta_cli.problem import CPU, Rows
from robusta_cli.settings.base import defaults
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.region.on_cells import cell_threat
from robusta_cli.threats.region.threat import Threat
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.spec.of_table import relation_notes
from robusta_cli.threats.spec.resolved import ResolvedThreat, resolve_threat
from robusta_cli.verify.enumeration import ENUMERATION

STRONG = AttackSettings.read(defaults("attack/strong"))
QUERIES = (100, 400, 1600)  # for each row that still stands, in turn
EVERY_ROW = 0  # in place of a number of queries: try all that the threat allows


@dataclass(frozen=True, eq=False)
class Auditor:
    subject: AuditedModel
    spec: ThreatSpec
    eps: float | None
    ignored: Collection[str]  # the table's other columns
    seed: int = 0

    def resolved(self, factor: float = 1.0, frozen: int | None = None) -> ResolvedThreat:
        """The threat, less the blanks that the model refuses, and less one `frozen` feature."""
        subject, features = self.subject, self.subject.columns.features
        found = resolve_threat(
            self.spec,
            features,
            subject.labels,
            eps=self.eps,
            ignored=self.ignored,
            factor=factor,
            subset=True,
        )
        free = np.arange(len(features)) != frozen
        replaced = np.array([rule.deleted_value is not None for rule in found.rules])
        pairs = zip(found.targets, subject.blankable, strict=True)
        return replace(
            found,
            **{
                name: getattr(found, name) * free
                for name in ("down", "up", "down_share", "up_share", "flippable")
            },
            deletable=found.deletable & free & (subject.blankable | replaced),
            targets=tuple(
                tuple(at for at in levels if at >= 0 or blank) for levels, blank in pairs
            ),
        )

    @cached_property
    def rows(self) -> Rows:
        rows = Rows.of(self.subject.cells, self.subject.y)
        return replace(rows, blank=torch.from_numpy(self.subject.blank))

    def threat(self, resolved: ResolvedThreat) -> Threat:
        threat = cell_threat(resolved, self.subject.columns.encoder, CPU, self.subject.blanks)
        return threat.restrict(torch.arange(self.subject.cells.shape[1]))

    @property
    def opaque(self) -> bool:
        return isinstance(self.subject.classifier, Opaque)

    @property
    def exact(self) -> bool:
        classifier = self.subject.classifier
        return isinstance(classifier, ForestClassifier) or (
            isinstance(classifier, Network) and classifier.linear
        )

    def method(self) -> str:
        threat = self.threat(self.resolved())
        if self.exact:
            return "Exact: a solver decides each row that a search and a bound leave open."
        if self.opaque and ENUMERATION.supports(None, threat):
            return "Every allowed row is tried, but a model that cannot be read gets no proof."
        if self.opaque:
            return "A search without gradients. Nothing is proved, and a stronger attack may exist."
        ignores = " The proof ignores relations, and may ignore a ball, which can only lower it."
        return "Attacks, then bounds and a solver." + (ignores if threat.limits else "")

    def measure(
        self, resolved: ResolvedThreat, rows: np.ndarray, seconds: float, full: bool = True
    ) -> Measurement:
        """`full=False` is for the report's many smaller questions, which get a shorter search."""
        threat, part = self.threat(resolved), self.rows[rows]
        if self.opaque:
            small = ENUMERATION.supports(None, threat)
            turns = QUERIES[1:2] if not full else (QUERIES[0], EVERY_ROW) if small else QUERIES
            return self._searched(threat, part, turns, time.monotonic() + seconds)
        attack = STRONG if full else AttackSettings()
        found = measure(
            self.subject.classifier,
            part,
            threat,
            attack,
            effort="exact",
            seconds=seconds,
            seed=self.seed,
        )
        return self._replayed(found, part)

    def _searched(
        self, threat: Threat, rows: Rows, turns: Sequence[int], deadline: float
    ) -> Measurement:
        """Each turn gives so many queries to the rows that still stand. The first always runs."""
        classifier = self.subject.classifier
        found = measure(classifier, rows, threat, None, effort="none")
        for turn, queries in enumerate(turns):
            standing = (found.white_box & threat.attacks(rows.labels)).nonzero()[:, 0]
            if not len(standing):
                break
            part, left = rows[standing], deadline - time.monotonic()
            if queries == EVERY_ROW:
                again = measure(classifier, part, threat, None, effort="exact", seconds=left)
                late = time.monotonic() > deadline
            elif not (late := turn > 0 and left < 0):
                attack = STRONG.updated(queries=queries)
                again = measure(
                    classifier, part, threat, attack, effort="none", seed=self.seed + turn
                )
            else:
                again = measure(classifier, part, threat, None, effort="none")
            found.white_box[standing], found.examples[standing] = again.white_box, again.examples
            if late:
                return replace(found, warnings=frozenset({"The time limit cut the search short."}))
        return found

    def _replayed(self, found: Measurement, rows: Rows) -> Measurement:
        """The model itself has the last word on each row, and on each evasion."""
        clean, holds = (
            torch.from_numpy(self.subject.decide(x.numpy())) == rows.labels
            for x in (rows.columns, found.examples)
        )
        certified = None if found.certified is None else found.certified & clean & holds
        return replace(found, clean=clean, white_box=clean & holds, certified=certified)

    def evasions(self, resolved: ResolvedThreat, rows: np.ndarray, found: Measurement) -> Evasions:
        """Return them without the changes that they do not need."""
        subject, part = self.subject, self.rows[rows]
        region = region_of(part, self.threat(resolved), part.columns)
        pairs = zip(subject.columns.features, subject.blanks, strict=True)
        encoder = replace(
            subject.columns.encoder, features=[replace(f, center=blank) for f, blank in pairs]
        )
        arrays = (each.numpy() for each in (part.columns, found.examples, part.labels))
        evasions = Evasions.among(subject.decide, encoder, *arrays, resolved)  # type: ignore[arg-type, call-arg]
        return evasions.thinned(
            subject.decide,
            lambda at, cells: region[torch.from_numpy(at)].allows(torch.from_numpy(cells)).numpy(),
        )

    def notes(self, row_names: np.ndarray) -> list[str]:
        """`row_names` says what the user calls each audited row."""
        resolved, subject, notes = self.resolved(), self.subject, []
        region = region_of(self.rows, self.threat(resolved), self.rows.columns)
        notes += relation_notes(resolved, region, row_names)
        pairs = zip(subject.columns.features, subject.blankable, strict=True)
        if resolved.deletions and (refused := [each.name for each, taken in pairs if not taken]):
            notes.append(
                f"The model refuses blanks in {listing(refused)}; deleting needs a deleted_value."
            )
        return notes
