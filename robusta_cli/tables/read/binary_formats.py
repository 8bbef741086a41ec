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
import math
import warnings
from typing import Any
import numpy as np
from robusta_cli.tables.read.limits import check_bytes, check_cells, check_shape
from robusta_cli.tables.read.names import Names, listing, quoted, tidy
from robusta_cli.tables.read.raw import RawTable, Request
from robusta_cli.tables.read.raw import arrow_column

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


Arrays = dict[str, Any]  # NumPy's, or SciPy's sparse ones

_NAME_ARRAYS = ("feature_names", "columns", "names")


def read_npz(path: Path, request: Request) -> Iterator[RawTable]:
    cells = 0
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
        for name in archive.namelist():
            with archive.open(name) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.hasobject:
                raise DataError(
                    f"The array {quoted(name)} is a pickle, which is never loaded. "
                    "Save it with .astype(str) or .astype(float)."
                )
            check_cells(cells := cells + math.prod(shape))
    with np.load(path, allow_pickle=False) as archive:
        arrays = {key: archive[key] for key in archive.files}
    yield _table(arrays, request)


def read_matlab(path: Path, request: Request) -> Iterator[RawTable]:
    from scipy.io import matlab

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if matlab.matfile_version(file)[0] == 2:
                arrays = _read_hdf5(path)
            else:
                check_cells(sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file)))
                arrays = dict(_variables(matlab.loadmat(file)))
        except (matlab.MatReadError, TypeError, IndexError, KeyError) as error:
            raise DataError("The MATLAB file is damaged, or holds objects, not arrays.") from error
    if not arrays:
        raise DataError("There is no array. Save a MATLAB table with writetable, as CSV.")
    yield _table(arrays, request)


def _variables(variables: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Open structs, and make cell arrays of words or numbers plain arrays."""
    for name, value in variables.items():
        if name.startswith("__") or type(value).__name__ == "MatlabOpaque":
            continue
        if value.dtype.names:
            if value.size == 1:
                yield from _variables(dict(zip(value.dtype.names, value.item(), strict=True)))
        elif not value.dtype.hasobject:
            yield name, value
        elif all(isinstance(cell, np.ndarray) and cell.size <= 1 for cell in value.flat):
            cells = [cell.item() if cell.size else None for cell in value.flat]
            yield name, np.array(cells, dtype=object).reshape(value.shape)


def _read_hdf5(path: Path) -> Arrays:
    """Read format 7.3, which stores each array transposed, and text as numbers."""
    import h5py
    from scipy.sparse import csc_array

    cells = 0

    def load(node: Any) -> np.ndarray:
        nonlocal cells
        check_cells(cells := cells + node.size)
        return node[()]

    def value(node: Any) -> Any:
        if "MATLAB_sparse" in node.attrs:
            parts: Any = tuple(
                load(node[key]) if key in node else [] for key in ("data", "ir", "jc")
            )
            return csc_array(parts, (int(node.attrs["MATLAB_sparse"]), len(parts[2]) - 1))
        if node.attrs.get("MATLAB_empty"):
            return np.zeros(0)
        array = load(node).T
        if h5py.check_ref_dtype(array.dtype):
            return np.frompyfunc(lambda reference: value(file[reference]), 1, 1)(array)
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array(["".join(map(chr, row)) for row in array])
        return array

    def walk(group: Any, depth: int) -> Iterator[tuple[str, Any]]:
        for name in group:
            if name.startswith("#") or not isinstance(group.get(name, getlink=True), h5py.HardLink):
                continue
            node = group[name]
            if isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:
                yield from walk(node, depth + 1) if depth < 2 else ()
            elif "MATLAB_object_decode" not in node.attrs:
                yield name, value(node)

    with h5py.File(path, "r", locking=False) as file:
        return dict(_variables(dict(walk(file, 0))))


def _table(arrays: Arrays, request: Request) -> RawTable:
    arrays = {key: array for key, array in arrays.items() if array.ndim}
    shapes = listing(f"{key} {array.shape}" for key, array in arrays.items())
    matrices = {key: array for key, array in arrays.items() if sum(n > 1 for n in array.shape) > 1}
    if not matrices:  # a single row, perhaps
        wide = {key: a for key, a in arrays.items() if a.ndim == 2 and a.shape[1] > 1}
        matrices = wide if len(wide) == 1 and max(a.shape[0] for a in wide.values()) == 1 else {}
    vectors = {key: _dense(array).ravel() for key, array in arrays.items() if key not in matrices}
    if request.options.sheet and matrices:
        chosen = Names(matrices, "matrix").find(request.options.sheet, "sheet")
        matrices = {chosen: matrices[chosen]}
    if len(matrices) > 1:
        raise DataError(f"The arrays don't form one table: {shapes}. Choose a matrix with sheet=.")
    lengths = {len(vector) for key, vector in vectors.items() if key not in _NAME_ARRAYS}
    longest = max(map(len, vectors.values()), default=0)
    matrix, notes = next(iter(matrices.values()), np.zeros((longest, 0))), []
    if matrix.shape[0] not in lengths and matrix.shape[-1] in lengths and matrices:
        matrix = matrix.T
        notes.append("The matrix has a column for each label, and was transposed.")
    if matrix.ndim > 2 or (lengths - {0, 1} and matrix.shape[0] not in lengths):
        raise DataError(
            f"The arrays don't form one table: {shapes}. "
            "Save one matrix X and a vector y with as many rows."
        )
    rows, width = matrix.shape
    check_shape(rows, width + len(vectors))
    given = _take_names(vectors, rows, width)
    names, columns = given or [""] * width, list(_dense(matrix).T)
    for key, vector in vectors.items():
        if len(vector) == rows:
            fields = vector.dtype.names
            names += fields or [key]
            columns += [vector[field] for field in fields] if fields else [vector]
    if unused := [key for key, vector in vectors.items() if 1 < len(vector) != rows]:
        notes.append(f"Arrays of another length were left out: {listing(unused)}.")
    return RawTable(names, list(map(arrow_column, columns)), bool(given) or not width, notes)


def _take_names(vectors: dict[str, np.ndarray], rows: int, width: int) -> list[str] | None:
    """Remove and return the vector that names the matrix's columns, if there is one."""
    texts = [key for key, v in vectors.items() if v.dtype.kind in "OSU" and rows != len(v) == width]
    for key in [*filter(vectors.__contains__, _NAME_ARRAYS), *texts] if width else []:
        names = list(map(tidy, vectors.pop(key).astype(str)))
        if len(names) != width:
            raise DataError(f"There are {len(names)} names for {width} columns of the matrix.")
        return names
    return None


def _dense(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    check_cells(math.prod(array.shape))
    array.check_format(full_check=True)  # SciPy trusts the indices, and would write past the end
    return array.toarray()
