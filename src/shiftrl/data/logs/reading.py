"""From files, DataFrames and datasets to named domains."""

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, final

from shiftrl._errors import InputError
from shiftrl._progress import track
from shiftrl.data.logs import datasets, files, tables
from shiftrl.data.logs.alignment import reordered
from shiftrl.data.logs.columns import Columns, key, natural_order, quoted
from shiftrl.data.logs.formula import with_reward
from shiftrl.data.logs.linking import Linked, link
from shiftrl.data.logs.steps import read_steps
from shiftrl.data.logs.tags import widened
from shiftrl.data.trajectories import Trajectories

Source = Any
"""A path, a DataFrame, a Minari dataset or its id, or a list of those."""


@final
class Logs(dict[str, Trajectories]):
    """Each domain's transitions. `notes` says what was left out; `dropped` counts the rows."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self.dropped = 0

    def warn(self) -> None:
        """Give the notes as warnings, where a caller has no other way to see them."""
        for note in self.notes:
            warnings.warn(note, stacklevel=3)


def read_logs(
    source: Source | Mapping[str, Source], *, encoding: str = "utf-8", **columns: Any
) -> Logs:
    """Read text tables, workbooks, Parquet, JSON Lines, DataFrames or Minari datasets.

    Domains take their names from the `domain` column, or else from their files. A folder on its
    own holds a domain for each file or folder in it; beside others, it is one domain. A mapping
    gives the names itself, and may also hold `Trajectories`.

    The keywords `domain`, `episode`, `step`, `time`, `action`, `reward`, `terminated` and
    `truncated` name columns that are called something else. Every other numeric column is a
    state, unless `states` lists them or `ignore` leaves some out. `inputs` names those that act on
    the machine, and `header` the columns of a file that has none. `reward` may also be a formula
    over the columns, such as "-abs(level - setpoint)".
    """
    reader = _Reader(Columns(**columns), encoding)
    logs = reader.logs
    if not isinstance(source, Mapping):
        logs.update(reader.read(source))
        return logs
    for name, one in source.items():
        given = isinstance(one, Trajectories)
        logs[str(name)] = (
            one if given else _only(reader.read(one, str(name)), f"the log of {name!r}")
        )
    return logs


def read_log(source: Source, *, encoding: str = "utf-8", **columns: Any) -> Trajectories:
    """Read one domain, as `read_logs` does. What was left out comes as warnings."""
    reader = _Reader(Columns(**columns), encoding)
    data = _only(reader.read(source, "log"), "the log")
    reader.logs.warn()
    return data


def is_log(value: object) -> bool:
    """Whether `read_log` takes this kind of value."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_log, value))
    return isinstance(value, str | os.PathLike) or _is_frame(value) or datasets.is_dataset(value)


