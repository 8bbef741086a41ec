"""The bytes of a text file: its compression, its size and its encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.names import listing
from robusta_cli.tables.read.raw import check_size

MAX_BYTES = 8 << 30
_CHUNK = 4 << 20
_BOMS = {  # UTF-32's begin with UTF-16's, so they come first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_LEGACY = ["cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "big5", "cp949"]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, unpacking it if it is compressed, whatever its name."""
    with path.open("rb") as file, _unpacked(file) as stream:
        yield stream


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(path) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)


def _unpacked(file: IO[bytes]) -> Any:
    magic = file.read(10)
    file.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if re.match(rb"BZh\d1AY&SY", magic):
        return bz2.open(file)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(file, "zstd")
    if magic.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.", name)]
        if len(names) != 1:
            raise DataError(f"The archive holds {listing(names)}. Unpack it and name one table.")
        return archive.open(names[0])
    return file


def check_text_size(path: Path) -> None:
    """Refuse a file that is too large, judging by its first megabytes."""
    with path.open("rb") as file, _unpacked(file) as stream:
        head = stream.read(_CHUNK)
        copies = path.stat().st_size / file.tell() if len(head) == _CHUNK else 1
    separators = max(head.count(sign) for sign in b",;\t|")
    lines = max(head.count(b"\n"), head.count(b"\r"))
    check_size(copies * (separators + lines if separators >= lines else len(head.split())))
    _check_bytes(copies * len(head))


def _check_bytes(size: float) -> None:
    if size > MAX_BYTES:
        raise DataError(f"The text is over the limit of {MAX_BYTES >> 30} GiB. Save fewer rows.")


def find_encoding(path: Path, given: str | None) -> tuple[str, list[str]]:
    """Return an encoding in which the whole file is valid, and a note if it is a guess."""
    with open_bytes(path) as stream:
        head = stream.read(4096)
    declared = given or _wide_encoding(head)
    if not declared and len(re.findall(rb"[\x01-\x08\x0e-\x19]", head)) > len(head) / 50:
        raise DataError("This is neither text nor a Parquet, Excel or NPZ file. Save it as CSV.")
    encoding = declared or "utf-8"
    fault = _first_fault(path, encoding)
    if fault and not declared and (guess := _legacy_encoding(fault[1])):
        if not _first_fault(path, guess):
            return guess, [
                f"The file is not UTF-8 and was read as {guess}; encoding= changes that."
            ]
    elif not fault:
        return encoding, []
    raise DataError(
        f"Line {fault[0]} is not valid {encoding}. "
        "Save the file as UTF-8, or name its encoding, as in encoding=cp1251."
    )


def _wide_encoding(head: bytes) -> str | None:
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_fault(path: Path, encoding: str) -> tuple[int, bytes] | None:
    """Return the first line that cannot be decoded, and the bytes around it."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line, size = 1, 0
    with open_bytes(path) as stream:
        while True:
            chunk = stream.read(_CHUNK)
            _check_bytes(size := size + len(chunk))
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                return line + chunk.count(b"\n", 0, getattr(error, "start", 0)), chunk
            if not chunk:
                return None
            line += chunk.count(b"\n")


def _legacy_encoding(chunk: bytes) -> str | None:
    cells = (cell for cell in re.split(rb'[,;\t\r\n"]', chunk) if not cell.isascii())
    sample = b" ".join(list(dict.fromkeys(cells))[:2000])
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(bool(re.fullmatch(rb"(\xc3[\x80-\xbf])+", run)) for run in runs) > len(runs) / 10:
        return None  # partly UTF-8, so no single encoding is right
    # Detectors are unreliable on a few lone accents, which nearly always mean Western Windows.
    if sum(len(run) <= 2 for run in runs) >= 0.9 * len(runs):
        return "cp1252"
    match = charset_normalizer.from_bytes(sample, cp_isolation=_LEGACY).best()
    return match.encoding if match and match.coherence >= 0.3 else None
