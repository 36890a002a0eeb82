"""A table as steps: the numbers of each role, checked, with one entry for each row."""

from dataclasses import dataclass
from typing import NoReturn, final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.cells import Labels, Numbers, check_decimal_marks, fill, refuse
from shiftrl.data.logs.columns import Columns, Roles, key, quoted, spelled_role
from shiftrl.data.logs.tables import Table
from shiftrl.data.logs.times import DAY, Times, unit_of, with_clock
from shiftrl.data.spaces import MAX_ACTIONS, MAX_STATES

_TOTAL_NAMES = {"total", "totals", "grand_total", "sum", "average", "mean"}
_IGNORE_ADVICE = "; if the column is not a state, leave it out with the option `ignore`"
_ENDINGS = ("terminated", "truncated", "done")


@final
@dataclass(frozen=True)
class Steps:
    """Gaps are NaN, or −1 in `domain` and `episode`. A role that has no column is None.

    `order` is the step if there is one, and else the time, in units of so many `seconds`. The
    `optional` states are those that nobody asked for by name.
    """

    table: str
    rows: np.ndarray
    domain_names: list[str]
    domain: np.ndarray | None
    episode: np.ndarray | None
    order: np.ndarray | None
    order_name: str
    seconds: float | None
    states: dict[str, np.ndarray]
    inputs: list[str]
    optional: set[str]
    next_states: dict[str, np.ndarray]
    actions: dict[str, np.ndarray]
    reward: np.ndarray | None
    reward_name: str
    terminated: np.ndarray
    truncated: np.ndarray
    notes: list[str]

    def ended(self, rows: np.ndarray) -> np.ndarray:
        return (self.terminated[rows] == 1) | (self.truncated[rows] == 1)


def read_steps(table: Table, columns: Columns) -> Steps:
    table, columns = with_clock(table, columns)
    roles, header = columns.assign(table.header, table.header_place), table.header
    single, spare = dict(roles.single), roles.spare + roles.doubtful
    if "step" in single:
        unused = ("step",) if columns.time and not columns.step else ("time", "date")
        spare += [single.pop(role) for role in unused if role in single]
    grouping = [single.pop(role) for role in ("domain", "episode") if role in single]
    labels = {index: Labels() for index in grouping + roles.doubtful}
    times = {i: Times(table.name, header[i]) for r, i in single.items() if r in ("time", "date")}
    signals = [*roles.actions, *roles.states.values(), *roles.next_states.values()]
    numbers = {
        index: Numbers(table.name, header[index], index in signals)
        for index in (*single.values(), *signals)
        if index not in times
    }
    rows = fill(table, {**labels, **numbers, **times})
    parsed = [*numbers.values(), *(column.readings[0] for column in times.values())]
    check_decimal_marks([column for column in parsed if column.is_numeric])
    for index in roles.doubtful:
        _check_doubtful(table, header[index], labels[index].values()[0], "domain" in roles.single)

    notes = list(table.notes)
    if spare:
        left_out = quoted([header[index] for index in spare])
        notes.append(f"{table.name}: left out {left_out}; if it is a state, list the `states`.")
    found = {role: (times.get(i) or numbers[i]).values() for role, i in single.items()}
    names = {role: header[index] for role, index in single.items()}
    for role in [role for role, values in found.items() if np.isnan(values).all()]:
        del found[role]
        notes += [f"{table.name}: the column {names[role]!r} is empty."] * (role not in _ENDINGS)
    _join_date(found, names)

    actions = {header[index]: numbers[index].values(strict=True) for index in roles.actions}
    states, next_states = _states(table, roles, numbers, bool(columns.states), notes)
    optional = set() if columns.states else set(states) - set(roles.inputs)
    for name in [name for name in states if name in optional and name not in next_states]:
        ordered = "step" in found or "time" in found
        if _counts_rows(table, name, states[name], ordered):
            role, counter = "time" if key(name)[0] == "t" else "step", states.pop(name)
            if not ordered:
                found[role], names[role] = counter, name
            notes.append(f"{table.name}: {name!r} counts the rows, so it is no state.")
    _check_signals(table, roles, list(states), list(next_states))
    notes += [note for column in numbers.values() if column.is_numeric for note in column.notes]

    def labelled(role: str) -> tuple[list[str], np.ndarray | None]:
        if (index := roles.single.get(role)) is None:
            return [], None
        return _groups(table, rows, header[index], labels[index], role)

    order = "step" if "step" in found else "time"
    flags = {r: _flags(found[r], table.name, rows, names[r]) for r in _ENDINGS if r in found}
    terminated, truncated = _endings(flags, ~np.isnan(next(iter(states.values()))))
    return Steps(
        table.name,
        rows,
        *labelled("domain"),
        episode=labelled("episode")[1],
        order=found.get(order),
        order_name=names.get(order, ""),
        seconds=unit_of(names[order], found[order]) if order == "time" and order in found else None,
        states=states,
        inputs=roles.inputs,
        optional=optional,
        next_states=next_states,
        actions=actions,
        reward=found.get("reward"),
        reward_name=names.get("reward", ""),
        terminated=terminated,
        truncated=truncated,
        notes=notes,
    )


