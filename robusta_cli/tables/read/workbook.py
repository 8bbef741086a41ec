"""Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import as_text
from robusta_cli.tables.read.layout import find_layout, first_records
from robusta_cli.tables.read.limits import MAX_SHEET_CELLS, check_cells
from robusta_cli.tables.read.names import Names, listing, quoted
from robusta_cli.tables.read.raw import Column, RawTable, Request

_XML_BYTES_PER_CELL = 40


def read_workbook(path: Path, request: Request) -> Iterator[RawTable]:
    options = request.options
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                check_cells(member.file_size / _XML_BYTES_PER_CELL, limit=MAX_SHEET_CELLS)
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
                    with archive.open(member) as xml:
                        _check_extent(xml)
    with path.open("rb") as file:
        sheet, notes = _choose_sheet(CalamineWorkbook.from_filelike(file), options.sheet)
    check_cells(sheet.height * sheet.width, limit=MAX_SHEET_CELLS)
    top = sheet.start[0] if sheet.start else 0
    rows = {
        line: row
        for line, row in enumerate(sheet.to_python(), top + 1)
        if line > (options.skip or 0) and line not in options.omit
    }
    records = ((line, list(map(_text, row))) for line, row in rows.items())
    layout = find_layout(first_records(records), options, request.header_in_doubt)
    body = [row for line, row in rows.items() if line >= layout.first_line]
    columns = [_column(cells) for cells in zip(*body, strict=True)]
    yield RawTable(layout.names, columns, layout.had_header, notes + layout.notes)


def _check_extent(xml: IO[bytes]) -> None:
    """Refuse a stray cell far from the table: Calamine would set memory aside for all between."""
    block = xml.read(1 << 20)
    stated = re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"', block)
    if stated and _column_number(stated[1]) * int(stated[2]) <= MAX_SHEET_CELLS:
        return
    width = height = 0
    while block:  # the stated extent also covers cells that are merely formatted
        if cells := re.findall(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>', block):
            width = max(width, *map(_column_number, {letters for letters, _ in cells}))
            height = int(cells[-1][1])
        if width * height > MAX_SHEET_CELLS:
            raise DataError(
                f"A sheet spans {height:,} rows and {width:,} columns, and the limit is "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell, or save the table as CSV."
            )
        block = xml.read(1 << 20)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    if wanted is not None:
        return book.get_sheet_by_name(Names(book.sheet_names, "sheet").find(wanted, "sheet")), []
    sheets = [
        book.get_sheet_by_name(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if not sheets:
        raise DataError(f"No sheet is visible. Give sheet= one of {listing(book.sheet_names)}.")
    largest = max(sheet.height * sheet.width for sheet in sheets)
    tables = [sheet for sheet in sheets if sheet.height * sheet.width >= largest / 10]
    if len(tables) > 1 and largest:
        names = listing(sheet.name for sheet in tables)
        raise DataError(f"Several sheets hold a table: {names}. Choose one with sheet=.")
    note = f"Read the sheet {quoted(tables[0].name)}; sheet= chooses another."
    return tables[0], [note] if len(sheets) > 1 else []


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _column(cells: tuple[Any, ...]) -> Column:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(map(as_text, cells), pa.string())
