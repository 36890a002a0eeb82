"""Which column of a log plays which role, as far as its name tells."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import final

from shiftrl._errors import InputError

ROLES = ("domain", "episode", "step", "time", "reward", "terminated", "truncated")

SECONDS = {"ms": 1e-3, "min": 60.0, "minutes": 60.0, "h": 3600.0, "hours": 3600.0}
_NUMBERED = "(id|idx|index|no|nr|num|number|count|name)?"
_UNIT = f"(s|secs?|seconds|utc|local|{'|'.join(SECONDS)})?"
_SPELLINGS = {
    "domain": f"domain{_NUMBERED}",
    "episode": f"(episodes?|ep|run|trial|batch|traj|trajectory|rollout){_NUMBERED}",
    "step": f"(time|env|global|episode)?steps?{_NUMBERED}",
    "time": f"((elapsed|sim|wall|utc|local|unix|epoch|date)?time(stamp)?|elapsed){_UNIT}",
    "date": "date",
    "reward": "rewards?|rew",
    "terminated": "(is)?(terminated|terminals?|terminations?)",
    "truncated": "(is)?(truncated|truncations?|timeouts?)",
    "done": "(is)?dones?",
    "action": "actions?|act",
    # These play no role, but are no states either.
    "spare": "action(log)?(p|probs?|probability|probabilities|mask)|logp(robs?)?",
    "group": f"(machine|unit|plant|device|asset|site|rig|serial|seed|env){_NUMBERED}",
    "label": "(is)?(label|anomaly|changepoint|fault|faulty|faultnumber)",
    # These may be either, so their values decide.
    "counter": f"[tkni]|ts|id|idx|no|(index|row|sample|frame|tick|seq|cycle|iteration){_NUMBERED}",
}


def key(name: str) -> str:
    """A name without the differences that people do not mean: case, spacing and Unicode form."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold().strip())


def spelled_role(name: str) -> str | None:
    """What a column of this name usually holds, whatever unit follows it in brackets."""
    bare = re.sub(r"[(\[].*|[\W_]", "", key(name))
    return next((role for role, form in _SPELLINGS.items() if re.fullmatch(form, bare)), None)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts run2 before run10."""
    parts = re.split(r"(\d{1,100})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def quoted(names: Sequence[str], most: int = 12) -> str:
    return ", ".join([repr(name[:60]) for name in names[:most]] + ["..."] * (len(names) > most))


@final
@dataclass(frozen=True)
class Roles:
    """Positions in a header. `states` and `next_states` may still turn out to hold text.

    The `inputs` are among the states. `doubtful` columns may group or label the rows.
    """

    single: dict[str, int]
    actions: list[int]
    states: dict[str, int]
    inputs: list[str]
    next_states: dict[str, int]
    doubtful: list[int]
    spare: list[int]


@final
@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns to use where a log does not call them by their roles' names.

    `states` lists the columns that are states, or maps a name for each state to its column.
    `inputs` act on the machine and are never effects. `header` names the columns of a file that
    does not.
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
    inputs: str | Sequence[str] = ()
    ignore: str | Sequence[str] = ()
    header: Sequence[str] = ()

    def recognised(self, cells: Sequence[str]) -> int:
        """How many of `cells` name a role."""
        named = [getattr(self, role) or role for role in ROLES] + _listed(self.action)
        known = {key(name) for name in named}
        return sum(
            cell in known or spelled_role(cell) in ROLES or _is_action(cell)
            for cell in set(map(key, cells))
        )

    def mention(self, name: str) -> bool:
        """Whether the column `name` is ignored, or plays a role that groups the rows."""
        named = [*_listed(self.ignore), self.domain or "", self.episode or ""]
        return key(name) in map(key, named) or spelled_role(name) in ("domain", "episode")

    def assign(self, header: Sequence[str], place: str) -> Roles:
        """The role of each column in `header`. `place` says where the header is, for errors."""
        free = _positions(header, {key(name) for name in _listed(self.ignore)}, place)

        def take(name: str, purpose: str) -> int:
            if key(name) not in free:
                raise InputError(
                    f"{place}: there is no column {name!r} for {purpose}; "
                    f"the columns are {quoted([name for name in header if name])}"
                )
            return free.pop(key(name))

        def spelled(*roles: str) -> list[int]:
            # The role's own name goes ahead of its other spellings.
            names = sorted(free, key=lambda name: name not in roles)
            return [free.pop(name) for name in names if spelled_role(name) in roles]

        given = {role: name for role in ROLES if (name := getattr(self, role))}
        single = {role: take(name, f"the {role}") for role, name in given.items()}
        actions = [take(name, "the action") for name in _listed(self.action)]
        inputs = [take(name, "an input") for name in _listed(self.inputs)]
        if isinstance(self.states, Mapping):
            states = {name: take(column, "a state") for name, column in self.states.items()}
        else:
            chosen = [take(name, "a state") for name in _listed(self.states)]
            states = {header[index]: index for index in chosen}

        spare = spelled("spare")
        for role in (*ROLES, "date", "done"):
            # A column with a role's name is no state, even where another column has the role.
            spare += [index for index in spelled(role) if single.setdefault(role, index) != index]
        usual = [name for name in free if _is_action(name)]
        if all(name.removeprefix("action_").isdecimal() for name in usual):
            usual.sort(key=natural_order)
        actions = actions or [free.pop(name) for name in usual]
        spare, doubtful = spare + spelled("action"), spelled("group", "label")

        later = {
            stem: free.pop(name)
            for name in list(free)
            if (stem := name.removeprefix("next_").removesuffix("_next")) != name
        }
        if states:
            later = {
                stem: index
                for stem, index in later.items()
                if stem in {key(header[each]) for each in (*states.values(), *inputs)}
            }
            spare, doubtful = [], []
        else:
            others = [header[index] for index in (*single.values(), *actions, *spare, *doubtful)]
            for name in (*others, *_listed(self.ignore)):
                later.pop(key(name), None)
            states = {header[index]: index for index in sorted([*free.values(), *inputs])}
        named = {header[index]: index for index in inputs}
        return Roles(single, actions, states | named, list(named), later, doubtful, spare)


def _positions(header: Sequence[str], ignored: set[str], place: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for index, name in enumerate(header):
        # These are what pandas calls a row index that it has written out.
        is_row_index = re.fullmatch(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__", name)
        if not name or is_row_index or key(name) in ignored:
            continue
        if positions.setdefault(key(name), index) != index:
            raise InputError(
                f"{place}: columns {positions[key(name)] + 1} and {index + 1} "
                f"are both called {name!r}"
            )
    return positions


def _is_action(name: str) -> bool:
    return name.startswith("action_") or spelled_role(name) == "action"


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
