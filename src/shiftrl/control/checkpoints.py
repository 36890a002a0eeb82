"""A journal of long work, so that a run which fails or is killed goes on where it stopped.

Each piece of work takes the next entry. A rerun must therefore do the same work in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, final

import jax
import numpy as np
from jaxtyping import PyTree

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl.data.domain import Domain

Result = TypeVar("Result")


@final
class Journal:
    """Entries are kept in memory, and reach the `folder` when they are flushed."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.entries: dict[int, Any] = {}
        self._unwritten: set[int] = set()
        self._taken = 0

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token, self._taken = _current.set(self), 0
        try:
            yield
        finally:
            _current.reset(token)

    def take(self) -> tuple[int, Any]:
        """The next entry's number, and what an earlier attempt left there or else None."""
        index, self._taken = self._taken, self._taken + 1
        path = self.folder and self.folder / str(index)
        if index not in self.entries and path and (path / _storage.MANIFEST).exists():
            try:
                self.entries[index] = _storage.load(path)
            except InputError as error:
                raise InputError(f"{error}; delete it to train afresh") from error
        return index, self.entries.get(index)

    def keep(self, index: int, value: Any) -> None:
        self.entries[index] = value
        self._unwritten.add(index)

    def flush(self) -> None:
        while self.folder and self._unwritten:
            index = min(self._unwritten)
            # A user's own classes have no stored form, so that piece of work will be done again.
            with suppress(InputError):
                _storage.save(self.entries[index], self.folder / str(index))
            self._unwritten.remove(index)


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current() -> Journal | None:
    return _current.get()


def remembered(work: Callable[[], Result], domains: Sequence[Domain] = ()) -> Result:
    """The result of `work`, from the journal if it is there. `domains` are charged either way."""
    journal = current() or Journal()
    index, kept = journal.take()
    if kept is None:
        before = np.array([domain.samples for domain in domains], int)
        result = work()
        journal.keep(index, (result, [domain.samples for domain in domains] - before))
        return result
    for domain, samples in zip(domains, kept[1].tolist(), strict=True):
        domain.charge(samples)
    return kept[0]


def snapshot(state: PyTree) -> list[np.ndarray]:
    return [np.array(leaf) for leaf in jax.tree.leaves(state)]


def restore(leaves: Any, like: PyTree) -> PyTree:
    """The tree of a `snapshot`, which has the structure and the shapes of `like`."""
    fresh, structure = jax.tree.flatten(like)
    if not isinstance(leaves, list) or list(map(np.shape, leaves)) != list(map(np.shape, fresh)):
        raise InputError("the checkpoint is from another training; delete it to train afresh")
    return jax.tree.unflatten(structure, snapshot(leaves))
