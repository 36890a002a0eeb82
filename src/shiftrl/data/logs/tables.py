"""A table as a header and chunks of columns, and those that come with types: no text is parsed."""

import glob
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final

import numpy as np

from shiftrl._errors import InputError

MAX_CELLS = 250_000_000

Cells = Sequence[str] | np.ndarray
Chunk = tuple[np.ndarray, Sequence[Cells]]
"""The rows' numbers, and their cells column by column: text, numbers with NaN, or times."""


@final
@dataclass(frozen=True)
class Table:
    """`header_place` is how errors refer to the header. `notes` say what was assumed."""

    name: str
    header_place: str
    header: list[str]
    chunks: Iterable[Chunk]
    notes: list[str] = field(default_factory=list)


def tidy(text: str) -> str:
    """Text without padding, or the apostrophe that stops a spreadsheet from running it."""
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()
    return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text


def check_size(name: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"{name} has more than the limit of {MAX_CELLS:,} cells")


def of_frame(frame: Any, name: str) -> Table:
    """The table in a pandas DataFrame, with its rows numbered as `iloc` does."""
    if frame.index.dtype.kind in "mM" and frame.index.name is None:
        frame = frame.rename_axis("timestamp")
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index([level for level in frame.index.names if level is not None])
    check_size(name, frame.size)
    named = []
    for label, series in frame.items():
        values = series.to_numpy()
        if values.dtype == object:
            values = np.ma.array(values, mask=series.isna().to_numpy())
        named.append((str(label), values))
    return _typed(name, named, np.arange(len(frame)))


def of_records(path: Path, kind: str) -> Table:
    """The table in a file of the `kind` Parquet or JSON Lines."""
    import duckdb

    pattern = glob.escape(str(path.resolve()))
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            if kind == "Parquet":
                table = database.read_parquet(pattern, hive_partitioning=False)
            else:
                read = database.read_json(pattern, sample_size=-1, hive_partitioning=False)
                read.create("records")
                table = database.table("records")
            rows, width = table.shape
            check_size(str(path), rows * width)
            return _typed(str(path), _fields(table), np.arange(1, rows + 1))
    except duckdb.Error as error:
        raise InputError(f"cannot read {path} as {kind}: {str(error).splitlines()[0]}") from error


def _fields(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """One column at a time, so that DuckDB never holds a second copy of the table."""
    for number, (name, kind) in enumerate(zip(table.columns, table.types, strict=True), 1):
        column = table.project(f"#{number} AS cells")
        if kind.id == "struct":
            yield from _fields(column.project("unnest(cells)"), f"{prefix}{name}.")
        else:
            yield prefix + name, column.fetchnumpy()["cells"]


def _typed(name: str, named: Iterable[tuple[str, Any]], rows: np.ndarray) -> Table:
    header, cells = [], []
    for label, values in named:
        missing, values = np.ma.getmaskarray(values), np.asarray(values)
        if (vectors := _vectors(values, missing)) is not None:
            header += [f"{tidy(label)}_{index}" for index in range(vectors.shape[1])]
            cells += list(vectors.T)
        else:
            header.append(tidy(label))
            cells.append(_scalars(values, missing))
    return Table(name, name, header, [(rows, cells)])


def _scalars(values: np.ndarray, missing: np.ndarray) -> Any:
    kind = values.dtype.kind
    if kind in "biufmM" and not missing.any():
        return values
    if kind in "fmM":
        return np.where(missing, np.nan if kind == "f" else np.array("NaT", values.dtype), values)
    # As floats, large whole numbers such as ids would merge.
    cells = (f"list: {cell}" if np.ndim(cell) else str(cell) for cell in values)
    return ["" if absent else cell for cell, absent in zip(cells, missing, strict=True)]


def _vectors(values: np.ndarray, missing: np.ndarray) -> np.ndarray | None:
    """The cells as a matrix, if they are lists that all hold as many numbers."""
    if missing.all() or not isinstance(values[missing.argmin()], list | tuple | np.ndarray):
        return None
    try:
        present = np.array([np.ma.filled(np.ma.array(v, float), np.nan) for v in values[~missing]])
    except (TypeError, ValueError):
        return None
    vectors = np.full((len(values), present[0].size), np.nan)
    vectors[~missing] = present.reshape(len(present), -1)
    return vectors
