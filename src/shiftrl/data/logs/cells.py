"""From a column's cells to numbers or labels, remembering where any fault was."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.columns import natural_order
from shiftrl.data.logs.tables import Cells, Table, tidy

_WORDS = {
    **dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "null", "none"], math.nan),
    **dict.fromkeys(["true", "yes", "on", "wahr", "vrai"], 1.0),
    **dict.fromkeys(["false", "no", "off", "falsch", "faux"], 0.0),
}
# Such as 12 kg, $5 or (3.5): meant as a number, so its column is not one of remarks.
_DECORATED_NUMBER = re.compile(r"\W{0,2}\d+([\s,.']\d{3})*([.,]\d+)?(e[+-]?\d+)?\D{0,8}")
_NUMBER = re.compile(r"[+-]?\d*[.,]\d*(e[+-]?\d+)?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?\d{1,3}([ '’.,])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?")
LEAST_NUMERIC_SHARE = 0.1


def refuse(table: str, row: int, column: str, fault: str) -> NoReturn:
    raise InputError(f"{table}, row {row}, column {column!r}: {fault}")


def fill(table: Table, readers: Mapping[int, Any]) -> np.ndarray:
    """Give each reader the column at its position, and return the rows' numbers."""
    numbering = []
    for rows, cells in table.chunks:
        numbering.append(rows)
        for index, reader in readers.items():
            reader.add(rows, cells[index])
    if not sum(map(len, numbering)):
        raise InputError(f"{table.name} is empty: it has a header and no rows")
    return np.concatenate(numbering)


@final
class Numbers:
    """A column of numbers, or of times if a `clock` can turn text into seconds. Gaps are NaN.

    In a `signal`, words such as "Bad Input" are a sensor's status, and count as gaps.
    """

    def __init__(
        self,
        table: str,
        name: str,
        signal: bool = False,
        clock: Callable[[str], float | None] | None = None,
    ) -> None:
        self.table, self.name, self.signal, self.clock = table, name, signal, clock
        self._statuses: list[tuple[int, str]] = []
        self.decimal_marks: set[str] = set()
        self.doubtful: dict[str, tuple[int, str]] = {}
        self._parts: list[np.ndarray] = []
        self._numbers = self._texts = 0
        self._first_fault: tuple[int, str] | None = None

    def add(self, rows: np.ndarray, cells: Cells) -> None:
        if not isinstance(cells, np.ndarray):
            values = self._parse(rows, cells)
        elif cells.dtype.kind not in "mM":
            values = cells.astype(float, copy=False)
        elif self.clock:
            values = (cells - np.zeros((), cells.dtype)) / np.timedelta64(1, "s")
        else:
            values = self._parse(rows, cells.astype(str).tolist())
        if (infinite := np.isinf(values)).any():
            self._first_fault = self._first_fault or (rows[infinite.argmax()], "infinity")
        self._numbers += len(values) - int(np.isnan(values).sum())
        self._parts.append(values)

    @property
    def is_numeric(self) -> bool:
        """False for a column of remarks, or one with nothing in it."""
        return self._numbers > LEAST_NUMERIC_SHARE * self._texts

    @property
    def sound_until(self) -> float:
        """The row of the first fault, or infinity."""
        return self._first_fault[0] if self._first_fault else math.inf

    @property
    def notes(self) -> list[str]:
        return [
            f"{self.table}: {self._texts} cells of {self.name!r} hold text and count as gaps; "
            f"the first is {cell[:60]!r} in row {row}."
            for row, cell in self._statuses
        ]

    def values(self, advice: str = "", strict: bool = False) -> np.ndarray:
        """The whole column, which this then forgets. If `strict`, most of it must be numbers."""
        wordy = strict and self._texts > self._numbers
        if fault := self._first_fault or (self._statuses[0] if wordy and self._statuses else None):
            row, cell = fault
            wanted = "a number or a time like 2024-01-31 14:05:00" if self.clock else "a number"
            refuse(self.table, row, self.name, f"{cell[:60]!r} is not {wanted}{advice}")
        parts, self._parts = self._parts, []
        return np.concatenate(parts)

    def _parse(self, rows: np.ndarray, cells: Sequence[str]) -> np.ndarray:
        joined = "".join(cells)
        for mark in {mark for mark in ",." if mark in joined} - self.decimal_marks:
            self._watch(mark, rows, cells)
        plain = [cell.replace(",", ".") for cell in cells] if "," in joined else cells
        try:
            if "_" not in joined:  # Python would read 2024_01 as a number.
                return np.array(plain, float)
        except ValueError:
            pass
        meanings = {cell: self._meaning(cell) for cell in set(cells)}
        for row, cell in zip(rows, cells, strict=True) if None in meanings.values() else ():
            if meanings[cell] is None:
                decorated = bool(_DECORATED_NUMBER.fullmatch(cell.strip()))
                if self.signal and not decorated and not cell.strip(" +-")[:1].isdigit():
                    self._statuses = self._statuses or [(row, cell)]
                else:
                    self._first_fault = self._first_fault or (row, cell)
                self._numbers += decorated
                self._texts += not decorated
        return np.array([meanings[cell] for cell in cells], float)

    def _meaning(self, cell: str) -> float | None:
        text = _plain(cell)
        if text.casefold() in _WORDS:
            return _WORDS[text.casefold()]
        try:
            return float(text.replace(",", ".").replace("_", "?"))
        except ValueError:
            return self.clock(text) if self.clock else None

    def _watch(self, mark: str, rows: np.ndarray, cells: Sequence[str]) -> None:
        for row, cell in zip(rows, cells, strict=True):
            if mark in cell and mark in _plain(cell) and _NUMBER.fullmatch(_plain(cell)):
                if not _MAYBE_THOUSANDS.fullmatch(cell.strip()):
                    self.decimal_marks.add(mark)
                    return
                self.doubtful.setdefault(mark, (row, cell))


