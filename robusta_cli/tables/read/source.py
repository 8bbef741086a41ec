"""The lines of a text file: its compression, its size and its encoding."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.names import listing
from robusta_cli.tables.read.options import (
    check_bytes,
    check_cells,
    check_lines,
    check_shape,
)
from robusta_cli.tables.read.raw import Request

Line = tuple[int, str]  # its number from 1, and its text

_BLOCK = 1 << 20
_IS_LINE_END = bytes(byte in b"\r\n" for byte in range(256))
# With more 8-bit encodings to choose from, a few accents in a table pass for Cyrillic or Chinese.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
WESTERN = "cp1252"


@dataclass(frozen=True)
class Text:
    """A text file that is within the limits."""

    path: Path
    encoding: str
    filled_lines: int
    skip: int  # the number of lines above the table
    omit: set[int]  # the numbers of further lines to leave out

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Open the text, with its line ends as they are."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(_unpacked(self.path), encoding, newline="") as file:
                yield file
        except UnicodeError:
            raise DataError(
                f"The text is not all valid {self.encoding}. "
                "Save the file as UTF-8, or name its encoding, as in encoding=cp1251."
            ) from None

    def numbered(self, lines: Iterable[str], start: int = 1) -> Iterator[Line]:
        """Yield the lines with their numbers, except those that `skip=` and `omit=` leave out."""
        for number, line in enumerate(lines, start):
            if number > self.skip and number not in self.omit:
                yield number, line

    def content(self, *comment_marks: str) -> Iterator[Line]:
        """Yield the lines that hold something other than a comment, without their ends."""
        with self.open() as file:
            for number, line in self.numbered(file):
                stripped = line.strip()
                if not (is_filler(stripped) or stripped.startswith(comment_marks)):
                    yield number, line.rstrip("\r\n")

    def starts_with(self, pattern: str, *comment_marks: str) -> bool:
        """Say whether the first line of the content matches a regular expression."""
        for _, line in self.content(*comment_marks):
            return bool(re.match(pattern, line))
        return False


def is_filler(stripped: str) -> bool:
    """Say whether a line is empty, a code fence, or DOS's end of file."""
    return stripped in ("", "\x1a") or stripped.startswith("```")


def bad_line(number: int, problem: str) -> DataError:
    """Return the error for a line that `omit=` could leave out."""
    return DataError(f"Line {number} {problem}. Mend it, or leave it out with omit={number}.")


def survey(path: Path, request: Request) -> Text:
    """Pass over the bytes once, and return the file's text if it is within the limits."""
    options = request.options
    streaming = request.streaming
    size = lines = filled = separators = line_start = 0
    sample = b""  # the first block that is not plain ASCII, and so shows the encoding
    if not streaming:
        check_bytes(path.stat().st_size, path)
    with _unpacked(path) as stream:
        while block := stream.read(_BLOCK):
            if not sample and (0 in block or not block.isascii()):
                sample = block
            # Without the spaces, separators and quotes, a blank line is an end after an end.
            is_end = np.frombuffer(block.translate(_IS_LINE_END, b' \t,;|"\0'), bool)
            filled += int(np.count_nonzero(is_end[1:] > is_end[:-1]))
            lines += _count_commonest(block, b"\r\n")
            if is_end.any():
                line_start = size + max(map(block.rfind, b"\r\n")) + 1
            size += len(block)
            check_lines(lines, filled, size - line_start)
            if not streaming:
                separators += _count_commonest(block, b",;\t|")
                check_shape(filled, 1)
                check_cells(separators + filled)
                check_bytes(size, path)
    detected = chardet.detect(
        sample,
        max_bytes=_BLOCK,
        compat_names=False,
        include_encodings=_UNICODE if request.encoding else [*_UNICODE, WESTERN],
        no_match_encoding=None,
    )
    encoding = options.encoding or detected["encoding"] or request.encoding
    if encoding is None:
        raise DataError(
            "This is neither text in a known encoding nor a Parquet, Excel, NPZ or MATLAB file. "
            "Save it as CSV, or name its encoding, as in encoding=cp1251."
        )
    return Text(path, encoding, filled, options.skip or 0, set(options.omit))


def _count_commonest(block: bytes, signs: bytes) -> int:
    """Return how often the commonest of `signs` occurs in a block."""
    array = np.frombuffer(block, np.uint8)
    return max(int(np.count_nonzero(array == sign)) for sign in signs)


def _unpacked(path: Path) -> Any:
    """Return a stream of a file's bytes, unpacked if it is compressed, whatever its name."""
    with path.open("rb") as file:
        magic = file.read(10)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    if re.match(rb"BZh\d1AY&SY", magic):
        return bz2.open(path)
    if magic.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.input_stream(path, "zstd")
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.", name)]
            if len(names) == 1:
                return archive.open(names[0])
        raise DataError(f"The archive holds {listing(names)}. Unpack it and name one table.")
    return path.open("rb")
