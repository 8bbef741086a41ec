"""`select`: from a table to columns, a model, and the evidence for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.auditing.audit import Audit
from robusta_cli.export.drift import histograms
from robusta_cli.export.export import Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.progress import SILENT, Deadline, Progress, State
from robusta_cli.readers.inputs import model_of_export
from robusta_cli.report.files import Origin, file_or, hashes, report_files, write_files
from robusta_cli.report.scores import Gate
from robusta_cli.report.selection import SEARCHED, Findings
from robusta_cli.select.candidates import Candidate, Candidates
from robusta_cli.select.choice import Choice
from robusta_cli.select.evidence import (
    Baseline,
    Comparison,
    contribution_shares,
    effects,
    substitutes,
)
from robusta_cli.select.settings import SelectSettings
from robusta_cli.select.task import SelectTask
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threads import threads_for
from robusta_cli.trees.forest import Forest

# An earlier run's files, which may have no namesake among the new ones.
STALE = ("arrays-*.safetensors", "model.onnx", "model.txt", "inputs.json")


@dataclass(frozen=True)
class Selected:
    export: Export
    findings: Findings
    gate: Gate
    evasions: str  # as CSV
    threat_hash: dict[str, str]  # for an `Origin`

    def write(self, folder: Path, origin: Origin) -> None:
        """Write the export, its report and its evasions to an empty folder."""
        self.export.write(folder)
        origin = replace(origin, hashes=hashes(model=folder) | origin.hashes)
        findings = self.findings
        write_files(
            folder, report_files(findings.audit, self.evasions, origin, findings.file, findings)
        )


def select(
    source: Path | pd.DataFrame,
    reading: TableOptions,
    settings: SelectSettings,
    started: float,
    *,
    groups: Any = None,
    weights: np.ndarray | None = None,
    baseline: Path | None = None,
    cautions: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Selected:
    """Choose a model, export it, and audit the export on the test rows.

    The further evidence comes last, so that a time limit cuts it first. That limit counts from
    `started`, on the clock of `time.monotonic`. `groups` and `weights` have an entry for each row.
    `cautions` are the caller's, for the report.
    """
    deadline = Deadline(started + (settings.time_limit or math.inf), progress)
    prepared = prepare(source, reading, settings.seed, groups)
    prepared.warnings.extend(cautions)
    ids = prepared.names.find_all(settings.id, "id")
    task = SelectTask.of(prepared, settings, weights)
    with threads_for(0):
        theirs = Baseline(baseline, source, reading, task) if baseline else None
        choice = Choice(Candidates(task), deadline)
        winner = choice.run(theirs.validation_score() if theirs else None)
        export = _export(choice.candidates, winner)
        export = export.checked(task.table.with_features(winner.features))
        audit = _audit(export, task, winner, deadline)
        tested = reading.test or source
        file = tested.name if isinstance(tested, Path) else "X"
        findings = _findings(Comparison(choice, winner, audit), export, theirs, file)
        evasions = audit.evasions_csv([*audit.table.schema.names, prepared.target, *ids])
    threat_hash = hashes(threat=file_or(settings.threat, task.threat))
    return Selected(export, findings, audit.gate(settings), evasions, threat_hash)


def _export(candidates: Candidates, winner: Candidate) -> Export:
    task = candidates.task
    final = candidates.final(winner)
    export = candidates.export(winner, final)
    training = task.values(winner.features, task.train)
    if isinstance(export.structure, Forest):
        export = replace(export, structure=export.structure.counted(training))
    settings = task.settings.updated(model=winner.model)
    recorded = {"method", "k", "seed", "model", "attack", *settings.method.uses} - {"threat"}
    budgets = task.threat.describe()
    manifest = {
        "target": task.prepared.target,
        "config": settings.model_dump(mode="json", include=recorded),
        "protocol": ProtocolSettings.for_rows(len(task.train)).model_dump(),
        "threat": {
            "rules": task.threat.in_words(),
            "budgets": [budgets[feature] for feature in winner.features],
        },
        "operating_point": {"fpr": settings.fpr, "threshold": final.threshold},
    }
    return replace(
        export,
        manifest=manifest,
        calibration=candidates.calibration(winner),
        threat=task.threat.on(winner.features).to_json(),
        histograms=histograms(export.schema, training),
    )


def _audit(export: Export, task: SelectTask, winner: Candidate, deadline: Deadline) -> Audit:
    """Return the export's audit. The time limit may shorten its proofs, but never its attacks."""
    settings = task.settings
    seconds = min(settings.proof_limit, max(1, deadline.seconds_left))
    return Audit.run(
        model_of_export(export),
        task.table.with_rows(task.test).with_features(task.threat.tied(winner.features)),
        task.threat.on(winner.features),
        Deadline(progress=deadline.progress),
        balanced=task.balanced,
        proof_seconds=seconds,
        fpr=settings.fpr,
        cheapest_seconds=seconds if settings.evidence else 0.0,
    )


