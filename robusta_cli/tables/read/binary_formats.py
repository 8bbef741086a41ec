"""Formats whose cells have types: Parquet, workbooks, NPZ and MATLAB's files."""

import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from scipy.sparse import csc_array

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import Column, as_text
from robusta_cli.tables.read.layout import find_layout
from robusta_cli.tables.read.names import Names, listing, quoted, tidy
from robusta_cli.tables.read.options import MAX_SHEET_CELLS, check_bytes, check_cells, check_shape
from robusta_cli.tables.read.raw import RawTable, Request, arrow_column, chunk_rows

Arrays = dict[str, Any]  # NumPy's, or SciPy's sparse ones

_XML_BYTES_PER_CELL = 40
_FILLED_CELL = rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>'
_NAME_ARRAYS = ("feature_names", "columns", "names")


def read_binary(path: Path, request: Request) -> Iterable[RawTable] | None:
    """Return the chunks of a file in one of these formats, or None for any other file."""
    with path.open("rb") as file:
        magic = file.read(128)
    if magic.startswith(b"PAR1\x15"):
        return read_parquet(path, request)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return [_read_workbook(path, request)]
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
            if "[Content_Types].xml" in members or "mimetype" in members:
                _check_sheets(archive)
                return [_read_workbook(path, request)]
            if members and all(member.endswith(".npy") for member in members):
                check_bytes(sum(member.file_size for member in archive.infolist()), path)
                return [_from_arrays(_read_npz(archive), request)]
    is_matlab_4 = path.suffix == ".mat" and magic[2:4] == b"\0\0"  # it has no mark of its own
    if is_matlab_4 or magic[124:] in (b"\0\1IM", b"\0\2IM", b"\1\0MI", b"\2\0MI"):
        return [_from_arrays(_read_matlab(path), request)]
    return None


def read_parquet(path: Path, request: Request) -> Iterator[RawTable]:
    """Read a file, or a folder of parts as Spark and Dask write it."""
    from pyarrow.dataset import dataset  # slow to load

    try:
        files = dataset(path, partitioning="hive")
    except pa.ArrowInvalid:
        if path.is_dir():
            raise DataError("This is a folder, and not of Parquet files. Name a file.") from None
        raise
    if not files.files:
        raise DataError("This is an empty folder. Name a file.")
    groups = [group for file in files.get_fragments() for group in file.row_groups]
    width = len(files.schema)
    check_shape(0 if request.streaming else sum(group.num_rows for group in groups), width)
    if request.streaming:
        parts = files.to_batches(batch_size=chunk_rows(width), use_threads=False)
    else:
        check_bytes(sum(group.total_byte_size for group in groups), *map(Path, files.files))
        parts = [files.to_table()]
    pandas = files.schema.pandas_metadata or {}
    index = [tidy(name) for name in pandas.get("index_columns", []) if isinstance(name, str)]
    # Parquet itself forgets that a column of numbers was a category.
    categories = {
        column.get("field_name")
        for column in pandas.get("columns", [])
        if column.get("pandas_type") == "categorical"
    }
    for part in parts:
        part.validate(full=True)
        table = RawTable([], [], index=index)
        for name, column in zip(part.column_names, part.columns, strict=True):
            if name.startswith("__index_level_"):
                continue
            table.names.append(tidy(name))
            table.columns.append(column.dictionary_encode() if name in categories else column)
            if tidy(name) not in index:
                table.last = tidy(name)
        yield table


# Excel and OpenDocument workbooks


def _read_workbook(path: Path, request: Request) -> RawTable:
    options = request.options
    with path.open("rb") as file:
        sheet, notes = _choose_sheet(CalamineWorkbook.from_filelike(file), options.sheet)
    check_cells(_size(sheet), MAX_SHEET_CELLS)
    top = sheet.start[0] if sheet.start else 0
    rows = {
        line: row
        for line, row in enumerate(sheet.to_python(), top + 1)
        if line > (options.skip or 0) and line not in options.omit
    }
    layout = find_layout(((line, list(map(_shown, row))) for line, row in rows.items()), request)
    body = [row for line, row in rows.items() if line >= layout.first_line]
    columns = list(map(_sheet_column, zip(*body, strict=True)))
    return RawTable(layout.names, columns, layout.had_header, notes + layout.notes)


