"""A log's column of times, with its dates in any usual spelling."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import chain, islice
from typing import final

import numpy as np
from dateutil import parser

from shiftrl.data.logs.cells import Numbers, refuse
from shiftrl.data.logs.columns import SECONDS, Columns, key
from shiftrl.data.logs.tables import Cells, Table

DAY = 86_400

_RIVAL_DATES = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))
_NEEDS_AN_ORDER = re.compile(r"\s*\d\d?([./-])\d\d?\1\d\d")
_DATE_AND_TIME = re.compile(r"\s*\d+([./-])\w+\1\d+[ T]\d\d?:\d\d")
_TIME_OF_DAY = re.compile(
    r"(?<![\d:+])(\d\d?):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?([ap]m)? ?(?:utc|gmt)?$",
    re.IGNORECASE,
)


@final
class Times:
    """Seconds. A date like 01/02/2024 is read in every order, and the whole column picks one."""

    def __init__(self, table: str, name: str) -> None:
        self.table, self.name = table, name
        self.readings: list[Numbers] = []
        self._example, self._is_text = (0, ""), False

    def add(self, rows: np.ndarray, cells: Cells) -> None:
        if not self.readings:
            self._begin(rows, cells)
        for reading in self.readings:
            reading.add(rows, cells)
        furthest = max(reading.sound_until for reading in self.readings)
        self.readings = [one for one in self.readings if one.sound_until == furthest]

    def values(self) -> np.ndarray:
        first, *others = (reading.values() for reading in self.readings)
        # Only the times between rows matter, and within one day every order gives the same.
        if any(np.nanmax(other - first) - np.nanmin(other - first) > 1 for other in others):
            row, cell = self._example
            fault = f"no date shows which part of {cell!r} is the day; write dates like 2024-01-31"
            refuse(self.table, row, self.name, fault)
        known = first[~np.isnan(first)]
        if self._is_text and len(known) > 1 and known.max() < DAY:
            # Times of day that run one way pass midnight where they seem to turn back.
            one_way = abs(np.sign(np.diff(known)).mean()) > 0.5
            first[~np.isnan(first)] = np.unwrap(known, period=DAY) if one_way else known
        return first

    def _begin(self, rows: np.ndarray, cells: Cells) -> None:
        texts = () if isinstance(cells, np.ndarray) else zip(rows, cells, strict=True)
        orders: tuple[tuple[str, ...], ...] = ((),)
        for row, cell in texts:
            self._is_text |= ":" in cell
            if match := _NEEDS_AN_ORDER.match(cell):
                self._example = row, cell
                orders = _RIVAL_DATES[:1] if match[1] == "." else _RIVAL_DATES
                break
        self.readings = [
            Numbers(self.table, self.name, clock=partial(_seconds, formats=order))
            for order in orders
        ]


def with_clock(table: Table, columns: Columns) -> tuple[Table, Columns]:
    """If no name says which column orders the rows, one that holds dates with times does."""
    if {"step", "time", "date"} & set(columns.assign(table.header, table.header_place).single):
        return table, columns
    chunks = iter(table.chunks)
    top = list(islice(chunks, 1))
    table = replace(table, chunks=chain(top, chunks))
    for index, cells in enumerate(top[0][1] if top else ()):
        first, name = set(map(str, cells[:3])), table.header[index] or "time"
        dated = len(first) > 1 and all(map(_DATE_AND_TIME.match, first))
        if dated and not columns.mention(name):
            header = [*table.header[:index], name, *table.header[index + 1 :]]
            return replace(table, header=header), replace(columns, time=name)
    return table, columns


def unit_of(name: str, times: np.ndarray) -> float:
    """The seconds in one unit of the column `name`."""
    # No date is so many seconds from 1970, so these are thousandths, millionths or billionths.
    if (largest := np.nanmax(times)) > 1e11:
        return float(1e-3 ** np.ceil(np.log10(largest / 1e11) / 3))
    return SECONDS.get(re.split(r"[\W_]+", key(name).strip(")]"))[-1], 1.0)


def _seconds(text: str, formats: tuple[str, ...]) -> float | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(f"1970-01-01 {text}" if text[2:3] == ":" else text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not (clock := _TIME_OF_DAY.search(text)):
        return _midnight(text, formats)
    date, hours, half = text[: clock.start()], int(clock[1]), (clock[4] or "").lower()
    midnight = _midnight(date, formats) if date else 0.0
    if midnight is None or hours > (12 if half else 23):
        return None
    hours = hours % 12 + 12 * (half == "pm") if half else hours
    return midnight + 3600 * hours + 60 * int(clock[2]) + float((clock[3] or "0").replace(",", "."))


@lru_cache(maxsize=4096)
def _midnight(date: str, formats: tuple[str, ...]) -> float | None:
    """Or the very moment, if `date` has a time in a spelling of its own."""
    if elapsed := re.fullmatch(r"(\d+) days?,? ?", date):
        return DAY * float(elapsed[1])
    if not _NEEDS_AN_ORDER.match(date):
        # With two defaults, a part that the text lacks shows as a difference.
        with suppress(ValueError, OverflowError):
            first, second = (parser.parse(date, default=datetime(n, n, n)) for n in (1, 2))
            if first == second:
                return first.replace(tzinfo=first.tzinfo or UTC).timestamp()
    words = " ".join(re.findall(r"[^\s,./-]+", date))
    for form in formats:
        with suppress(ValueError):
            return datetime.strptime(words, form).replace(tzinfo=UTC).timestamp()
    return None
