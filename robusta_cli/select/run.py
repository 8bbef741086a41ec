"""`select`: from a prepared table to columns, a model, and the evidence for them."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.auditing.evidence import findings_of, other_budgets
from robusta_cli.auditing.result import AuditResult
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.errors import DataError
from robusta_cli.export.drift import histograms
from robusta_cli.export.export import Export
from robusta_cli.export.onnx_model import convertible
from robusta_cli.readers.data import Data
from robusta_cli.select.baseline import Baseline
from robusta_cli.select.candidates import Candidate, Candidates
from robusta_cli.select.choice import FROZEN, SEARCHED, Choice
from robusta_cli.select.comparison import Comparison
from robusta_cli.select.explain import effects, other_seeds, substitutes
from robusta_cli.select.findings import Column, Findings, Tried
from robusta_cli.select.goal import Goal
from robusta_cli.select.operating_point import calibrate
from robusta_cli.select.scorecard import scorecard
from robusta_cli.select.table_problem import TableProblem
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.threats.threat import Threat
from robusta_cli.timetable import Deadline

MOST_EXPLAINED = 500  # test rows, for the columns' effects
FEW_TEST_ROWS = 100
FEW_ALARMS = 10  # among the held-out negatives; with fewer, the threshold is mostly chance


@dataclass(frozen=True)
class Selected:
    export: Export
    findings: Findings
    evasions: str  # as CSV


def select(
    table: PreparedTable,
    threat: Threat,
    settings: SelectionSettings,
    attack: AttackSettings,
    goal: Goal,
    timetable: Deadline,
    device: torch.device,
    file: str,
    weights: np.ndarray | None = None,
    baseline: Baseline | None = None,
) -> Selected:
    """Choose, export, and audit the export. The rest comes last, so a time limit cuts it first."""
    positive = goal.positive_class(table.labels, threat.attackers)
    data = TableProblem.of(table, threat, goal, device, weights)
    cautions = [*table.warnings, *_too_few_rows(data, positive, goal.fpr)]
    candidates = Candidates(data, settings.model, attack, positive, goal.fpr, settings.plus.rows)
    if baseline and goal.fpr and positive is not None:
        baseline = baseline.at(table.labels[positive], goal.fpr, data.held_out)
    choice = Choice(candidates, settings, goal, timetable, baseline)
    winner = choice.run()
    export = _export(choice.candidates, choice.settings, winner)

    test = Data.in_table(table, data.test)
    seconds = min(goal.proof_limit, max(1, timetable.seconds_left))
    audit = AuditResult.run(
        Auditor.of(export, test),
        test,
        Deadline(timetable.progress),
        data.problem.balanced,
        seconds,
        goal.fpr,
        cheapest_seconds=seconds * goal.evidence,
    )

    comparison = Comparison(choice, winner, audit)
    rivals = comparison.rivals()
    columns, seeds = _columns(choice, winner, audit.auditor, goal.evidence)
    audited = findings_of(
        audit, other_budgets(audit, timetable) if goal.evidence else None, timetable.notes()
    )
    cautions += _cut_short(choice, winner) + _loss_notes(choice, winner)
    notes = [*table.notes, *data.notes, *cautions, *audited.notes, *timetable.notes()]
    notes += [] if convertible(export.form) else ["A plug-in's model has no model.onnx."]
    findings = Findings(
        audit=replace(audited, notes=list(dict.fromkeys(notes))),
        file=file,
        target=table.target,
        classes=table.classes,
        ignored=table.ignored,
        feature_count=len(data.problem.names),
        method=choice.settings.method.name,
        attack=attack.name,
        seed=settings.seed,
        seeds=seeds,
        clean_weight=settings.plus.clean_weight,
        source=choice.sources[winner.features],
        chosen=comparison.chosen,
        rivals=rivals,
        tried=[_tried(choice, each, each == winner) for each in candidates.validated],
        columns=columns,
        trade_off=choice.trade_off,
        scorecard=scorecard(export),
        cautions=cautions,
        dial=_dial(choice, winner),
        least_clean=choice.judge.least_clean,
        thresholds=export.thresholds,
    )
    return Selected(export, findings, audit.evasions_csv())


def _columns(
    choice: Choice, winner: Candidate, auditor: Auditor, evidence: bool
) -> tuple[list[Column], int]:
    """Return what is known of each chosen column, and how many seeds selected."""
    data, problem, features = choice.candidates.data, choice.problem, winner.features
    lost, repeats = [], []
    if evidence:
        few = auditor.on(data.sample(data.test, MOST_EXPLAINED))
        lost = effects(
            few, len(features), choice.candidates.attack, problem.balanced, choice.timetable
        )
    if evidence and choice.sources[features] == SEARCHED:
        repeats = other_seeds(problem, choice.settings, len(features), choice.timetable)
    moves, near = data.threat.describe(), substitutes(problem, features)
    columns = [
        Column(
            problem.names[feature],
            moves[feature],
            lost[place] if place < len(lost) else None,
            1 + sum(feature in subset for subset in repeats),
            near[place],
        )
        for place, feature in enumerate(features)
    ]
    return columns, 1 + len(repeats)


def _cut_short(choice: Choice, winner: Candidate) -> list[str]:
    if choice.cut_short and len(winner.features) == len(choice.problem.names) > 1:
        return ["Nothing was selected within the time limit: every column is kept."]
    if choice.cut_short and len(choice.trade_off) == 1 and not choice.settings.k:
        return ["Nothing was selected within the time limit: no smaller subset was tried."]
    return []


def _loss_notes(choice: Choice, winner: Candidate) -> list[str]:
    if choice.judge.within_loss(winner):
        return []
    seen = " The baseline's score is too high if it was trained on them." if choice.baseline else ""
    return [
        f"No model is within max_clean_loss, which needs {choice.judge.least_clean:.1f} on the "
        f"validation rows. The most accurate was taken, with "
        f"{choice.judge.scores(winner)[0]:.1f}.{seen}"
    ]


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


def _export(candidates: Candidates, settings: SelectionSettings, winner: Candidate) -> Export:
    data, positive = candidates.data, candidates.positive
    table, problem, final = data.table, data.problem, candidates.final(winner)
    settings = settings.updated(
        model=settings.model.updated(
            name=winner.model, clean_weight=winner.clean_weight, evasions=winner.evasions
        )
    )
    recorded = {"method", "k", "seed", "model", *settings.method.uses} - {"protocol", "threat"}
    moves = data.threat.describe()
    manifest = {
        "target": table.target,
        "config": settings.model_dump(mode="json", include=recorded)
        | {"attack": candidates.attack.model_dump(mode="json")},
        "protocol": problem.protocol.model_dump(),
        "threat": {
            "rules": data.threat.in_words(),
            "budgets": [moves[feature] for feature in winner.features],
        },
        "operating_point": {"fpr": candidates.fpr, "threshold": final.threshold},
    }
    # Only a model that has not learnt from the held-out rows can show how sure it should be.
    scores = candidates.held_out_scores(winner, candidates.trial(winner).classifier)
    biased = problem.balanced or positive is not None or not data.threat.attackers.all()
    return replace(
        data.export(final.classifier, winner.features, positive),
        manifest=manifest,
        histograms=histograms(table.encoder.subset(winner.features), table.frame.iloc[data.train]),
        calibration=calibrate(
            scores, candidates.held_out_labels, candidates.held_out_weights, biased
        ),
    )


def _tried(choice: Choice, candidate: Candidate, chosen: bool) -> Tried:
    found, balanced = choice.candidates.validate(candidate), choice.problem.balanced
    return Tried(
        choice.sources[candidate.features],
        len(candidate.features),
        candidate.model,
        found.score("clean", balanced),
        found.score("white_box", balanced),
        None if found.certified is None else found.score("certified", balanced),
        chosen,
        candidate.clean_weight if "clean_weight" in trainer_of(candidate.model).uses else None,
        candidate.evasions,
    )


def _dial(choice: Choice, winner: Candidate) -> list[Tried]:
    """The winner may have dropped columns since its point was picked."""
    on_it = choice.sources[winner.features] != FROZEN
    points = [_tried(choice, each, on_it and each[1:3] == winner[1:3]) for each in choice.dial]
    return points[::-1] if points[1:] else []
