"""A table as steps: the numbers of each role, checked, with one entry for each row."""

from dataclasses import dataclass
from typing import final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.cells import Labels, Numbers, check_decimal_marks, refuse
from shiftrl.data.logs.columns import Columns, Roles, key, quoted
from shiftrl.data.logs.tables import Table
from shiftrl.data.logs.times import Times
from shiftrl.data.spaces import MAX_ACTIONS, MAX_STATES

_ENDING_NAMES = {"done", "dones", "terminal", "terminals", "terminations", "is_terminal"}
_TOTAL_NAMES = {"total", "totals", "grand_total", "sum", "average", "mean"}
_IGNORE_ADVICE = "; if the column is not a state, leave it out with the option `ignore`"


@final
@dataclass(frozen=True)
class Steps:
    """Gaps are NaN, or −1 in `domain` and `episode`. A role that has no column is None.

    `order` is the step if there is one, and else the time.
    """

    table: str
    rows: np.ndarray
    domain_names: list[str]
    domain: np.ndarray | None
    episode: np.ndarray | None
    order: np.ndarray | None
    order_name: str
    is_timed: bool
    states: dict[str, np.ndarray]
    next_states: list[np.ndarray]
    actions: dict[str, np.ndarray]
    reward: np.ndarray | None
    terminated: np.ndarray | None
    truncated: np.ndarray | None
    notes: list[str]


def read_steps(table: Table, columns: Columns) -> Steps:
    roles = columns.assign(table.header, table.header_place)
    single = dict(roles.single)
    if "step" in single and "time" in single:
        del single["step" if columns.time and not columns.step else "time"]
    labels = {single.pop(role): Labels() for role in ("domain", "episode") if role in single}
    times = {i: Times(table.name, table.header[i]) for role, i in single.items() if role == "time"}
    numeric = [*single.values(), *roles.actions]
    numeric += [*roles.states.values(), *roles.next_states.values()]
    numbers = {i: Numbers(table.name, table.header[i]) for i in numeric if i not in times}
    readers: dict[int, Labels | Numbers | Times] = {**labels, **numbers, **times}

    numbering = []
    for rows, cells in table.chunks:
        numbering.append(rows)
        for index, reader in readers.items():
            reader.add(rows, cells[index])
    if not sum(map(len, numbering)):
        raise InputError(f"{table.name} is empty: it has a header and no rows")
    rows = np.concatenate(numbering)

    def labelled(role: str) -> tuple[list[str], np.ndarray | None]:
        if role not in roles.single:
            return [], None
        column = table.header[roles.single[role]]
        names, codes = labels[roles.single[role]].values()
        if not names:
            raise InputError(f"{table.header_place}: the column {column!r} is empty")
        last = np.flatnonzero(codes >= 0)[-1]
        stands_alone = role == "episode" or np.sum(codes == codes[last]) == 1
        if stands_alone and key(names[codes[last]]) in _TOTAL_NAMES:
            refuse(table.name, rows[last], column, f"remove the {names[codes[last]]!r} row")
        return names, codes

    found = {role: (times.get(i) or numbers[i]).values() for role, i in single.items()}
    actions = {table.header[index]: numbers[index].values() for index in roles.actions}
    parsed = [*numbers.values(), *(column.readings[0] for column in times.values())]
    check_decimal_marks([column for column in parsed if column.is_numeric])
    states, next_states, notes = _states(table, roles, numbers, chosen=bool(columns.states))
    if len(states) > MAX_STATES or len(actions) > MAX_ACTIONS:
        raise InputError(
            f"{table.name} has {len(states)} states and {len(actions)} action columns; "
            f"the limits are {MAX_STATES} and {MAX_ACTIONS}"
        )
    for role in [role for role, values in found.items() if np.isnan(values).all()]:
        del found[role]
        if role not in ("terminated", "truncated"):
            notes.append(f"{table.name}: the column {table.header[single[role]]!r} is empty.")
    for role in {"terminated", "truncated"} & set(found):
        found[role] = _flags(found[role], table.name, rows, table.header[single[role]])

    order = "step" if "step" in found else "time"
    return Steps(
        table.name,
        rows,
        *labelled("domain"),
        episode=labelled("episode")[1],
        order=found.get(order),
        order_name=table.header[single[order]] if order in found else "",
        is_timed=order == "time",
        states=states,
        next_states=next_states,
        actions=actions,
        reward=found.get("reward"),
        terminated=found.get("terminated"),
        truncated=found.get("truncated"),
        notes=notes,
    )


def _states(
    table: Table, roles: Roles, numbers: dict[int, Numbers], chosen: bool
) -> tuple[dict[str, np.ndarray], list[np.ndarray], list[str]]:
    kept = {name: i for name, i in roles.states.items() if chosen or numbers[i].is_numeric}
    if not kept:
        raise InputError(f"{table.header_place}: no column of numbers is left to be a state")
    states = {name: numbers[i].values("" if chosen else _IGNORE_ADVICE) for name, i in kept.items()}

    notes = []
    if left_out := [name for name in roles.states if name not in kept]:
        notes.append(f"{table.name}: left out {quoted(left_out)}, with no numbers to be a state.")
    if not chosen and (endings := [name for name in kept if key(name) in _ENDING_NAMES]):
        notes.append(
            f"{table.name}: {endings[0]!r} was read as a state. If it marks the ends of "
            "episodes, name it with the option `terminated` or `truncated`."
        )

    later = {name: i for name, i in roles.next_states.items() if numbers[i].is_numeric}
    if not later:
        return states, [], notes
    now = {key(table.header[index]): table.header[index] for index in kept.values()}
    missing = [f"next_{name}" for stem, name in now.items() if stem not in roles.next_states]
    missing += [table.header[i][len("next_") :] for stem, i in later.items() if stem not in now]
    if missing:
        raise InputError(
            f"{table.header_place}: the column {missing[0]!r} is missing. Where there are next_* "
            "columns, each state needs one; leave other columns out with the option `ignore`"
        )
    return states, [numbers[roles.next_states[stem]].values() for stem in now], notes


def _flags(values: np.ndarray, table: str, rows: np.ndarray, name: str) -> np.ndarray:
    if (wrong := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        refuse(table, rows[wrong][0], name, f"{values[wrong][0]:g} is not 0, 1, true or false")
    # Where only the endings are marked, an empty cell means no. Elsewhere it is a gap.
    return values if (values == 0).any() else np.nan_to_num(values)
