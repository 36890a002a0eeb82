"""CSV, TSV, Parquet and DataFrames, each as a header and chunks of columns."""

import csv
import glob
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, TextIO, final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.columns import Columns

PARQUET_SUFFIXES = (".parquet", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 100
MAX_CELLS = 250_000_000
MAX_TEXT_BYTES = 5_000_000_000
CHUNK_ROWS = 512

Cells = Sequence[str] | np.ndarray
Chunk = tuple[np.ndarray, Sequence[Cells]]
"""The rows' numbers, and their cells column by column: text, numbers with NaN, or times."""


@final
@dataclass(frozen=True)
class Table:
    """`header_place` is how errors refer to the header."""

    name: str
    header_place: str
    header: list[str]
    chunks: Iterable[Chunk]


def tidy(text: str) -> str:
    """Text without padding, or the apostrophe that stops a spreadsheet from running it."""
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text


@contextmanager
def opened(path: Path, columns: Columns, encoding: str) -> Iterator[Table]:
    """The table in a file. Text files have their rows numbered as a spreadsheet shows them."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        yield _parquet(path)
        return
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".gz", ".zip"):
        raise InputError(f"{path}: {path.suffix} files are not read; save it as CSV or Parquet")
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES / 1e9:.0f} GB")
        with path.open(encoding=encoding) as file:
            yield _text(str(path), file, columns)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text: save it as 'CSV UTF-8', or give the option "
            "`encoding`, such as cp1252 or utf-16"
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def of_frame(frame: Any, name: str) -> Table:
    """The table in a pandas DataFrame, with its rows numbered as `iloc` does."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index([level for level in frame.index.names if level is not None])
    _check_size(name, frame.size)
    named = []
    for label, series in frame.items():
        values = series.to_numpy()
        if values.dtype == object:
            values = np.ma.array(values, mask=series.isna().to_numpy())
        named.append((str(label), values))
    return _typed(name, named, np.arange(len(frame)))


def _text(name: str, file: TextIO, columns: Columns) -> Table:
    top = [line.removeprefix("\ufeff") for line in islice(file, MAX_TITLE_ROWS + 1)]
    if not any(line.strip() for line in top):
        raise InputError(f"{name} is empty")
    if "\0" in top[0]:
        raise UnicodeError

    # Sniffers take `1,5;2,5` for three fields. The names of the roles settle it, and the header.
    def likeness(candidate: tuple[int, str]) -> tuple[int, int]:
        cells = [cell.strip(' "\n') for cell in top[candidate[0]].split(candidate[1])]
        return columns.recognised(cells), sum(cell[:1].isalpha() for cell in cells)

    start, separator = max(product(range(len(top)), SEPARATORS), key=likeness)
    rows = _records(name, chain(top[start:], file), separator, start)
    header = [tidy(cell) for cell in next(rows)]
    while header and not header[-1]:
        header.pop()
    return Table(name, f"{name}, row {start + 1}", header, _chunks(name, rows, header, start + 2))


def _records(name: str, lines: Iterable[str], separator: str, skipped: int) -> Iterator[list[str]]:
    # Strict, because a quote left open would otherwise swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from reader
    except csv.Error as error:
        raise InputError(
            f"{name}, row {skipped + reader.line_num}: {error}; "
            "look for a stray quotation mark here or above"
        ) from error


def _chunks(name: str, rows: Iterator[list[str]], header: list[str], first: int) -> Iterator[Chunk]:
    width = len(header)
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
        _check_size(name, first * width)


def _parquet(path: Path) -> Table:
    import duckdb

    try:
        with duckdb.connect() as database:
            table = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            rows, width = table.shape
            _check_size(str(path), rows * width)
            # One column at a time, so that DuckDB never holds a second copy of the table.
            named = [
                (name, table.project(f"#{number} AS cells").fetchnumpy()["cells"])
                for number, name in enumerate(table.columns, 1)
            ]
    except duckdb.Error as error:
        raise InputError(f"cannot read {path} as Parquet: {str(error).splitlines()[0]}") from error
    return _typed(str(path), named, np.arange(1, rows + 1))


def _typed(name: str, named: Sequence[tuple[str, Any]], rows: np.ndarray) -> Table:
    header, cells = [], []
    for label, values in named:
        missing, values = np.ma.getmaskarray(values), np.asarray(values)
        first = values[missing.argmin()] if len(values) else None
        if isinstance(first, list | tuple | np.ndarray):
            vectors = _vectors(f"{name}, column {label!r}", values, missing)
            header += [f"{tidy(label)}_{index}" for index in range(vectors.shape[1])]
            cells += list(vectors.T)
        else:
            header.append(tidy(label))
            cells.append(_scalars(values, missing))
    return Table(name, name, header, [(rows, cells)])


def _scalars(values: np.ndarray, missing: np.ndarray) -> Any:
    if values.dtype.kind not in "biufmM":
        return ["" if absent else str(cell) for cell, absent in zip(values, missing, strict=True)]
    if not missing.any():
        return values
    gap = np.array("NaT", values.dtype) if values.dtype.kind in "mM" else np.nan
    return np.where(missing, gap, values)


def _vectors(place: str, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    try:
        present = np.array([np.ma.filled(np.ma.array(v, float), np.nan) for v in values[~missing]])
    except (TypeError, ValueError) as error:
        raise InputError(f"{place}: its lists must all hold numbers, and as many") from error
    vectors = np.full((len(values), present[0].size), np.nan)
    vectors[~missing] = present.reshape(len(present), -1)
    return vectors


def _check_size(name: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{name} has more than the limit of {MAX_CELLS:,} cells")
