"""Output, wherever it goes: a closed pipe, a small alphabet, a log or a terminal."""

import io
import os
import subprocess
import sys

import pytest

from robusta_cli.cli import console

GATE = """
import sys, types
from robusta_cli.cli import console, main

def run(arguments):
    console.show({}, "да ≥ нет", "text")
    console.note("да")
    return 1

sys.modules["robusta_cli.cli.verbs.select"] = types.SimpleNamespace(run=run)
sys.argv[1:] = ["select"]
sys.exit(main.main())
"""


@pytest.mark.parametrize("flags", [[], ["-u"]])
def test_a_closed_pipe_keeps_the_verbs_exit_code(flags):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, *flags, "-c", GATE], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1


def test_what_a_library_prints_stays_out_of_the_results():
    noisy = GATE.replace("    return 1", "    print('Python'); import os; os.write(1, b'C')")
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", noisy], capture_output=True)
    assert done.stdout.decode().split() == ["да", "≥", "нет"]
    assert b"Python" in done.stderr and b"C" in done.stderr


def test_what_the_encoding_lacks_is_escaped(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = subprocess.run([sys.executable, "-c", GATE], capture_output=True)
    assert done.stdout.strip().decode("unicode_escape") == "да ≥ нет"


@pytest.mark.parametrize("terminal", [False, True])
def test_bars_are_for_a_terminal_and_a_log_gets_plain_lines(monkeypatch, terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Stream())
    bars = console.Bars()
    bars.step("Reading \x1b[31m", 1, 3)
    monkeypatch.setattr(console, "LOG_SECONDS", 0)
    bars.step("Reading \x1b[31m", 2, 3)
    bars.close()
    text = sys.stderr.getvalue()
    assert "\x1b[31m" not in text
    assert "\r" in text if terminal else text == "Reading \\x1b[31m: 2 of 3\n"