def _check_sheets(archive: zipfile.ZipFile) -> None:
    """Refuse a workbook that is past the limit, before Calamine loads it."""
    for member in archive.infolist():
        check_cells(member.file_size / _XML_BYTES_PER_CELL, MAX_SHEET_CELLS)
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
            with archive.open(member) as xml:
                _check_extent(xml)


def _check_extent(xml: IO[bytes]) -> None:
    """Refuse a stray cell far from the table: Calamine would set memory aside for all between."""
    width = height = 0
    while block := xml.read(1 << 20):
        stated = re.search(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"', block)
        if stated and _column_number(stated[1]) * int(stated[2]) <= MAX_SHEET_CELLS:
            return
        # The stated extent also covers cells that are merely formatted.
        for letters, row in dict(re.findall(_FILLED_CELL, block)).items():
            width = max(width, _column_number(letters))
            height = max(height, int(row))
        if width * height > MAX_SHEET_CELLS:
            raise DataError(
                f"A sheet spans {height:,} rows and {width:,} columns, and the limit is "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cell, or save the table as CSV."
            )


def _column_number(letters: bytes) -> int:
    """Return 1 for the column A, 26 for Z and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - 64
    return number


def _size(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _choose_sheet(book: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    """Return the sheet asked for, or else the one visible sheet with a table, and any note."""
    read = partial(book.get_sheet_by_name, load_merged_cells=False)
    if wanted is not None:
        return read(Names(book.sheet_names, "sheet").find(wanted, "sheet")), []
    sheets = [
        read(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if not sheets:
        raise DataError(f"No sheet is visible. Give sheet= one of {listing(book.sheet_names)}.")
    largest = max(sheets, key=_size)
    tables = [sheet.name for sheet in sheets if _size(sheet) >= _size(largest) / 10 > 0]
    if len(tables) > 1:
        raise DataError(f"Several sheets hold a table: {listing(tables)}. Choose one with sheet=.")
    if len(sheets) > 1:
        return largest, [f"Read the sheet {quoted(largest.name)}; sheet= chooses another."]
    return largest, []


def _shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _sheet_column(cells: tuple[Any, ...]) -> Column:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(map(as_text, cells), pa.string())


# Files of named arrays: one matrix, and vectors as further columns


def _read_npz(archive: zipfile.ZipFile) -> Arrays:
    cells = 0
    for name in archive.namelist():
        with archive.open(name) as file:
            if npy.read_magic(file) == (1, 0):
                shape, _, dtype = npy.read_array_header_1_0(file)
            else:
                shape, _, dtype = npy.read_array_header_2_0(file)
        if dtype.hasobject:
            raise DataError(
                f"The array {quoted(name)} is a pickle, which is never loaded. "
                "Save it with .astype(str) or .astype(float)."
            )
        cells += math.prod(shape)
        check_cells(cells)
    with np.load(str(archive.filename)) as arrays:
        return dict(arrays)


def _read_matlab(path: Path) -> Arrays:
    from scipy.io import matlab

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            if matlab.matfile_version(file)[0] == 2:
                variables = _read_hdf5(path)
            else:
                check_cells(sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file)))
                variables = matlab.loadmat(file)
            arrays = _plain_arrays(variables)
        except (matlab.MatReadError, TypeError, IndexError, KeyError) as error:
            raise DataError("The MATLAB file is damaged, or holds objects, not arrays.") from error
    if not arrays:
        raise DataError("There is no array. Save a MATLAB table with writetable, as CSV.")
    return arrays


def _plain_arrays(variables: Arrays) -> Arrays:
    """Return MATLAB's variables with structs opened, and cell arrays of single values as arrays."""
    arrays: Arrays = {}
    for name, value in variables.items():
        if name.startswith("__") or type(value).__name__ == "MatlabOpaque":
            continue
        if value.dtype.names:
            if value.size == 1:
                arrays |= _plain_arrays(dict(zip(value.dtype.names, value.item(), strict=True)))
        elif not value.dtype.hasobject:
            arrays[name] = value
        elif all(isinstance(cell, np.ndarray) and cell.size <= 1 for cell in value.flat):
            cells = [cell.item() if cell.size else None for cell in value.flat]
            arrays[name] = np.array(cells, dtype=object).reshape(value.shape)
    return arrays


def _read_hdf5(path: Path) -> Arrays:
    """Return the variables of format 7.3, which stores arrays transposed, and text as numbers."""
    import h5py

    cells = 0

    def value(node: Any) -> Any:
        nonlocal cells
        if "MATLAB_sparse" in node.attrs:
            parts: Any = tuple(
                value(node[key]) if key in node else [] for key in ("data", "ir", "jc")
            )
            return csc_array(parts, (int(node.attrs["MATLAB_sparse"]), len(parts[2]) - 1))
        if node.attrs.get("MATLAB_empty"):
            return np.zeros(0)
        cells += node.size
        check_cells(cells)
        array = node[()].T
        if h5py.check_ref_dtype(array.dtype):
            return np.frompyfunc(lambda reference: value(file[reference]), 1, 1)(array)
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array(["".join(map(chr, row)) for row in array])
        return array

    def variables(group: Any, depth: int) -> Arrays:
        arrays: Arrays = {}
        for name in group:
            if name.startswith("#") or not isinstance(group.get(name, getlink=True), h5py.HardLink):
                continue
            node = group[name]
            if isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:  # a struct
                if depth < 2:
                    arrays |= variables(node, depth + 1)
            elif "MATLAB_object_decode" not in node.attrs:
                arrays[name] = value(node)
        return arrays

    with h5py.File(path, "r", locking=False) as file:
        return variables(file, 0)


def _from_arrays(arrays: Arrays, request: Request) -> RawTable:
    """Return the columns of the one matrix, followed by the vectors that are as long."""
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    shapes = listing(f"{name} {array.shape}" for name, array in arrays.items())
    no_table = f"The arrays don't form one table: {shapes}."
    matrices = _matrix_names(arrays)
    vectors = {name: _dense(arrays[name]).ravel() for name in arrays if name not in matrices}
    lengths = {len(vector) for name, vector in vectors.items() if name not in _NAME_ARRAYS}
    if not matrices:
        matrix = np.zeros((max(map(len, vectors.values()), default=0), 0))
    elif request.options.sheet:
        matrix = arrays[Names(matrices, "matrix").find(request.options.sheet, "sheet")]
    elif len(matrices) == 1:
        matrix = arrays[matrices[0]]
    else:
        raise DataError(f"{no_table} Choose a matrix with sheet=.")
    notes = []
    if matrices and matrix.shape[0] not in lengths and matrix.shape[-1] in lengths:
        matrix = matrix.T
        notes.append("The matrix has a column for each label, and was transposed.")
    if matrix.ndim > 2 or (lengths - {0, 1} and matrix.shape[0] not in lengths):
        raise DataError(f"{no_table} Save one matrix X and a vector y with as many rows.")
    rows, width = matrix.shape
    check_shape(rows, width + len(vectors))

    # The columns are named by a vector of a known name, or else by one with a text for each.
    headers = [name for name in _NAME_ARRAYS if name in vectors]
    headers += [
        name
        for name, vector in vectors.items()
        if vector.dtype.kind in "OSU" and rows != len(vector) == width
    ]
    names = [""] * width
    if headers and width:
        names = list(map(tidy, vectors.pop(headers[0]).astype(str)))
        if len(names) != width:
            raise DataError(f"There are {len(names)} names for {width} columns of the matrix.")
    columns = list(_dense(matrix).T)
    unused = []
    for name, vector in vectors.items():
        if len(vector) != rows:
            if len(vector) > 1:
                unused.append(name)
        elif vector.dtype.names:
            names += vector.dtype.names
            columns += [vector[field] for field in vector.dtype.names]
        else:
            names.append(name)
            columns.append(vector)
    if unused:
        notes.append(f"Arrays of another length were left out: {listing(unused)}.")
    return RawTable(names, list(map(arrow_column, columns)), bool(headers) or not width, notes)


def _matrix_names(arrays: Arrays) -> list[str]:
    """Name the arrays with several rows and columns, or else the only one that is a single row."""
    matrices = [name for name in arrays if sum(size > 1 for size in arrays[name].shape) > 1]
    wide = [name for name, array in arrays.items() if array.ndim == 2 and array.shape[1] > 1]
    return wide if not matrices and len(wide) == 1 else matrices


def _dense(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    check_cells(math.prod(array.shape))
    array.check_format(full_check=True)  # SciPy trusts the indices, and would write past the end
    return array.toarray()