def _join_date(found: dict[str, np.ndarray], names: dict[str, str]) -> None:
    """A column of dates completes one of times of day, or stands for it in a daily log."""
    if (date := found.pop("date", None)) is None:
        return
    if "time" in found and np.nanmax(found["time"]) < 366 * DAY:
        found["time"] = date + found["time"] % DAY
    elif "time" not in found and len(np.unique(date)) > len(date) / 2:
        found["time"], names["time"] = date, names["date"]


def _check_signals(table: Table, roles: Roles, states: list[str], next_states: list[str]) -> None:
    missing = [f"next_{name}" for name in states if name not in (*next_states, *roles.inputs)]
    missing += [name for name in next_states if name not in states]
    if next_states and missing:
        raise InputError(
            f"{table.header_place}: the column {missing[0]!r} is missing. Where there are next_* "
            "columns, each state needs one; leave other columns out with the option `ignore`"
        )
    if not set(states) - set(roles.inputs):
        raise InputError(f"{table.header_place}: no column of numbers is left to be a state")
    if len(states) > MAX_STATES or len(roles.actions) > MAX_ACTIONS:
        raise InputError(
            f"{table.name} has {len(states)} states and {len(roles.actions)} action columns; "
            f"the limits are {MAX_STATES} and {MAX_ACTIONS}"
        )


def _groups(
    table: Table, rows: np.ndarray, column: str, labels: Labels, role: str
) -> tuple[list[str], np.ndarray]:
    names, codes = labels.values()
    if not names:
        raise InputError(f"{table.header_place}: the column {column!r} is empty")
    last = np.flatnonzero(codes >= 0)[-1]
    stands_alone = role == "episode" or np.sum(codes == codes[last]) == 1
    if stands_alone and key(names[codes[last]]) in _TOTAL_NAMES:
        refuse(table.name, rows[last], column, f"remove the {names[codes[last]]!r} row")
    return names, codes


def _in_doubt(table: Table, name: str, seems: str, option: str) -> NoReturn:
    raise InputError(
        f"{table.header_place}: the column {name!r} seems to {seems}. Settle it with the option "
        f"{option}`ignore`, or list it among the `states`"
    )


def _check_doubtful(table: Table, name: str, values: list[str], has_domain: bool) -> None:
    if len(values) > 1 and spelled_role(name) == "group" and not has_domain:
        _in_doubt(table, name, "tell machines or runs apart", "`domain`, `episode` or ")
    if len(values) > 1 and spelled_role(name) == "label" and values[0][0].isdigit():
        _in_doubt(table, name, "label the rows", "")


def _counts_rows(table: Table, name: str, values: np.ndarray, ordered: bool) -> bool:
    """Whether a column is named like a counter and rises like one. Either alone is not enough."""
    strides = np.diff(values[~np.isnan(values)])
    if len(strides) == 0 or (usual := np.quantile(strides, 0.5, method="higher")) == 0:
        return False
    # T, N and I are also quantities.
    if spelled_role(name) == "counter" and not (len(name) == 1 and name.isupper()):
        return bool(np.mean(np.abs(strides - usual) <= abs(usual) / 10) > 0.6)
    if not ordered and len(strides) >= 100 and usual % 1 == 0 and np.mean(strides == usual) > 0.95:
        _in_doubt(table, name, "count the rows", "`step`, `time` or ")
    return False


def _states(
    table: Table, roles: Roles, numbers: dict[int, Numbers], chosen: bool, notes: list[str]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    asked = {name: chosen or name in roles.inputs for name in roles.states}
    kept = {name: i for name, i in roles.states.items() if asked[name] or numbers[i].is_numeric}
    states = {
        name: numbers[index].values("" if asked[name] else _IGNORE_ADVICE, asked[name])
        for name, index in kept.items()
    }
    if left_out := [name for name in roles.states if name not in kept]:
        notes.append(f"{table.name}: left out {quoted(left_out)}, with no numbers to be a state.")

    now = {key(table.header[index]): name for name, index in kept.items()}
    later = {now.get(stem, stem): numbers[index] for stem, index in roles.next_states.items()}
    if not any(column.is_numeric for column in later.values()):
        return states, {}
    wanted = {name: each for name, each in later.items() if name in states or each.is_numeric}
    return states, {name: column.values() for name, column in wanted.items()}


def _flags(values: np.ndarray, table: str, rows: np.ndarray, name: str) -> np.ndarray:
    if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        refuse(table, rows[wrong][0], name, f"{values[wrong][0]:g} is not 0, 1, true or false")
    # Where only the endings are marked, an empty cell means no. Elsewhere it is a gap.
    return values if (values == 0).any() else np.nan_to_num(values)


def _endings(flags: dict[str, np.ndarray], filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Terminations and truncations. `done` marks either, and stands for the one that is missing."""
    terminated, truncated, done = (flags.get(role, np.zeros(len(filled))) for role in _ENDINGS)
    if "terminated" in flags:
        return terminated, np.maximum(truncated, done * (1 - terminated))
    if "truncated" not in flags:
        # Episodes that share the greatest length ran into a time limit.
        ends = np.flatnonzero(done == 1)
        lengths = np.diff(np.cumsum(filled)[ends], prepend=0)
        longest = ends[lengths == lengths.max(initial=0)]
        truncated[longest] = len(longest) > 1
    return done * (1 - truncated), truncated
