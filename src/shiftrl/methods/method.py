"""The protocol that every transfer method follows."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from shiftrl import _storage
from shiftrl._compilation import entry_point
from shiftrl._errors import DivergedError, InputError
from shiftrl._progress import shown_on_terminal
from shiftrl.control import checkpoints
from shiftrl.control.policy import Policy
from shiftrl.control.training import LearningCurve
from shiftrl.data.domain import (
    Domain,
    DomainLike,
    SimulatedDomain,
    as_domain,
    as_sources,
    leading,
    simulated,
)
from shiftrl.data.spaces import Interface
from shiftrl.perception.base import PerceptionLearner


@dataclass(kw_only=True, eq=False)
class Method(ABC):
    """Learn from source domains with `fit`, then get a policy for a new one with `adapt`.

    Attributes:
        seed: The same one gives the same agent on the same machine.
        steps: Training steps over all sources together; None leaves it to the method. Random play,
            tests and trials come on top.
        samples: The most transitions to draw from all the simulators together, for any purpose.
            At least 500 for each.
        perception: How to learn states from observations, such as a `MiSSVAE`.
    """

    trains_on_target: ClassVar[bool] = False
    """Whether this is a yardstick that ignores the sources and the target's budget."""

    learns_from_logs: ClassVar[bool] = False
    """Whether it can do without a simulator."""

    seed: int = 0
    steps: int | None = None
    samples: int | None = None
    perception: PerceptionLearner | None = None
    interface: Interface = field(init=False, repr=False)
    curve: LearningCurve | None = field(default=None, init=False, repr=False)

    @property
    def fitted(self) -> bool:
        return hasattr(self, "interface")

    @entry_point
    def fit(
        self,
        sources: Mapping[str, DomainLike],
        *,
        state_names: Sequence[str] | None = None,
        resume: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn from named domains: functions that make an environment, or logs.

        `state_names` replace the environments' own. An error or an interrupt names a folder with
        the work so far. Given that as `resume`, the same call goes on from its last checkpoint.
        """
        return self._fit_to(as_sources(sources), state_names, resume)

    def _fit_to(
        self,
        domains: dict[str, Domain],
        state_names: Sequence[str] | None,
        resume: str | os.PathLike[str] | None,
        **options: Any,
    ) -> Self:
        if self.seed < 0:
            raise InputError(f"seed must not be negative, got {self.seed}")
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be at least 1, got {self.steps}")
        if not (self.learns_from_logs or simulated(domains)):
            raise InputError(
                f"{type(self).__name__} needs at least one environment to train in; "
                "AdaRL can learn from logs alone"
            )
        first = leading(domains)
        if state_names is not None:
            first.interface = first.interface.named(state_names)
        with self._resumable(f"fit to {list(domains)} with {first.interface}", resume):
            self._fit(domains, **options)
        self.interface = first.interface
        if self.samples is not None and simulated(domains):
            self.curve = None  # No checkpoint was tested.
        return self

    @entry_point
    def adapt(self, target: DomainLike) -> Policy:
        """A policy for a new domain, given its log or a function that makes its environment."""
        domain = self._as_target(target)
        return self._adapt(domain).seeing(domain.observation_shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted method to the folder `path`, for `shiftrl.load`."""
        self._require_fitted()
        _storage.save(self, path)

    @abstractmethod
    def _fit(self, sources: dict[str, Domain]) -> None: ...

    @abstractmethod
    def _adapt(self, target: Domain) -> Policy: ...

    def _require_fitted(self) -> None:
        if not self.fitted:
            raise InputError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _as_target(self, target: DomainLike) -> Domain:
        self._require_fitted()
        domain = as_domain(target)
        if isinstance(domain, SimulatedDomain):
            domain.name = domain.name or "target"
            domain.adopt(self.interface, "the agent")
        return domain

    @contextmanager
    def _resumable(self, work: str, folder: str | os.PathLike[str] | None) -> Iterator[None]:
        """Show the progress of the enclosed `work`, and keep what is done of it if it stops."""
        if checkpoints.current() is not None:  # The caller keeps a journal.
            yield
            return
        task = re.sub(r" at 0x\w+", "", f"{self!r}: {work}")
        journal = checkpoints.Journal(Path(folder).expanduser() if folder else None)
        with shown_on_terminal(), journal.in_use():
            entry, kept = journal.take()
            if folder and kept != task:
                raise InputError(f"{folder} holds {kept or 'no unfinished work'}, not {task}")
            journal.keep(entry, task)
            try:
                yield
            except (Exception, KeyboardInterrupt) as error:
                if len(journal.entries) > 1 and not isinstance(error, DivergedError):
                    _save_unfinished(journal, error)
                raise


def _save_unfinished(journal: checkpoints.Journal, error: BaseException) -> None:
    with suppress(OSError):  # A full disk must not hide the error itself.
        journal.folder = journal.folder or Path(tempfile.mkdtemp(prefix="shiftrl-unfinished-"))
        journal.flush()
        resume = f"resume={str(journal.folder)!r}"
        error.add_note(f"The work so far is kept. To go on, repeat the call with `{resume}`.")
