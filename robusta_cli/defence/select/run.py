"""`select`: from a prepared table to columns, a model, and the evidence for them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from robusta_cli.defence.report import of_select as report
from robusta_cli.defence.select.candidates import Candidate, Candidates
from robusta_cli.defence.select.choice import SEARCHED, Choice
from robusta_cli.defence.select.explain import other_seeds, substitutes
from robusta_cli.defence.select.findings import Column, Findings, Result, Tried
from robusta_cli.defence.select.goal import Goal
from robusta_cli.defence.select.operating_point import calibrate
from robusta_cli.defence.select.scorecard import scorecard
from robusta_cli.defence.select.table_problem import TableProblem
from robusta_cli.defence.select.testing import FinalTest
from robusta_cli.defence.timetable import Timetable
from robusta_cli.errors import DataError
from robusta_cli.runtime.export import Export
from robusta_cli.runtime.onnx_model import convertible, to_onnx
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.threats.spec.of_table import in_words, relation_notes
from robusta_cli.threats.spec.resolved import ResolvedThreat

FEW_TEST_ROWS = 100
FEW_ALARMS = 10  # among the held-out negatives; with fewer, the threshold is mostly chance


@dataclass(frozen=True)
class Selected:
    export: Export
    findings: Findings
    evasions: str  # as CSV

    def write(self, folder: Path) -> None:
        self.export.save(folder)
        if convertible(self.export.form):
            (folder / "model.onnx").write_bytes(to_onnx(self.export))
        texts = {
            "findings.json": json.dumps(self.findings.to_json(), indent=1),
            "evasions.csv": self.evasions,
            "report.html": report.page(self.findings),
        }
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode())


def select(
    table: PreparedTable,
    threat: ResolvedThreat,
    settings: SelectionSettings,
    attack: AttackSettings,
    goal: Goal,
    timetable: Timetable,
    device: torch.device,
    file: str,
    weights: np.ndarray | None = None,
) -> Selected:
    """Choose, train and test. The other evidence comes last, so a time limit cuts that first."""
    positive = goal.positive_class(table.labels, threat.attackers)
    data = TableProblem.of(table, threat, goal, device, weights)
    problem, cautions = data.problem, [*table.warnings, *_too_few_rows(data, positive, goal.fpr)]
    candidates = Candidates(data, settings.model, attack, positive, goal.fpr)
    choice = Choice(candidates, settings, timetable)
    winner = choice.run()
    features, source = winner.features, choice.sources[winner.features]
    export = _export(candidates, choice.settings, winner)

    proof_seconds = min(goal.proof_limit, max(1, timetable.seconds_left))
    test = FinalTest(candidates, winner, export, settings.plus.clean_weight, proof_seconds)
    evasions = test.evasions()
    rivals: dict[str, Result] = {}
    if goal.evidence:
        for name, rival in timetable.each("Running baselines", choice.rivals(winner).items()):
            rivals[name] = test.rival(choice.resolve(rival))
    budgets, effects = test.probed(timetable) if goal.evidence else ({}, [])
    repeats = []
    if goal.evidence and source == SEARCHED:
        repeats = other_seeds(problem, choice.settings, len(features), timetable)

    if choice.cut_short and len(features) == len(problem.names) > 1:
        cautions.append("Nothing was selected within the time limit: every column is kept.")
    elif choice.cut_short and len(choice.trade_off) == 1 and not settings.k:
        cautions.append("Nothing was selected within the time limit: no smaller subset was tried.")
    notes = [*table.notes, *data.notes, *test.chosen.warnings, *_joint_notes(data, test)]
    notes += [] if convertible(export.form) else ["A plug-in's model has no model.onnx."]
    notes += [caution for caution in cautions if caution not in notes]
    if timetable.skipped:
        notes.append(f"The time limit cut short: {', '.join(timetable.skipped)}.")
    moves, near = threat.describe(), substitutes(problem, features)
    columns = [
        Column(
            problem.names[feature],
            moves[feature],
            effects[place] if place < len(effects) else None,
            1 + sum(feature in subset for subset in repeats),
            near[place],
        )
        for place, feature in enumerate(features)
    ]
    findings = Findings(
        file=file,
        target=table.target,
        labels=table.labels,
        classes=table.classes,
        ignored=table.ignored,
        feature_count=len(problem.names),
        threat=in_words(threat, table.labels),
        method=settings.method.name,
        attack=attack.name,
        seed=settings.seed,
        seeds=1 + len(repeats),
        clean_weight=settings.plus.clean_weight,
        source=source,
        chosen=test.chosen,
        rivals=rivals,
        tried=_tried(choice, winner),
        detection=test.detection(),
        columns=columns,
        trade_off=choice.trade_off,
        budgets=budgets,
        scorecard=scorecard(export),
        evasions=evasions.examples(),
        evasion_count=len(evasions),
        undecided=table.source_rows[data.test[test.found.undecided.cpu().numpy()]].tolist(),
        cautions=cautions,
        notes=notes,
    )
    rows = data.test[evasions.rows]
    typed = table.source(rows).set_axis(table.source_rows[rows])
    return Selected(export, findings, evasions.csv(typed, table.spell))


def _too_few_rows(data: TableProblem, positive: int | None, fpr: float | None) -> list[str]:
    cautions = []
    if len(data.test) < FEW_TEST_ROWS:
        cautions.append(f"With only {len(data.test)} test rows, every figure here is rough.")
    if fpr:
        weights = 1 if data.weights is None else data.weights[data.held_out]
        negatives = np.count_nonzero((data.table.y[data.held_out] != positive) * weights)
        if (
            not negatives
            or positive not in data.table.y[np.setdiff1d(data.table.train, data.held_out)]
        ):
            raise DataError("fpr= needs positive rows to fit on, and others to validate on.")
        if negatives * fpr < FEW_ALARMS:
            cautions.append(
                f"There are too few negatives to support fpr={fpr:g}: the threshold rests on "
                f"{negatives:,} validation rows, and {FEW_ALARMS / fpr:,.0f} would be needed."
            )
    return cautions


def _joint_notes(data: TableProblem, test: FinalTest) -> list[str]:
    threat, notes = data.threat, []
    if threat.relations:
        rows = data.cells(range(len(data.problem.names)), data.test)
        region = data.cell_threat.around(rows.columns, rows.labels)
        notes += relation_notes(threat, region, data.table.source_rows[data.test])
    if test.exposed.threat.limits and test.found.undecided.any():
        notes.append(
            "Bounds on a network loosen a ball and ignore relations, so more rows may be safe."
        )
    return notes


def _export(candidates: Candidates, settings: SelectionSettings, winner: Candidate) -> Export:
    data, positive = candidates.data, candidates.positive
    table, problem, final = data.table, data.problem, candidates.final(winner)
    settings = settings.updated(model=settings.model.updated(name=winner.model))
    recorded = {"method", "k", "seed", "model", *settings.method.uses} - {"protocol", "threat"}
    moves = data.threat.describe()
    manifest = {
        "target": table.target,
        "config": settings.model_dump(mode="json", include=recorded)
        | {"attack": candidates.attack.model_dump(mode="json")},
        "protocol": problem.protocol.model_dump(),
        "threat": {
            "rules": in_words(data.threat, table.labels),
            "budgets": [moves[feature] for feature in winner.features],
        },
        "operating_point": {"fpr": candidates.fpr, "threshold": final.threshold},
    }
    # Only a model that has not learnt from the held-out rows can show how sure it should be.
    scores = candidates.held_out_scores(winner, candidates.trial(winner).classifier)
    biased = problem.balanced or positive is not None or not data.threat.attackers.all()
    return Export(
        table.encoder.subset(winner.features),
        final.classifier.state(),
        table.labels[: problem.n_classes],
        table.reading,
        manifest,
        None if positive is None else table.labels[positive],
        calibrate(scores, candidates.held_out_labels, candidates.held_out_weights, biased),
    )


def _tried(choice: Choice, winner: Candidate) -> list[Tried]:
    balanced = choice.problem.balanced
    return [
        Tried(
            choice.sources[each.features],
            len(each.features),
            each.model,
            found.score("clean", balanced),
            found.score("white_box", balanced),
            None if found.certified is None else found.score("certified", balanced),
            each == winner,
        )
        for each, found in choice.candidates.validated.items()
    ]
