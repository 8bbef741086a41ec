"""Finding, checking and fetching the files of a data set."""

import bz2
import gzip
import hashlib
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import ncompress
import platformdirs

from robusta_cli.errors import DataError
from robusta_cli.progress import SILENT, Progress
from robusta_cli.store.atomic import write_atomically

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
    ".Z": ncompress.decompress,
}
PATIENCE_SECONDS = 4


@dataclass(frozen=True)
class Download:
    """A file that the publisher offers. With `sha256`, it is an archive of several data files."""

    mirrors: tuple[str, ...]
    megabytes: float
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.mirrors[0].rsplit("/", 1)[1]


@dataclass(frozen=True)
class DataFile:
    """`sha256` is that of the decompressed content, so any packing of it is accepted."""

    dataset: str
    name: str
    sha256: str
    download: Download | None = None
    packaged: Path | None = None

    def find(self) -> Path | None:
        return self.packaged or _find(self.dataset, [self.name + end for end in DECOMPRESSORS])

    def content(self, path: Path) -> bytes:
        """Return what `path` holds, provided that it is this file."""
        try:
            content = DECOMPRESSORS[path.name.removeprefix(self.name)](path.read_bytes())
        except PermissionError:
            raise DataError(f"{path} cannot be read: permission denied.") from None
        except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error):
            content = b""
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise DataError(
                f"{path} is damaged, or is not the publisher's file: its checksum is wrong.\n"
                f"Remove it, and `robusta data dataset={self.dataset}` will fetch it again."
            )
        return content


def data_folders() -> list[Path]:
    default = platformdirs.user_data_path("robusta")
    chosen = os.environ.get("ROBUSTA_DATA")
    return [Path(chosen).expanduser(), default] if chosen else [default]


def _find(dataset: str, names: list[str]) -> Path | None:
    for root in data_folders():
        # The last two are where torchvision and CIFAR's archive put their files.
        for folder in (root / dataset, root):
            for inner in ("", "MNIST/raw", "cifar-10-batches-bin"):
                for name in names:
                    if os.path.isfile(folder / inner / name):  # noqa: PTH113 (never raises)
                        return folder / inner / name
    return None


def _download_folder(dataset: str) -> Path:
    for root in data_folders():
        try:
            (root / dataset).mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(root / dataset, os.W_OK):
            return root / dataset
    raise DataError(f"{data_folders()[0]} cannot be written. Set ROBUSTA_DATA to another folder.")


def fetch(files: tuple[DataFile, ...], progress: Progress = SILENT) -> list[Path]:
    """Return the path of each file, downloading those that are missing."""
    for file in files:
        if file.download and not file.find():
            try:
                _fetch_one(file, file.download, files, progress)
            except OSError as error:
                raise DataError(_how_to_fetch(files, error)) from None
    return [path for file in files if (path := file.find())]


def _fetch_one(
    file: DataFile, download: Download, files: tuple[DataFile, ...], progress: Progress
) -> None:
    folder = _download_folder(file.dataset)
    if not download.sha256:
        _retrieve(download, folder, file.content, progress)
        return

    def check(path: Path) -> None:
        with path.open("rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != download.sha256:
                raise DataError(f"{path} is damaged: its checksum is wrong. Remove it.")

    by_hand = _find(file.dataset, [download.name])
    if by_hand:
        check(by_hand)
    archive = by_hand or _retrieve(download, folder, check, progress)
    wanted = {other.name + end for other in files for end in DECOMPRESSORS}
    for name, content in _members(archive):
        if name in wanted:
            write_atomically(folder / name, content)
    if not by_hand:
        archive.unlink()


def _retrieve(
    download: Download, folder: Path, check: Callable[[Path], object], progress: Progress
) -> Path:
    """Try each mirror. A file gets its real name only after it has passed `check`."""
    import tempfile

    import pooch

    reason = ""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download") as scratch:
        partial = Path(scratch) / download.name
        for url in download.mirrors:
            bar = _Bar(f"Downloading {download.name}", progress)
            get = pooch.HTTPDownloader(progressbar=bar, timeout=PATIENCE_SECONDS, chunk_size=2**16)
            try:
                get(url, str(partial), None)
                check(partial)
            except DataError:
                reason = "the download has the wrong checksum"
            except OSError as error:  # requests' errors are among them
                status = getattr(getattr(error, "response", None), "status_code", None)
                broke = "the download was cut short" if bar.done else "no connection"
                reason = f"the server answered {status}" if status else error.strerror or broke
            else:
                return partial.replace(folder / download.name)
    raise OSError(reason)


class _Bar:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, task: str, progress: Progress) -> None:
        self.task, self.progress, self.total, self.done = task, progress, 0, 0

    def update(self, size: int) -> None:
        self.done += size
        self.progress.step(self.task + " (kB)", self.done // 1000, self.total // 1000)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                yield PurePosixPath(name).name, zipped.read(name)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if stream := tarred.extractfile(member):
                    yield PurePosixPath(member.name).name, stream.read()


def _how_to_fetch(files: tuple[DataFile, ...], error: OSError) -> str:
    missing = [file for file in files if not file.find()]
    addresses = dict.fromkeys(file.download.mirrors[0] for file in missing if file.download)
    return (
        f"Could not fetch {', '.join(file.name for file in missing)}: {error}.\n"
        f"Download the following into {data_folders()[0] / files[0].dataset}:\n  "
        + "\n  ".join(addresses)
    )
