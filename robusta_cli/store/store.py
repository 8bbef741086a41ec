"""The store: results of stages, by key. Nothing in it is believed before its checksum is."""

import contextlib
import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from robusta_cli.progress import SILENT, Checkpoint, Progress, State
from robusta_cli.store.bundle import (
    INDEX,
    DamagedError,
    digest,
    provenance,
    read_bundle,
    write_bundle,
)
from robusta_cli.store.folder import write_atomically

CHECKPOINT_SECONDS = 1.0
CHECKPOINT_OVERHEAD = 0.02  # the share of the time that may go to saving
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as Lustre and NFS mounts say it


@dataclass(frozen=True)
class Stage:
    """A computation. `config` holds all that affects it, the keys of its inputs included."""

    name: str
    version: int  # raise it with any change to the results
    config: State
    compute: Callable[[Checkpoint], State]

    @cached_property
    def key(self) -> str:
        return digest([self.name, self.version, self.config])[:16]


@dataclass(frozen=True)
class Entry:
    manifest: State
    value: State
    cached: bool = True


class Store:
    def __init__(self, root: Path | None = None, progress: Progress = SILENT) -> None:
        chosen = root or os.environ.get("ROBUSTA_CACHE") or platformdirs.user_cache_path("robusta")
        self.root = Path(chosen).expanduser()
        self.progress = progress
        self._unsaved: dict[str, Entry] = {}
        self._warnings: set[str] = set()

    def folder(self, stage: str, key: str) -> Path:
        return self.root / "entries" / stage / key

    def folders(self) -> list[Path]:
        """Return the folder of every entry and checkpoint."""
        return sorted([*self.root.glob("entries/*/*/"), *self.root.glob("checkpoints/*/")])

    def read(self, folder: Path) -> Entry | None:
        try:
            return Entry(*read_bundle(folder))
        except DamagedError as error:
            self.progress.note(f"{error} It will be computed again.")
        except (FileNotFoundError, NotADirectoryError):
            pass
        return None

    def has(self, stage: Stage) -> bool:
        return (self.folder(stage.name, stage.key) / INDEX).exists()

    def get(self, stage: Stage, describe: Callable[[], State] = dict) -> Entry:
        """Return the stage's entry, computing it unless this or another process already has."""
        folder = self.folder(stage.name, stage.key)
        with contextlib.suppress(DamagedError, FileNotFoundError, NotADirectoryError):
            return self._unsaved.get(stage.key) or Entry(*read_bundle(folder))
        with self._locked(stage.name, stage.key):
            return self.read(folder) or self._compute(stage, folder, describe)

    def _compute(self, stage: Stage, folder: Path, describe: Callable[[], State]) -> Entry:
        checkpoint = StoredCheckpoint(self, self.root / "checkpoints" / stage.key)
        value = stage.compute(checkpoint)
        manifest = {
            "stage": stage.name,
            "version": stage.version,
            "key": stage.key,
            "config": stage.config,
            "seconds": round(checkpoint.seconds, 3),
            **describe(),
            **provenance(),
        }
        entry = self._unsaved[stage.key] = Entry(manifest, value, cached=False)
        with self.tolerating_faults():
            write_bundle(folder, manifest, value)
            shutil.rmtree(checkpoint.folder, ignore_errors=True)
            del self._unsaved[stage.key]
        return entry

    @contextlib.contextmanager
    def tolerating_faults(self) -> Iterator[None]:
        """A store that is full or read-only costs the user the cache, not the answer."""
        try:
            yield
        except OSError as error:
            self._warn_once(
                f"Cannot write to the store {self.root}: {error.strerror}. New results will "
                "not be kept. Free some space, or set ROBUSTA_CACHE to another folder."
            )

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self.progress.note(text)
        self._warnings.add(text)

    def check_locks(self) -> None:
        """Say now if processes that share this store cannot wait for each other."""
        with self._locked("check", "check"):
            pass

    @contextlib.contextmanager
    def _locked(self, name: str, key: str) -> Iterator[None]:
        """The system frees this lock when its holder dies, so none is ever stale."""
        import filelock

        # The fallback is a marker file, which would outlive a job killed on another node.
        lock = filelock.FileLock(self.root / "locks" / key, fallback_to_soft=False)
        with self.tolerating_faults():
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                self.progress.note(f"Waiting for another process to finish {name} {key}.")
                lock.acquire()
            except OSError as error:
                if error.errno not in NO_LOCKS:
                    raise
                self._warn_once(
                    f"The file system of {self.root} has no locks. Results are kept, but jobs that "
                    "run at once may repeat each other's work. Set ROBUSTA_CACHE to one with locks."
                )
        try:
            yield
        finally:
            lock.release()

    def file_fact(self, path: Path, find: Callable[[], str]) -> str:
        """Return `find()`, remembered for as long as the file's size and times stay the same."""
        stat = path.stat()
        identity = [str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        memo = self.root / "files" / digest(identity)[:32]
        with contextlib.suppress(OSError, ValueError, TypeError):
            fact, checksum = json.loads(memo.read_bytes())
            if checksum == digest(fact):
                return fact
        fact = find()
        with self.tolerating_faults():
            write_atomically(memo, json.dumps([fact, digest(fact)]))
        return fact


class StoredCheckpoint(Checkpoint):
    """Saves as often as is cheap, and counts the seconds spent across interruptions."""

    def __init__(self, store: Store, folder: Path) -> None:
        self.store = store
        self.folder = folder
        self.started = time.monotonic()
        self.due = self.started + CHECKPOINT_SECONDS

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def load(self) -> State | None:
        if not (entry := self.store.read(self.folder)):
            return None
        self.store.progress.note("Resuming from a checkpoint.")
        self.started -= entry.manifest["seconds"]
        return entry.value

    def offer(self, state: Callable[[], State]) -> None:
        if (start := time.monotonic()) < self.due:
            return
        with self.store.tolerating_faults():
            write_bundle(self.folder, {"stage": "checkpoint", "seconds": self.seconds}, state())
        cost = time.monotonic() - start
        self.due = time.monotonic() + max(CHECKPOINT_SECONDS, cost / CHECKPOINT_OVERHEAD)
