"""The table in a file. In text and in workbooks, rows count as a spreadsheet shows them."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import TextIO

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.columns import Columns
from shiftrl.data.logs.tables import Chunk, Table, check_size, of_records, tidy
from shiftrl.data.spaces import MAX_STATES

KINDS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], "text"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".parquet", ".pq"], "Parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "JSON Lines"),
}
SEPARATORS = ";\t|,"
MAX_TITLE_ROWS = 100
MAX_BYTES = 5_000_000_000
CHUNK_ROWS = 512

_WORD = re.compile(r"^[^\W\d]|[^\W\d_eETZ]")

Row = list[str]


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path, columns: Columns, encoding: str) -> Iterator[Table]:
    kind = KINDS.get(suffix(path), "text")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES / 1e9:.0f} GB")
        if suffix(path) == ".zip":
            raise InputError(f"{path} is an archive; unpack it first")
        if kind == "text":
            unpack = gzip.open if path.suffix.lower() == ".gz" else open
            with unpack(path, "rt", encoding=encoding) as file:
                yield _text(str(path), file, columns)
        else:
            yield _workbook(path, columns) if kind == "workbook" else of_records(path, kind)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text: save it as 'CSV UTF-8', or give the option "
            "`encoding`, such as cp1252 or utf-16"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _text(name: str, file: TextIO, columns: Columns) -> Table:
    # NumPy writes its header as a comment.
    top = [re.sub(r"^\ufeff?(# )?", "", line) for line in islice(file, MAX_TITLE_ROWS + 10)]
    if "\0" in "".join(top[:1]):
        raise UnicodeError

    def split(mark: str) -> list[Row]:
        reader = (csv.reader([line], delimiter=mark, skipinitialspace=True) for line in top)
        return [next(each) for each in reader]

    # Sniffers take `1,5;2,5` for three fields. The header settles it.
    try:
        marks = [mark for mark in SEPARATORS if _width(split(mark)) > 1] or [" ", *SEPARATORS]
        found = {mark: _header(split(mark), columns) for mark in marks}
    except csv.Error as error:
        raise InputError(f"{name} is not a table: {error}") from error
    separator = max(found, key=lambda mark: found[mark][0])
    likeness, start = found[separator]
    rows = _records(name, chain(top[start:], file), separator, start)
    return _table(name, rows, start, any(likeness), columns)


def _workbook(path: Path, columns: Columns) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from error
    sheet = max(sheets, key=lambda each: each.height * each.width)
    check_size(str(path), sheet.total_height * sheet.total_width)
    cells = sheet.to_python(skip_empty_area=False)
    rows = [[f"{cell:.17g}" if type(cell) is float else str(cell) for cell in row] for row in cells]
    likeness, start = _header(rows[: MAX_TITLE_ROWS + 10], columns)
    table = _table(str(path), iter(rows[start:]), start, any(likeness), columns)
    if others := sum(each.height > 0 for each in sheets if each is not sheet):
        table.notes.append(
            f"{path}: read the largest sheet, {sheet.name!r}, and not {others} more."
        )
    return table


def _trimmed(row: Row) -> Row:
    filled = [index for index, cell in enumerate(row) if cell.strip()]
    return row[: filled[-1] + 1] if filled else []


def _width(rows: list[Row]) -> int:
    """How many cells the data have, judged by the last rows."""
    return median_high([len(row) for row in map(_trimmed, rows) if row][-9:] or [0])


def _words(row: Row) -> int:
    return sum(bool(_WORD.search(cell.strip())) for cell in row)


def _header(rows: list[Row], columns: Columns) -> tuple[tuple[int, ...], int]:
    """How much like a header the likeliest row is, and its index. Without one, the first row's."""
    width, best = _width(rows), ((0, 0, 0), 0)
    for index, row in enumerate(map(_trimmed, rows)):
        roles, words = columns.recognised(row), _words(row)
        wordy = 2 * words >= sum(bool(cell.strip()) for cell in row)
        if row and len(row) >= width and not (wordy or roles):
            return best if best[0][0] or best[0][1] > 1 else ((0, 0, 0), index)
        if row and (likeness := (int(len(row) >= width), roles, words)) > best[0]:
            best = likeness, index
    return best


def _records(name: str, lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    # Strict, because a quote left open would otherwise swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(
            f"{name}, row {skipped + reader.line_num}: {error}; "
            "look for a stray quotation mark here or above"
        ) from error


def _table(name: str, rows: Iterator[Row], start: int, named: bool, columns: Columns) -> Table:
    """`rows` begin at the header if they are `named`, and else at the data."""
    top, notes = list(islice(rows, MAX_STATES + 2)), []
    width = len(_trimmed(top[0])) if top else 0
    if not width:
        raise InputError(f"{name} is empty")
    if named:
        header = [tidy(cell) for cell in top.pop(0)[:width]]
        units = _trimmed(top[0]) if len(top) > 1 else []
        if units and not any(re.fullmatch(r"[\d\s.,:eE+-]*\d", cell.strip()) for cell in units):
            top[0] = []
            notes.append(f"{name}: row {start + 2} has no number, and was taken for units.")
    else:
        filled = list(filter(None, map(_trimmed, top)))
        if width > MAX_STATES >= len(top) and {len(row) for row in filled} == {width}:
            top, width = list(map(list, zip(*filled, strict=True))), len(filled)
            notes.append(f"{name}: each of its {width} long rows was read as a column.")
        header = [f"column_{number + 1}" for number in range(width)]
        if not columns.header:
            notes.append(f"{name} has no header, so its columns are column_1 to column_{width}.")
    if columns.header and len(columns.header) != width:
        raise InputError(f"{name} has {width} columns, but `header` names {len(columns.header)}")
    chunks = _chunks(name, chain(top, rows), width, start + 1 + named)
    return Table(name, f"{name}, row {start + 1}", list(columns.header or header), chunks, notes)


def _chunks(name: str, rows: Iterator[Row], width: int, first: int) -> Iterator[Chunk]:
    while chunk := list(islice(rows, CHUNK_ROWS)):
        for number, row in enumerate(chunk, first):
            if len(row) == width:
                continue
            if "".join(row[width:]).strip():
                raise InputError(
                    f"{name}, row {number}: there are {len(row)} cells, but the header names "
                    f"{width} columns; a cell that holds the separator must be in quotes"
                )
            row[:] = (row + [""] * width)[:width]
        yield np.arange(first, first + len(chunk)), list(zip(*chunk, strict=True))
        first += len(chunk)
        check_size(name, first * width)