def check_decimal_marks(columns: Sequence[Numbers]) -> None:
    """Refuse a cell like 1,234 unless the rest of the table shows its mark to be a decimal one."""
    in_table = {mark for column in columns for mark in column.decimal_marks} or {"."}
    for column in columns:
        for mark, (row, cell) in column.doubtful.items():
            if mark not in (column.decimal_marks or in_table):
                fault = (
                    f"{cell!r} could have a decimal mark or a thousands separator; "
                    "save the numbers with one kind of decimal mark and no thousands separators"
                )
                refuse(column.table, row, column.name, fault)


@final
class Labels:
    """A column of names, which stay text: NA is not missing, and 007 is not 7."""

    def __init__(self) -> None:
        self._codes = {"": -1}
        self._parts: list[np.ndarray] = []

    def add(self, rows: np.ndarray, cells: Cells) -> None:
        if isinstance(cells, np.ndarray):
            distinct, places = np.unique(cells, return_inverse=True)
            names = [str(cell).removesuffix(".0") if cell == cell else "" for cell in distinct]
            self._parts.append(np.array([self._code(name) for name in names], int)[places])
        else:
            codes = {cell: self._code(tidy(cell)) for cell in dict.fromkeys(cells)}
            self._parts.append(np.array([codes[cell] for cell in cells], int))

    def values(self) -> tuple[list[str], np.ndarray]:
        """The names in natural order, and each row's place among them, or −1 if it has none."""
        names = sorted(filter(None, self._codes), key=natural_order)
        places = np.full(len(self._codes), -1)
        places[[self._codes[name] for name in names]] = range(len(names))
        return names, places[np.concatenate(self._parts)]

    def _code(self, name: str) -> int:
        return self._codes.setdefault(name, len(self._codes) - 1)


def _plain(cell: str) -> str:
    """`cell` in ASCII, and without thousands separators that cannot be decimal marks."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped[1] not in ".," or grouped[2]):
        return text.replace(grouped[1], "")
    return text
