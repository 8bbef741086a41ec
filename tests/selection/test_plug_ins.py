import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROBUST, planted, problem_of, settings_of

from robusta_cli import RobustaError, plugins
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Context
from robusta_cli.selection.base import Selection, run_method

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda source: (tmp_path / "margins.py").write_text(source)
    sys.modules.pop("margins", None)


@pytest.fixture
def answering(plug_in):
    """Run a plug-in that returns the given answer, with k=3 and feature 1 to keep."""
    plug_in("def select(problem, settings, context):\n    return ANSWER\n")

    def run(answer):
        __import__("margins").ANSWER = answer
        problem = replace(problem_of(*planted(0, rows=50)), keep=(1,))
        return run_method(problem, settings_of("margins", k=3), Context())

    return run


def test_the_manuals_example(plug_in, robusta):
    plug_in(EXAMPLE)
    found = run_method(problem_of(*planted(0)), settings_of("margins", k=3), Context())
    assert set(found.features) == ROBUST
    train, evaluate = re.findall(r"^robusta (.*method=margins.*)$", MANUAL, re.MULTILINE)
    features = robusta.json(train)["features"]
    assert len(features) == 8
    assert robusta.json(evaluate, "protocol.epochs=1", "reference=false")["features"] == features


def test_an_entry_point_names_a_module(plug_in, tmp_path):
    plug_in("def select(problem, settings, context):\n    return [4]\n")
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[robusta.methods]\nshort = margins\n")
    problem = problem_of(*planted(0, rows=50))
    assert run_method(problem, settings_of("short"), Context()).features == [4]


def test_any_sequence_of_numbers_is_an_answer(answering):
    for kind in (list, tuple, np.array, torch.tensor, pd.Index, lambda v: list(np.array(v))):
        features = answering(kind([7, 1])).features
        assert features == [7, 1] and {*map(type, features)} == {int}
    found = answering(Selection([1], {"best": np.arange(2)}))
    assert found.details == {"details": {"best": [0, 1]}}


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (None, "None, not a list"),
        ([], "no feature"),
        ([1, 12], "12 among features that are numbered 0 to 11"),
        ([1, -1], "-1 among"),
        ([1, 2.0], "2.0 among"),
        (np.arange(12) < 2, "True among"),
        (["x1"], "'x1' among"),
        ([1, 1], "a feature twice"),
        ([0, 1, 2, 3], "4 features, and k=3"),
        ([0], "a subset without ..x1.."),
        (Selection([1], {"model": object()}), "details that"),
    ],
)
def test_a_bad_answer_is_named(answering, answer, fault):
    with pytest.raises(RobustaError, match=f"margins: select.. returned {fault}"):
        answering(answer)


def test_a_module_without_select_is_refused(plug_in):
    plug_in("")
    with pytest.raises(RobustaError, match="must define select"):
        run_method(problem_of(*planted(0, rows=50)), settings_of("margins"), Context())


def depends_on_test_rows(method):
    """Select twice, with test rows in which other features tell the class."""
    x, y = planted(0, rows=300)
    settings = settings_of(
        method,
        k=3,
        search={"c": 1, "steps": 4},
        dqn={"steps": 20},
        concrete={"steps": 50},
        plus={"steps": 50, "wrapper_size": 1},
        stability={"samples": 4, "penalties": 5},
    )
    tests = (Rows.of(np.float32(columns), y) for columns in (x, x[:, ::-1]))
    first, second = (
        run_method(replace(problem_of(x, y), test=test), settings, Context()) for test in tests
    )
    return repr(first) != repr(second)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["robusta", "robusta_plus", "lasso", "stability", "concrete", "mutual_info"]
)
def test_the_test_rows_change_no_selection(method, monkeypatch):
    """Not even if a method were handed them."""
    monkeypatch.setattr(Problem, "without_test", lambda problem: problem)
    assert not depends_on_test_rows(method)


def test_a_method_that_would_read_the_test_rows_is_caught_and_gets_none(plug_in, monkeypatch):
    plug_in(EXAMPLE.replace('problem.part("fit")', 'problem.test or problem.part("fit")'))
    assert not depends_on_test_rows("margins")
    monkeypatch.setattr(Problem, "without_test", lambda problem: problem)
    assert depends_on_test_rows("margins")


def test_an_edit_to_a_module_that_a_plug_in_imports_selects_again(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("picker.py").write_text("from picks import PICKS\n\nselect = lambda *_: PICKS\n")
    Path("picks.py").write_text("PICKS = [1]")
    before = plugins.fingerprint("methods", "picker")
    Path("picks.py").write_text("PICKS = [2, 3]")
    assert plugins.fingerprint("methods", "picker") != before
