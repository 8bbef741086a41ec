"""Finding, checking and downloading the files of a data set."""

import bz2
import gzip
import hashlib
import logging
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ncompress
import platformdirs

from robusta_cli.errors import DataError
from robusta_cli.progress import SILENT, Progress
from robusta_cli.store.folder import write_atomically

CONNECT_SECONDS = 10
SILENCE_SECONDS = 60  # a download may take any time while bytes arrive
RETRIES = 2  # of each mirror


@dataclass(frozen=True)
class Download:
    """A file that the publisher offers. With `sha256`, it is an archive of several data files."""

    mirrors: tuple[str, ...]
    megabytes: float
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.mirrors[0].rsplit("/", 1)[1]


def retrieve(
    download: Download, scratch: Path, check: Callable[[Path], object], progress: Progress
) -> Path:
    """Return the file, in `scratch`, from the first mirror whose copy passes `check`.

    The `OSError` says what went wrong.
    """
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    name = download.name
    reasons = []
    for url in download.mirrors:
        bar = _Bar(f"Downloading {name} (kB)", progress)
        get = pooch.HTTPDownloader(bar, 2**16, timeout=(CONNECT_SECONDS, SILENCE_SECONDS))
        files = pooch.Pooch(scratch, "", {name: download.sha256}, {name: url}, RETRIES)
        (scratch / name).unlink(missing_ok=True)
        try:
            path = Path(files.fetch(name, downloader=get))
            check(path)
            return path
        except (OSError, ValueError) as error:  # requests' errors, and a wrong checksum
            reasons.append(_reason(error))
    raise OSError("; ".join(dict.fromkeys(reasons)))


def unpack(archive: Path, scratch: Path) -> list[Path]:
    """Return the files of a publisher's archive, whose checksum has been checked."""
    shutil.unpack_archive(archive, scratch / "unpacked")
    return list(scratch.glob("unpacked/**/*"))


def _reason(error: Exception) -> str:
    """Return why a download failed, in a few words."""
    from requests import Response, exceptions

    match error:
        case exceptions.SSLError():
            return f"TLS error ({error}). Behind a proxy, set REQUESTS_CA_BUNDLE to its certificate"
        case exceptions.HTTPError(response=Response(status_code=status)):
            return f"the server answered {status}"
        case exceptions.RequestException():
            return "no connection, or the download was cut short"
        case ValueError():
            return "the download has the wrong checksum"
    return str(error)


class _Bar:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, task: str, progress: Progress) -> None:
        self.task = task
        self.progress = progress
        self.total = 0
        self.done = 0

    def update(self, size: int) -> None:
        self.done += size
        self.progress.step(self.task, self.done // 1000, self.total // 1000)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
    # A reference to this function that outlives its module is reported as a leak at exit.
    ".Z": lambda packed: ncompress.decompress(packed),
}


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
        for folder in filter(os.path.isdir, (root / dataset, root)):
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
    """A file gets its real name only after it has passed its checksum."""
    folder = _download_folder(file.dataset)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".download") as name:
        scratch = Path(name)
        if not download.sha256:
            paths = [retrieve(download, scratch, file.content, progress)]
        elif archive := _find(file.dataset, [download.name]):  # put there by hand
            if hashlib.sha256(archive.read_bytes()).hexdigest() != download.sha256:
                raise DataError(f"{archive} is damaged: its checksum is wrong. Remove it.")
            paths = unpack(archive, scratch)
        else:  # pooch checks an archive itself
            paths = unpack(retrieve(download, scratch, lambda _: None, progress), scratch)
        wanted = {other.name + suffix for other in files for suffix in DECOMPRESSORS}
        for path in paths:
            if path.name in wanted:
                write_atomically(folder / path.name, path.read_bytes())


def _how_to_fetch(files: tuple[DataFile, ...], error: OSError) -> str:
    missing = [file for file in files if not file.find()]
    addresses = dict.fromkeys(file.download.mirrors[0] for file in missing if file.download)
    return (
        f"Could not fetch {', '.join(file.name for file in missing)}: {error}.\n"
        f"Download the following into {data_folders()[0] / files[0].dataset}:\n  "
        + "\n  ".join(addresses)
    )
