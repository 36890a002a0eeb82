"""A historian's export, with one tag's reading a row, as a table with one column a tag."""

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.cells import Labels, Numbers, check_decimal_marks, fill, refuse
from shiftrl.data.logs.columns import Columns, key, quoted
from shiftrl.data.logs.tables import Cells, Table, check_size
from shiftrl.data.logs.times import Times

_TAGS = {"tag", "tag_name", "tagname", "name", "signal", "sensor", "variable", "channel", "metric"}
_VALUES = {"value", "val", "reading"}


def widened(table: Table, columns: Columns) -> Table:
    """`table` itself, unless it has a column of tags and one of values."""
    keys = list(map(key, table.header))
    tag, value = (
        next((index for index, name in enumerate(keys) if name in names), None)
        for names in (_TAGS - {key(columns.domain or "")}, _VALUES)
    )
    if tag is None or value is None:
        return table
    placing = {role: getattr(columns, role) for role in ("domain", "episode", "step", "time")}
    roles = Columns(**placing, ignore=columns.ignore).assign(table.header, table.header_place)
    if (order := roles.single.get("time", roles.single.get("step"))) is None:
        raise InputError(
            f"{table.header_place}: a log with one tag a row needs a column of times; "
            "name it with the option `time`"
        )
    groups = [roles.single[role] for role in ("domain", "episode") if role in roles.single]
    groups += roles.doubtful
    labels = {index: Labels() for index in (tag, *groups)}
    clock, readings = Times(table.name, table.header[order]), Numbers(table.name, "value", True)
    rows = fill(table, {**labels, order: clock, value: readings})
    check_decimal_marks([readings])
    (names, tags), times, values = labels[tag].values(), clock.values(), readings.values()
    # A unit varies with the tag, and so does not group the rows.
    groups = [index for index in groups if keys[index] not in ("unit", "units")]
    grouping = [labels[index].values() for index in groups]

    kept = np.flatnonzero((tags >= 0) & ~np.isnan(times))
    if not len(kept):
        raise InputError(f"{table.name} has no row with a tag and a time")
    places = np.column_stack([*(codes[kept] for _, codes in grouping), times[kept]])
    places[:, -1] = _on_one_clock(times[kept], tags[kept])
    distinct, first, place = np.unique(places, axis=0, return_index=True, return_inverse=True)
    check_size(table.name, len(distinct) * len(names))
    wide = np.full((len(names), len(distinct)), np.nan)
    wide[tags[kept], place] = values[kept]
    clash = np.flatnonzero(~np.isclose(wide[tags[kept], place], values[kept], equal_nan=True))
    if len(clash):
        fault = f"{names[tags[kept[clash[0]]]]!r} has another value at the same time"
        refuse(table.name, rows[kept[clash[0]]], table.header[value], fault)

    notes = [*table.notes, *readings.notes, f"{table.name}: read {len(names)} tags, one a row."]
    if lost := np.count_nonzero(~np.isnan(values)) - np.count_nonzero(~np.isnan(values[kept])):
        notes.append(f"{table.name}: dropped {lost} readings with no tag or no time.")
    used = {*groups, tag, value, order}
    if others := [name for index, name in enumerate(table.header) if name and index not in used]:
        notes.append(f"{table.name}: left out {quoted(others)}.")
    cells: list[Cells] = [np.array([*each, ""])[codes[kept[first]]] for each, codes in grouping]
    header = [*(table.header[index] for index in (*groups, order)), *names]
    chunk = rows[kept[first]], [*cells, distinct[:, -1], *wide]
    return Table(table.name, table.header_place, header, [chunk], notes)


def _on_one_clock(times: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Each time as the nearest of the busiest tag's, if that is within half of its interval."""
    own = np.unique(times[tags == np.bincount(tags).argmax()])
    if len(own) < 2:
        return times
    nearest = own[np.searchsorted((own[1:] + own[:-1]) / 2, times)]
    return np.where(np.abs(nearest - times) <= np.median(np.diff(own)) / 2, nearest, times)
