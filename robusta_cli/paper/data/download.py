"""Fetching one of a publisher's files, through pooch."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robusta_cli.progress import Progress

CONNECT_SECONDS, SILENCE_SECONDS = 10, 60  # a download may take any time while bytes arrive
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
    name, reasons = download.name, []
    for url in download.mirrors:
        bar = _Bar(f"Downloading {name} (kB)", progress)
        get = pooch.HTTPDownloader(bar, 2**16, timeout=(CONNECT_SECONDS, SILENCE_SECONDS))
        files = pooch.Pooch(scratch, "", {name: download.sha256}, {name: url}, RETRIES)
        (scratch / name).unlink(missing_ok=True)
        try:
            check(path := Path(files.fetch(name, downloader=get)))
            return path
        except (OSError, ValueError) as error:  # requests' errors, and a wrong checksum
            reasons.append(_reason(error))
    raise OSError("; ".join(dict.fromkeys(reasons)))


def unpack(archive: Path, scratch: Path) -> list[Path]:
    """Return the files of a publisher's archive, whose checksum has been checked."""
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    processor = pooch.Unzip if archive.suffix == ".zip" else pooch.Untar
    folder = str(scratch.resolve() / "unpacked")
    return list(map(Path, processor(extract_dir=folder)(str(archive), "download", None)))


def tls_fault(error: BaseException) -> str | None:
    """Describe the TLS error behind `error`, if there is one."""
    import ssl

    for cause in _causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"TLS error, the server's certificate is not trusted ({cause.verify_message}). "
                "Behind a proxy, name its certificate in REQUESTS_CA_BUNDLE and SSL_CERT_FILE"
            )
        if isinstance(cause, ssl.SSLError):
            return f"TLS error ({cause.reason or cause})"
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _reason(error: Exception) -> str:
    import requests

    if not isinstance(error, OSError):
        return "the download has the wrong checksum"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if not isinstance(error, requests.RequestException):  # the disk, not the network
        return error.strerror or str(error)
    return tls_fault(error) or "no connection, or the download was cut short"


class _Bar:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, task: str, progress: Progress) -> None:
        self.task, self.progress, self.total, self.done = task, progress, 0, 0

    def update(self, size: int) -> None:
        self.done += size
        self.progress.step(self.task, self.done // 1000, self.total // 1000)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
