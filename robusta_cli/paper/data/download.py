"""Fetching one of a publisher's files, through pooch."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robusta_cli.progress import Progress

CONNECT_SECONDS, SILENCE_SECONDS = 10, 60  # a download may take any time while bytes arrive
PAUSES = (0, 1, 4)  # in seconds, before each round of the mirrors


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

    A mirror is tried again only after a fault that may pass. The `OSError` says what went wrong.
    """
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    mirrors, reasons = list(download.mirrors), {}
    for pause in PAUSES:
        time.sleep(pause if mirrors else 0)
        for url in list(mirrors):
            get = pooch.HTTPDownloader(
                progressbar=_Bar(f"Downloading {download.name} (kB)", progress),
                timeout=(CONNECT_SECONDS, SILENCE_SECONDS),
                chunk_size=2**16,
            )
            path = scratch / download.name
            path.unlink(missing_ok=True)
            try:
                pooch.retrieve(url, download.sha256, path.name, scratch, downloader=get)
                check(path)
                return path
            except (OSError, ValueError) as error:  # requests' errors, and a wrong checksum
                reasons[url], passing = _diagnose(error)
                if not passing:
                    mirrors.remove(url)
    raise OSError("; ".join(dict.fromkeys(reasons.values())))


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


def _diagnose(error: Exception) -> tuple[str, bool]:
    """Return the reason in plain words, and whether another try could go better."""
    import requests
    from urllib3.exceptions import ConnectTimeoutError, ReadTimeoutError

    if fault := tls_fault(error):
        return fault, False
    if not isinstance(error, OSError):
        return "the download has the wrong checksum", True
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return f"the server answered {status}", status >= 500 or status in (408, 429)
    if not isinstance(error, requests.RequestException):  # the disk, not the network
        return error.strerror or str(error), False
    if any(isinstance(cause, ConnectTimeoutError) for cause in _causes(error)):  # or refused
        return "no connection", False
    if any(isinstance(cause, ReadTimeoutError) for cause in _causes(error)):
        return "the server fell silent", True
    return "the download was cut short", True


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