class _Reader:
    """Gives every table the columns of the first, in the same order."""

    def __init__(self, columns: Columns, encoding: str) -> None:
        try:
            "".encode(encoding)
        except LookupError as error:
            raise InputError(f"unknown encoding {encoding!r}") from error
        self.columns, self.encoding = columns, encoding
        self.logs = Logs()
        self._first: tuple[str, Trajectories] | None = None

    def read(self, source: Source, name: str | None = None) -> dict[str, Trajectories]:
        """`name` is the domain of every table that names none."""
        items = list(_items(source))
        if len(items) == 1 and _is_folder(items[0]):
            items = self._contents(items[0])
        named = [
            (part, name or default, str(part) if isinstance(part, Path) else default)
            for item, default in zip(items, _default_names(items), strict=True)
            for part in self._parts(item)
        ]
        parts: dict[str, list[Trajectories]] = {}
        for part, default, place in track(named, "reading the logs"):
            linked = self._read_one(part, place)
            self.logs.notes += linked.notes
            self.logs.dropped += linked.dropped
            for own, data in linked.domains.items():
                parts.setdefault(own or default, []).append(self._like_the_first(data, place))
        return {
            name: some[0] if len(some) == 1 else Trajectories.concatenate(some)
            for name, some in parts.items()
        }

    def _contents(self, folder: Path) -> list[Path]:
        """A folder's tables. Where it has usual ones, others may be notes, and are passed over."""
        found = sorted(folder.glob("[!.~]*"), key=lambda path: natural_order(path.name))
        logs = [path for path in found if path.is_file() and files.suffix(path) in files.KINDS]
        usual = [path for path in logs if files.suffix(path) not in (".txt", ".json")]
        folders = [path for path in found if path.is_dir()]
        if not (contents := usual or folders or logs):
            raise InputError(
                f"the folder {folder} holds no log: no file ends in {', '.join(files.KINDS)}"
            )
        if others := [path.name for path in logs + folders if path not in contents]:
            self.logs.notes.append(
                f"{folder}: passed over {len(others)} of its entries ({quoted(others)}); "
                "to read one, give its own path."
            )
        return contents

    def _parts(self, item: Any) -> list[Any]:
        if not _is_folder(item):
            return [item]
        return [part for each in self._contents(item) for part in self._parts(each)]

    def _read_one(self, item: Any, place: str) -> Linked:
        def linked(table: tables.Table) -> Linked:
            table, reward = widened(table, self.columns), self.columns.reward
            if not reward or key(reward) in map(key, table.header):
                return link(read_steps(table, self.columns))
            found = link(read_steps(table, replace(self.columns, reward=None)))
            paid = {name: with_reward(log, reward, place) for name, log in found.domains.items()}
            return found._replace(domains=paid)

        if _is_frame(item):
            return linked(tables.of_frame(item, place))
        if isinstance(item, Path) and not datasets.names_dataset(item):
            with files.opened(item, self.columns, self.encoding) as table:
                return linked(table)
        if self.columns != Columns():
            raise InputError(f"{place} is a Minari dataset, which has no columns to name")
        dataset = datasets.open_dataset(item) if isinstance(item, Path) else item
        data, notes = datasets.read_dataset(dataset)
        return Linked({None: data}, 0, notes)

    def _like_the_first(self, data: Trajectories, place: str) -> Trajectories:
        if data.has_images:
            return data
        first_place, first = self._first = self._first or (place, data)
        has, wanted = _column_names(data), _column_names(first)
        for lacking, complete, present, expected in (
            (place, first_place, has, wanted),
            (first_place, place, wanted, has),
        ):
            if missing := [name for stem, name in expected.items() if stem not in present]:
                raise InputError(
                    f"{lacking}: the column {missing[0]!r} is missing or holds no numbers, but "
                    f"{complete} has it; to do without it, use the option `ignore`"
                )
        data = reordered(data, first.names)
        if data.action_names is None or first.action_names is None:
            return data
        keys = [key(name) for name in data.action_names]
        order = [keys.index(key(name)) for name in first.action_names]
        actions = data.actions if len(order) == 1 else data.actions[:, order]
        return replace(data, actions=actions, action_names=first.action_names)


def _column_names(data: Trajectories) -> dict[str, str]:
    names = [*data.names, *(["action"] if data.action_names is None else data.action_names)]
    return {key(name): name for name in names + ["reward"] * (data.rewards is not None)}


def _items(source: Source) -> Iterator[Any]:
    if isinstance(source, list | tuple):
        for one in source:
            yield from _items(one)
    elif not is_log(source):
        raise InputError(
            f"a log is a path, a DataFrame or a Minari dataset; got {type(source).__name__}. "
            "shiftrl.collect gathers one from an environment"
        )
    elif not isinstance(source, str | os.PathLike):
        yield source
    elif datasets.names_dataset(path := Path(source).expanduser()) or path.exists():
        yield path
    else:
        raise InputError(f"there is no file {path}")


def _is_folder(item: Any) -> bool:
    return isinstance(item, Path) and item.is_dir() and not datasets.names_dataset(item)


def _default_names(items: list[Any]) -> list[str]:
    """A different name for each item, for the domain of one that has no `domain` column."""
    paths = Counter(item.resolve() for item in items if isinstance(item, Path))
    if repeated := [path for path, count in paths.items() if count > 1]:
        raise InputError(f"{repeated[0]} is given twice")

    def candidates(number: int, item: Any) -> tuple[str, str]:
        if isinstance(item, Path):
            short = Path(item.name.removesuffix(".gz")).stem if item.is_file() else item.name
            return short, item.as_posix()
        name = "DataFrame" if _is_frame(item) else item.id
        return name, f"{name} {number}"

    pairs = [candidates(number, item) for number, item in enumerate(items, 1)]
    uses = Counter(short for short, _ in pairs)
    return [short if uses[short] == 1 else full for short, full in pairs]


def _only(domains: dict[str, Trajectories], subject: str) -> Trajectories:
    if len(domains) != 1:
        raise InputError(
            f"{subject} must hold one domain, but it has {len(domains)}: {quoted(list(domains))}"
        )
    return next(iter(domains.values()))


def _is_frame(value: object) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "columns")