def _findings(
    comparison: Comparison, export: Export, baseline: Baseline | None, file: str
) -> Findings:
    choice = comparison.choice
    winner = comparison.winner
    task = choice.task
    settings = task.settings
    rivals = comparison.rivals(baseline)
    lost = effects(choice, comparison.audit, len(winner.features)) if settings.evidence else []
    shares = contribution_shares(task, export, comparison.audit) if settings.evidence else []
    subsets = [winner.features, *_by_other_seeds(choice, winner)]
    audited = comparison.audit.findings(choice.deadline if settings.evidence else None)

    moves = zip(task.threat.schema.names, task.threat.describe(), strict=True)
    cautions = [*task.cautions(), *choice.cautions]
    if baseline:
        cautions += [f"Your model: {line}" for line in baseline.cliff]
    notes = [*task.notes(), *cautions, *audited.notes, *export.notes(), *choice.deadline.notes()]
    return Findings(
        audit=replace(audited, notes=list(dict.fromkeys(notes))),
        file=file,
        target=task.prepared.target,
        classes=task.prepared.classes,
        ignored=task.prepared.ignored,
        feature_count=len(task.features),
        method=settings.method.name,
        attack=settings.attack.name,
        seed=settings.seed,
        seeds=len(subsets),
        clean_weight=settings.plus.clean_weight,
        source=choice.sources[winner.features],
        chosen=comparison.chosen,
        rivals=rivals,
        tried=[choice.tried(tried, tried == winner) for tried in choice.candidates.validated],
        columns=_columns(task, subsets, lost, shares),
        trade_off=choice.trade_off,
        scorecard=_scorecard(export),
        cautions=cautions,
        dial=choice.dial_points(winner),
        least_clean=choice.judge.least_clean,
        thresholds=export.thresholds,
        unread_moves={name: may for name, may in moves if name not in audited.moves},
    )


def _by_other_seeds(choice: Choice, winner: Candidate) -> list[tuple[int, ...]]:
    """Return what the method selects with other seeds, if the winner's columns are a method's."""
    size = len(winner.features)
    searched = choice.sources[winner.features] == SEARCHED
    if choice.settings.evidence and searched and size < len(choice.task.features):
        return choice.candidates.networks.other_seeds(size, choice.deadline)
    return []


def _columns(
    task: SelectTask, subsets: list[tuple[int, ...]], lost: list[State], shares: list[float]
) -> list[State]:
    """Return what is known of each column of the first subset. The others are of other seeds."""
    budgets = task.threat.describe()
    similar = substitutes(task, subsets[0])
    return [
        {
            "name": task.table.schema.names[feature],
            "budget": budgets[feature],
            "effect": lost[place] if place < len(lost) else None,
            "contribution": shares[place] if shares else None,
            "times_chosen": sum(feature in subset for subset in subsets),
            "substitutes": similar[place],
        }
        for place, feature in enumerate(subsets[0])
    ]


def _scorecard(export: Export) -> State | None:
    if not isinstance(export.structure, SavedNetwork):
        return None
    from robusta_cli.select.networks import scorecard

    return scorecard(export)
