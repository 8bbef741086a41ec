import errno
import subprocess
import sys
from types import SimpleNamespace

import pytest

from robusta_cli.cli.main import VERBS
from robusta_cli.errors import RobustaError

LASSO = "method=lasso k=3 protocol.epochs=3"


@pytest.mark.slow
def test_help_and_a_cached_run_import_nothing_heavy(robusta):
    robusta(f"train {LASSO}")
    lines = ["--help", *(f"{verb} --help" for verb in VERBS), f"train {LASSO}"]
    script = f"""
import sys
from robusta_cli.cli.main import main
assert not any(main(line.split()) for line in {lines})
assert not {{"torch", "sklearn", "pandas", "matplotlib"}} & sys.modules.keys()
"""
    out = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert out.count("examples:") == len(VERBS) + 1 and "from the store" in out


def failing(monkeypatch, verb, error):
    def run(arguments):
        raise error

    monkeypatch.setitem(sys.modules, f"robusta_cli.cli.verbs.{verb}", SimpleNamespace(run=run))


@pytest.mark.parametrize(("verb", "resumes"), [("train", True), ("select", False)])
def test_ctrl_c_promises_to_resume_only_where_work_is_stored(robusta, monkeypatch, verb, resumes):
    failing(monkeypatch, verb, KeyboardInterrupt)
    robusta(verb, code=130)
    assert ("resumes" in robusta.err) == resumes


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (RobustaError("no column a\x1b[31m"), "a\\x1b[31m"),
        (FileNotFoundError(errno.ENOENT, "No such file", "\x1b[2J"), "\\x1b[2J: No such file."),
        (MemoryError(), "not enough memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), "not enough memory"),
    ],
)
def test_an_error_is_one_plain_line(robusta, monkeypatch, error, message):
    failing(monkeypatch, "select", error)
    assert message in robusta.error("select") and robusta.err.count("\n") == 1


@pytest.mark.slow
def test_a_command_ends_without_a_librarys_complaint():
    words = ["-m", "robusta_cli", "train", "dqn.steps=9"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    assert "leaked" not in done.stderr
