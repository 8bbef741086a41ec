"""The parts of Robusta+, against brute force and planted answers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FRAGILE, ROBUST, planted, problem_of, settings_of

from robusta_cli.progress import Context
from robusta_cli.selection.evaluators import TrainingRows
from robusta_cli.selection.plus.proposals import Moments
from robusta_cli.selection.plus.tournament import Candidate, Tournament, folds_of
from robusta_cli.selection.plus.twin import thinned, twin_examples


@pytest.mark.parametrize("start", [[], [7]])
def test_forward_selection_adds_what_refitting_every_candidate_would(start):
    problem = problem_of(*planted(0))
    rows, budgets = problem.train, torch.linspace(0.5, 2, 12)
    noise = torch.randn(rows.columns.shape, generator=torch.Generator().manual_seed(0))
    attacked = rows.columns + noise * budgets - 0.3 * rows.labels[:, None]
    center, y = rows.columns.mean(0), np.eye(2)[rows.labels]
    x, z, y = (rows.columns - center).numpy(), (attacked - center).numpy(), y - y.mean(0)
    ridge = 0.3 * x.var(0).mean() * (budgets**2 / (budgets**2).mean()).numpy()

    def error(subset):
        own = x[:, subset]
        slopes = np.linalg.solve(own.T @ own + len(x) * np.diag(ridge[subset]), own.T @ y)
        return sum(((each[:, subset] @ slopes - y) ** 2).sum() for each in (x, z))

    chosen = list(start)
    while len(chosen) < 6:
        chosen.append(min({*range(12)} - {*chosen}, key=lambda column: error([*chosen, column])))
    assert Moments(problem, rows, attacked, budgets).order(0.3, 6, start) == chosen


def test_thinning_drops_the_features_that_a_twins_attack_turns():
    problem = problem_of(*planted(0))
    rows, pool = problem.part("fit"), sorted(ROBUST | FRAGILE)
    attacked = twin_examples(problem, list(range(12)), rows)
    kept = thinned(TrainingRows(problem, 64, 0), pool, len(ROBUST), rows, attacked, 150, 0)
    assert set(kept) == ROBUST


def test_folds_judge_each_row_once_keep_groups_whole_and_spare_the_holdout():
    problem = problem_of(*planted(0))
    groups = np.arange(len(problem.train))
    fit = problem.parts["fit"]
    groups[fit] = fit[np.arange(len(fit)) // 3 * 3]
    folds = folds_of(replace(problem, groups=groups))
    both = sorted([*fit, *problem.parts["validation"]])
    assert sorted(row for fold in folds for row in fold.parts["validation"]) == both
    for fold in folds:
        assert sorted([*fold.parts["fit"], *fold.parts["validation"]]) == both
        assert not {*groups[fold.parts["fit"]]} & {*groups[fold.parts["validation"]]}
    assert len(folds) == 4 and len(folds_of(replace(problem, groups=None))) == 1


@pytest.mark.parametrize("rows", [401, 2 * 1031])
def test_no_trial_ends_an_epoch_on_a_few_rows(rows):
    problem = problem_of(*planted(0, rows=4000))
    problem = replace(problem, protocol=problem.protocol.updated(batch=rows // 2))
    settings = settings_of("robusta_plus", plus={"rows": 2 * rows})
    for fold in Tournament(problem, settings, Context()).folds:
        count, batch = len(fold.parts["fit"]), fold.protocol.batch
        assert (count - 1) % batch > 0.9 * batch


def test_no_clean_accuracy_makes_up_for_proving_less_than_the_bar():
    settings = settings_of("robusta_plus", model={"name": "fdrop"})
    tournament = Tournament(problem_of(*planted(0)), settings, Context())
    for feature, (clean, proved) in enumerate([(70, 42), (90, 38), (76, 43)]):
        scores = {"clean": clean, "attacked": proved, "certified": proved}
        tournament.scores[str((feature,))] = [scores] * 4
        tournament.enter([feature], "planted")
    assert tournament.play_off(1) == [Candidate([1], "planted", 64, 90, 38, 38)]
    tournament.set_bar([0], "planted")
    assert tournament.play_off(1)[0].features == [2]
