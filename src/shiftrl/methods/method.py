"""The protocol that every transfer method follows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl._progress import shown_on_terminal
from shiftrl.control.policy import Policy
from shiftrl.control.training import LearningCurve
from shiftrl.data.domain import (
    Domain,
    DomainLike,
    SimulatedDomain,
    as_domain,
    as_sources,
    simulated,
)
from shiftrl.data.spaces import Interface
from shiftrl.model.perception import PerceptionLearner


@dataclass(kw_only=True, eq=False)
class Method(ABC):
    """Learn from source domains with `fit`, then get a policy for a new one with `adapt`.

    `steps` is the number of training steps over all sources together; None leaves it to the
    learner. `perception` says how to learn states from images; None picks the default.
    """

    trains_on_target: ClassVar[bool] = False
    """Whether this is a yardstick that ignores the sources and the target's budget."""

    seed: int = 0
    steps: int | None = None
    perception: PerceptionLearner | None = None
    interface: Interface = field(init=False, repr=False)
    curve: LearningCurve | None = field(default=None, init=False, repr=False)

    def fit(self, sources: Mapping[str, DomainLike]) -> Self:
        """Learn from named domains: functions that make an environment, or logs beside them."""
        if self.seed < 0:
            raise InputError(f"seed must not be negative, got {self.seed}")
        if self.steps is not None and self.steps < 1:
            raise InputError(f"steps must be at least 1, got {self.steps}")
        domains = as_sources(sources)
        interface = next(iter(simulated(domains).values())).interface
        with shown_on_terminal():
            self._fit(domains)
        self.interface = interface
        return self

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
        if not hasattr(self, "interface"):
            raise InputError(f"this {type(self).__name__} is not fitted yet; call fit first")

    def _as_target(self, target: DomainLike) -> Domain:
        self._require_fitted()
        domain = as_domain(target)
        if isinstance(domain, SimulatedDomain) and not self.interface.matches(domain.interface):
            raise InputError(
                f"the target's spaces do not match: the sources have {self.interface}, "
                f"but the target has {domain.interface}"
            )
        return domain
