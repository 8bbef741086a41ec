"""The bytes of a text file: its compression, its size and its encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read import limits
from robusta_cli.tables.read.names import listing
from robusta_cli.tables.read.options import TableOptions

Line = tuple[int, str]  # its number from 1, and its text

_BLOCK = 1 << 20
# With more 8-bit encodings to choose from, a few accents in a table pass for Cyrillic or Chinese.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True)
class Text:
    """A text file that is within the limits."""

    path: Path
    encoding: str
    filled_lines: int
    notes: list[str]

    @contextmanager
    def open(self, newline: str | None = None) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with open_bytes(self.path) as stream:
            try:
                yield io.TextIOWrapper(stream, encoding, newline=newline)
            except UnicodeError:
                raise DataError(
                    f"The text is not all valid {self.encoding}. "
                    "Save the file as UTF-8, or name its encoding, as in encoding=cp1251."
                ) from None

    def lines(self) -> Iterator[Line]:
        with self.open() as file:
            yield from numbered(file)

    def content(self, options: TableOptions, comment: str | tuple[str, ...] = ()) -> Iterator[Line]:
        """Yield the lines that are neither empty, comments, nor left out by `skip=` and `omit=`."""
        omitted = set(options.omit)
        for number, line in islice(self.lines(), options.skip, None):
            text = line.strip()
            if not (is_filler(text) or text.startswith(comment) or number in omitted):
                yield number, line.removesuffix("\n")


def is_filler(stripped: str) -> bool:
    """Say whether a line is empty, a code fence, or DOS's end of file."""
    return stripped in ("", "\x1a") or stripped.startswith("```")


def numbered(lines: Iterable[str], start: int = 1) -> Iterator[Line]:
    """Number the lines, and refuse to wade through endless blank ones."""
    blank = 0
    for number, line in enumerate(lines, start):
        if not line.strip(' \t\r\n,;|"'):
            blank += 1
            if blank > limits.MAX_BLANK_LINES:
                limits.check_blank_lines(blank, number - blank)
        yield number, line


def survey(path: Path, encoding: str | None = None, streaming: bool = False) -> Text:
    """Pass over the bytes once, to refuse a file past the limits and to settle its encoding."""
    size = breaks = filled = cells = 0
    packed = path.stat().st_size
    if not streaming:
        limits.check_bytes(packed, packed)
    for block in _blocks(path):
        signs = np.frombuffer(block, np.uint8)
        ends = (signs == ord("\n")) | (signs == ord("\r"))
        size += len(block)
        breaks += _count(ends)
        filled += _count(ends[1:] > ends[:-1])
        limits.check_blank_lines((breaks - 2 * filled) // 2, filled)  # a break may be two bytes
        if not streaming:
            found = [_count(signs == sign) for sign in b",;\t|" if sign in block]
            cells += max(found, default=0)
            limits.check_shape(filled, 1)
            limits.check_cells(cells + filled)
            limits.check_bytes(size, packed)
    if encoding:
        return Text(path, encoding, filled, [])
    encoding = _encoding_of(path)
    note = f"The file is not UTF-8 and was read as {encoding}; encoding= changes that."
    return Text(path, encoding, filled, [] if encoding.startswith(("utf", "ascii")) else [note])


def read_text(path: Path) -> str:
    with survey(path).open() as file:
        return file.read()


def _count(found: np.ndarray) -> int:
    return int(np.count_nonzero(found))


def _encoding_of(path: Path) -> str:
    with open_bytes(path) as stream:  # plain ASCII tells nothing, however long it goes on
        blocks = iter(partial(stream.read, _BLOCK), b"")
        sample = next((block for block in blocks if 0 in block or not block.isascii()), b"")
    if found := chardet.detect(sample, max_bytes=_BLOCK, include_encodings=_ENCODINGS)["encoding"]:
        return codecs.lookup(found).name
    raise DataError(
        "This is neither text in a known encoding nor a Parquet, Excel, NPZ or MATLAB file. "
        "Save it as CSV, or name its encoding, as in encoding=cp1251."
    )


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield the unpacked bytes in whole lines, and refuse a line that is too long."""
    line, rest = 1, b""
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
            limits.check_line(len(rest) + (0 if end else len(block)), line)
            if end:
                yield rest + block[:end]
                rest = b""
                line += _count(np.frombuffer(block, np.uint8) == block[end - 1])
            rest += block[end:]
    yield rest


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, unpacking it if it is compressed, whatever its name."""
    with path.open("rb") as file, _unpacked(file) as stream:
        yield stream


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
