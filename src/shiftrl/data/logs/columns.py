"""Which column of a log plays which role."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import final

from shiftrl._errors import InputError

ROLES = ("domain", "episode", "step", "time", "reward", "terminated", "truncated")


def key(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing and Unicode form."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts run2 before run10."""
    parts = re.split(r"(\d{1,100})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def quoted(names: Sequence[str], most: int = 12) -> str:
    return ", ".join([repr(name[:60]) for name in names[:most]] + ["..."] * (len(names) > most))


@final
@dataclass(frozen=True)
class Roles:
    """Positions in a header. `states` and `next_states` may still turn out to hold text."""

    single: dict[str, int]
    actions: list[int]
    states: dict[str, int]
    next_states: dict[str, int]


@final
@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns to use where a log does not call them by their roles' names.

    `states` lists the columns that are states, or maps a name for each state to its column.
    """

    domain: str | None = None
    episode: str | None = None
    step: str | None = None
    time: str | None = None
    action: str | Sequence[str] = ()
    reward: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    states: str | Sequence[str] | Mapping[str, str] = ()
    ignore: str | Sequence[str] = ()

    def recognised(self, cells: Sequence[str]) -> int:
        """How many of `cells` name a role. The header is the row in which most do."""
        named = [getattr(self, role) or role for role in ROLES] + _listed(self.action)
        known = {key(name) for name in named}
        return sum(cell in known or _is_action(cell) for cell in set(map(key, cells)))

    def assign(self, header: Sequence[str], place: str) -> Roles:
        """The role of each column in `header`. `place` says where the header is, for errors."""
        free = _positions(header, {key(name) for name in _listed(self.ignore)}, place)
        present = quoted([name for name in header if name])

        def take(name: str, purpose: str) -> int:
            if key(name) not in free:
                raise InputError(
                    f"{place}: there is no column {name!r} for {purpose}; the columns are {present}"
                )
            return free.pop(key(name))

        given = {role: name for role in ROLES if (name := getattr(self, role))}
        single = {role: take(name, f"the {role}") for role, name in given.items()}
        actions = [take(name, "the action") for name in _listed(self.action)]
        if isinstance(self.states, Mapping):
            states = {name: take(column, "a state") for name, column in self.states.items()}
        else:
            chosen = [take(name, "a state") for name in _listed(self.states)]
            states = {header[index]: index for index in chosen}

        for role in ROLES:
            # A column with a role's name is no state, even where another column has the role.
            if role in free:
                single.setdefault(role, free.pop(role))
        usual = [name for name in free if _is_action(name)]
        if all(name.removeprefix("action_").isdecimal() for name in usual):
            usual.sort(key=natural_order)
        actions = actions or [free.pop(name) for name in usual]
        free.pop("action", None)
        if not actions:
            raise InputError(
                f"{place}: the column 'action' (or 'action_*') is missing; the columns are "
                f"{present}. If it has another name, give that with the option `action`"
            )

        next_states = {
            name.removeprefix("next_"): free.pop(name)
            for name in list(free)
            if name.startswith("next_")
        }
        if states:
            wanted = {key(header[index]) for index in states.values()}
        else:
            states = {header[index]: index for index in free.values()}
            others = [header[index] for index in (*single.values(), *actions)]
            wanted = set(next_states) - {key(name) for name in (*others, *_listed(self.ignore))}
        return Roles(single, actions, states, {k: v for k, v in next_states.items() if k in wanted})


def _positions(header: Sequence[str], ignored: set[str], place: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, name in enumerate(header):
        # These are what pandas calls a row index that it has written out.
        is_row_index = re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", name)
        if not name or is_row_index or key(name) in ignored:
            continue
        if positions.setdefault(key(name), index) != index:
            raise InputError(
                f"{place}: columns {positions[key(name)] + 1} and {index + 1} "
                f"are both called {name!r}"
            )
    return positions


def _is_action(name: str) -> bool:
    return name == "action" or name.startswith("action_")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
