"""Finding, checking and fetching the files of a data set."""

import bz2
import gzip
import hashlib
import lzma
import os
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ncompress
import platformdirs

from robusta_cli.errors import DataError
from robusta_cli.paper.data.download import Download, retrieve, unpack
from robusta_cli.progress import SILENT, Progress
from robusta_cli.store.atomic import write_atomically

DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".gz": gzip.decompress,
    ".xz": lzma.decompress,
    ".bz2": bz2.decompress,
    ".Z": ncompress.decompress,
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
            found = [retrieve(download, scratch, file.content, progress)]
        elif by_hand := _find(file.dataset, [download.name]):
            with by_hand.open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != download.sha256:
                    raise DataError(f"{by_hand} is damaged: its checksum is wrong. Remove it.")
            found = unpack(by_hand, scratch)
        else:  # pooch checks an archive itself
            found = unpack(retrieve(download, scratch, lambda _: None, progress), scratch)
        wanted = {other.name + end for other in files for end in DECOMPRESSORS}
        for path in found:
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
