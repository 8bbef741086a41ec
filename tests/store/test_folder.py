"""An output folder is all old or all new."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from robusta_cli import RobustaError
from robusta_cli.store.folder import remove_partials, replacing, writing_atomically

OLD = {"model": "old", "report": "old", "arrays-1": "old", "mine/notes": "kept"}
NEW = {"model": "new", "report": "new", "arrays-2": "new", "mine/notes": "kept"}
# Dies, with no chance to tidy up, at the given call that touches the disk.
KILLED = """
import os, sys
from pathlib import Path
from robusta_cli.store.folder import replacing

for last in range(1, 100):
    if not (child := os.fork()):
        calls = []
        def count(event, _):
            if event.startswith(("open", "os.", "shutil.", "ctypes.")):
                calls.append(event)
                if len(calls) == last:
                    os._exit(9)
        sys.addaudithook(count)
        with replacing(Path("out"), True, ["arrays-*"]) as staged:
            for name in ("model", "report", "arrays-2"):
                (staged / name).write_text("new")
        os._exit(0)
    killed = os.waitpid(child, 0)[1]
    files = filter(Path.is_file, Path("out").rglob("*"))
    print(sorted((str(path), path.read_text()) for path in files), flush=True)
    if not killed:
        break
"""


def content(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture
def out():
    Path("out/mine").mkdir(parents=True)
    for name, text in OLD.items():
        Path("out", name).write_text(text)
    return Path("out").resolve()


def write_new(folder):
    for name in ("model", "report", "arrays-2"):
        (folder / name).write_text("new")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_at_any_step_leaves_old_or_new(out):
    done = subprocess.run(
        [sys.executable, "-c", KILLED], capture_output=True, text=True, check=True
    )
    old, new = (str(sorted((f"out/{n}", text) for n, text in each.items())) for each in (OLD, NEW))
    states = done.stdout.splitlines()
    assert set(states) == {old, new} and states.count(old) > 5
    assert [path.name for path in out.parent.iterdir()] == ["out"]


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_full_disk_or_an_interrupt_leaves_the_old(out, fault):
    with pytest.raises(fault), replacing(out, True) as staged:
        write_new(staged)
        raise fault
    assert content(out.parent) == {f"out/{name}": text for name, text in OLD.items()}


def test_of_two_runs_one_is_refused():
    with replacing(Path("out"), False) as staged:
        write_new(staged)
        with pytest.raises(RobustaError, match="Another run"), replacing(Path("./out"), True):
            pass
    assert content("out")["model"] == "new"
    with pytest.raises(RobustaError, match="overwrite=true"), replacing(Path("out"), False):
        pass


@pytest.mark.parametrize("start", ["a" * 200, "𝄞" * 60])
def test_long_names_that_start_alike_do_not_meet(start):
    with replacing(Path(f"{start}1"), False) as one, replacing(Path(f"{start}2"), False) as other:
        (one / "model").write_text("1")
        (other / "model").write_text("2")
    with writing_atomically(Path(f"{start}3")) as stream:
        stream.write(b"3")
        remove_partials(Path(f"{start}4"))
    assert content(".") == {f"{start}1/model": "1", f"{start}2/model": "2", f"{start}3": "3"}


def test_a_lack_of_room_names_the_folder():
    with pytest.raises(OSError, match="File too large: 'out'"), replacing(Path("out"), False):
        raise OSError(errno.EFBIG, "File too large")


def test_a_read_only_folder_is_refused_and_blocks_nothing(out):
    out.chmod(0o555)
    with pytest.raises(RobustaError, match="read-only"), replacing(out, True):
        pass
    out.chmod(0o755)
    assert content(out.parent) == {f"out/{name}": text for name, text in OLD.items()}


def test_the_working_folder_stays_in_place(out, monkeypatch):
    monkeypatch.chdir(out)
    with replacing(Path(), True, ["arrays-*"]) as staged:
        write_new(staged)
    assert content(".") == NEW


@pytest.mark.slow
def test_the_gate_outlives_its_reader():
    rows = [f"{i * 7 % 31},{i % 2}" for i in range(60)]
    Path("noise.csv").write_text("\n".join(["a,label", *rows]))
    line = "select noise.csv target=label method=all model=svm evidence=false fail_under=99 out=o"
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "robusta_cli", *line.split()]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1 and "under 99" in done.stderr and "Traceback" not in done.stderr
