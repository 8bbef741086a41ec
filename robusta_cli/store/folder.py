"""Files and folders that are all old or all new, whatever is killed, full or run beside them."""

import ctypes
import errno
import glob
import os
import shutil
import stat
import sys
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from robusta_cli.errors import RobustaError

NO_ROOM = (errno.EFBIG, errno.ENOSPC, errno.EDQUOT)
_AT_FDCWD = -100
_SWAP = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


def write_atomically(path: Path, content: bytes | str) -> None:
    with writing_atomically(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing_atomically(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_prefix(path)}{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a failed write names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Remove what killed writers of `path` have left."""
    for partial in path.parent.glob(f"{glob.escape(_prefix(path))}{'?' * 32}.partial"):
        partial.unlink(missing_ok=True)


def _prefix(path: Path) -> str:
    """Return how the names of the hidden files for `path` start, short enough for any system.

    The checksum keeps long names apart. It ignores case, as some file systems do.
    """
    return f".{path.name[:40]}.robusta-{zlib.crc32(os.fsencode(path.name.lower())):x}-"


@contextmanager
def replacing(folder: Path, overwrite: bool, stale: Sequence[str] = ()) -> Iterator[Path]:
    """Claim `folder`, and yield an empty one to write in. If all goes well, publish what it holds.

    Old files go if they have a new namesake, or match a pattern of `stale`. Others stay.
    """
    given = folder
    folder = given.expanduser().resolve()
    if folder.exists() and not folder.is_dir():
        raise RobustaError(f"out={given} is a file. Name a folder.")
    if folder.exists() and not folder.stat().st_mode & stat.S_IWUSR:
        raise RobustaError(f"out={given} is read-only. Choose another.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Only a sibling can take the folder's place.
    movable = not folder.exists() or (os.access(folder.parent, os.W_OK) and not folder.is_mount())
    beside = folder.parent if movable else folder
    lock = beside / f"{_prefix(folder)}lock"
    staged = beside / f"{_prefix(folder)}new"
    with _held(lock, given):
        shutil.rmtree(staged, ignore_errors=True)  # of a run that was killed
        if not overwrite and folder.exists() and any(path != lock for path in folder.iterdir()):
            raise RobustaError(
                f"{given} already exists. Choose another out=, or add overwrite=true."
            )
        try:
            staged.mkdir()
            yield staged
            _publish(staged, folder, stale)
        except OSError as error:
            if error.errno in NO_ROOM:  # such an error names no file, or else a hidden one
                error.filename = str(given)
            raise
        finally:
            shutil.rmtree(staged, ignore_errors=True)


@contextmanager
def _held(path: Path, folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise RobustaError(f"Another run is writing {folder}. Choose another out=.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release
                path.unlink()


def _publish(staged: Path, folder: Path, stale: Sequence[str]) -> None:
    if not folder.exists():
        staged.rename(folder)
        return
    new = {path.name for path in staged.iterdir()}
    old = [path for path in folder.iterdir() if path.name not in new]
    kept = [path for path in old if not any(map(path.match, stale))]
    # A shell or a program that stands in the folder would be left in a deleted one.
    if staged.parent != folder and not Path.cwd().is_relative_to(folder):
        with suppress(OSError):
            for path in kept:
                _link(path, staged / path.name)
            shutil.copymode(folder, staged)
            if _exchanged(staged, folder):
                return
    for name in sorted(new):
        (staged / name).replace(folder / name)
    for path in {*old} - {*kept}:
        path.unlink()


def _link(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        shutil.copytree(source, target, symlinks=True, copy_function=os.link)
    else:
        os.link(source, target, follow_symlinks=False)


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can. Python has no call for it."""
    if sys.platform == "win32":
        return False
    system = ctypes.CDLL(None)
    if hasattr(system, "renameat2"):
        return system.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _SWAP) == 0
    return hasattr(system, "renamex_np") and system.renamex_np(bytes(one), bytes(other), _SWAP) == 0
