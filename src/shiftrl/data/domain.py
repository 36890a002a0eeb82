"""Domains: the only way in which a method meets the world."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, final

import gymnasium
from gymnasium import wrappers

from shiftrl._errors import InputError, SimulatorError
from shiftrl.data.collection import Predicts, transitions
from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.data.inference import interface_of
from shiftrl.data.intervals import at_one_interval
from shiftrl.data.logs import is_log, read_log, read_logs
from shiftrl.data.spaces import Interface, Shape
from shiftrl.data.trajectories import Trajectories

DEFAULT_BUDGET = 50
DEFAULT_HORIZON = 2000
MAX_DOMAINS = 256

_TRANSPARENT_WRAPPERS = (wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)


class Domain(ABC):
    """A source of transitions that counts what is drawn and hides its true parameters."""

    interface: Interface

    def __init__(self, budget: int | None) -> None:
        self.budget = budget
        self.samples = 0
        self.name = ""

    @property
    @abstractmethod
    def observation_shape(self) -> Shape:
        """The shape of one observation, once flattened unless it is a frame."""

    @property
    def allowance(self) -> int:
        """How many more transitions a method should draw in order to adapt."""
        return DEFAULT_BUDGET if self.budget is None else self.budget - self.samples

    def charge(self, samples: int) -> None:
        """Count `samples` as drawn, and refuse to go past the budget."""
        if self.budget is not None and self.samples + samples > self.budget:
            raise InputError(
                f"{self.samples + samples} transitions were asked of a domain "
                f"whose budget is {self.budget}"
            )
        self.samples += samples

    @abstractmethod
    def collect(
        self, steps: int, seed: int, policy: Predicts | Callable[[Any], Any] | None = None
    ) -> Trajectories:
        """Draw `steps` transitions, with random actions unless `policy` is given."""


@final
class SimulatedDomain(Domain):
    """A domain that can be acted in, given as a function that makes a Gymnasium environment.

    `time_limit` is the one that the environment declares, if any. Episodes end at `horizon`.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env], budget: int | None = None, name: str = ""
    ) -> None:
        super().__init__(budget)
        self._make, self.name = make, name
        env = make()
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"a domain's function must make one gymnasium.Env, got {env!r}")
        with closing(env):
            self.interface = Interface.of(env)
            self.time_limit = _time_limit(env)
            self.horizon = self.time_limit or DEFAULT_HORIZON
            self._dynamics = _compiled_dynamics(env)
            self.borrowed = isinstance(env, _Borrowed)

    def adopt(self, interface: Interface, owner: str) -> None:
        """Read observations in the order, and by the names, of `owner`'s `interface`."""
        if (adopted := interface.within(self.interface)) is None:
            raise InputError(
                f"the spaces do not match: {owner} has {interface}, "
                f"but {repr(self.name) if self.name else 'the environment'} has {self.interface}"
            )
        if adopted.actions != self.interface.actions:
            self._dynamics = None  # Compiled code takes actions in its own range.
        self.interface = adopted

    @property
    def observation_shape(self) -> Shape:
        return self.interface.observations.shape

    def collect(
        self, steps: int, seed: int, policy: Predicts | Callable[[Any], Any] | None = None
    ) -> Trajectories:
        self.charge(steps)
        with naming([self]), closing(self._make()) as env:
            return transitions(env, self.interface.observations, steps, seed, policy)


@final
class LoggedDomain(Domain):
    """A domain known only by its log, which is handed out in order whatever the policy."""

    def __init__(self, log: Trajectories) -> None:
        if len(log) == 0:
            raise InputError("the log is empty: it holds no transitions")
        super().__init__(budget=len(log))
        self._log = log

    @property
    def observation_shape(self) -> Shape:
        return self._log.observations.shape[1:]

    def collect(
        self, steps: int, seed: int, policy: Predicts | Callable[[Any], Any] | None = None
    ) -> Trajectories:
        self.charge(steps)
        return self._log[self.samples - steps : self.samples]


class _Borrowed(gymnasium.Wrapper):
    """An environment that belongs to the caller, who will close it."""

    def close(self) -> None:
        pass


@contextmanager
def naming(domains: Sequence[Domain]) -> Iterator[None]:
    """Put the domain's name to a `SimulatorError`. Copy i is of domain i modulo their count."""
    try:
        yield
    except SimulatorError as error:
        error.domain = error.domain or domains[error.copy % len(domains)].name
        raise


Simulator = gymnasium.Env | Callable[[], gymnasium.Env]
DomainLike = Domain | Trajectories | Simulator | str | os.PathLike[str]
"""A log may also be a DataFrame or a Minari dataset."""


def as_domain(value: DomainLike) -> Domain:
    if isinstance(value, Domain):
        return value
    if isinstance(value, Trajectories):
        return LoggedDomain(value)
    if isinstance(value, gymnasium.Env):
        return SimulatedDomain(lambda: _Borrowed(value))
    if is_log(value):
        return LoggedDomain(read_log(value))
    if callable(value):
        return SimulatedDomain(value)
    raise InputError(
        f"a domain is a log, an environment, or a function that makes one, such as "
        f"`lambda: gymnasium.make(...)`; got {type(value).__name__}"
    )


def as_sources(sources: Mapping[str, DomainLike]) -> dict[str, Domain]:
    """Wrap and check the named domains that a method is fitted on."""
    check_domain_count(sources)
    # Read together, so that all the logs have their columns in one order.
    logs = read_logs({name: source for name, source in sources.items() if is_log(source)})
    logs.warn()
    domains = {}
    for name, source in sources.items():
        try:
            domains[str(name)] = as_domain(logs.get(str(name), source))
        except InputError as error:
            raise InputError(f"domain {name!r}: {error}") from error
        domains[str(name)].name = str(name)
    logged = {name: one._log for name, one in domains.items() if isinstance(one, LoggedDomain)}
    if len(logged) < len(domains):
        return domains
    even, notes = at_one_interval(logged)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    domains = {name: LoggedDomain(log) for name, log in even.items()}
    leading(domains).interface = interface_of(even)
    return domains


def leading(domains: Mapping[str, Domain]) -> Domain:
    """The source whose interface is that of all: the first simulator, or else the first log."""
    return next(iter((simulated(domains) or domains).values()))


def check_domain_count(domains: Mapping[str, object]) -> None:
    if not isinstance(domains, Mapping):
        raise InputError(f"domains come as a mapping from names, got {type(domains).__name__}")
    if len(domains) < 2:
        raise InputError(f"at least two domains are needed to see a change, got {len(domains)}")
    if len(domains) > MAX_DOMAINS:
        raise InputError(f"got {len(domains)} domains; the limit is {MAX_DOMAINS}")


def simulated(domains: Mapping[str, Domain]) -> dict[str, SimulatedDomain]:
    """Those of `domains` that a policy can train in. They must share their spaces."""
    found = {name: one for name, one in domains.items() if isinstance(one, SimulatedDomain)}
    for name, domain in found.items():
        if domain.borrowed:
            raise InputError(
                f"domain {name!r} is one environment, but training needs many copies; pass a "
                "function that makes it, such as `lambda: gymnasium.make(...)`"
            )
        first_name, first = next(iter(found.items()))
        domain.adopt(first.interface, repr(first_name))
    return found


def _time_limit(env: gymnasium.Env) -> int | None:
    """The shortest limit among the wrappers. A spec knows only the outermost, if it exists."""
    limits = [env.spec.max_episode_steps if env.spec else None]
    while isinstance(env, gymnasium.Wrapper):
        limits.append(env._max_episode_steps if isinstance(env, wrappers.TimeLimit) else None)
        env = env.env
    return min(filter(None, limits), default=None)


def _compiled_dynamics(env: gymnasium.Env) -> Dynamics | None:
    while isinstance(env, (*_TRANSPARENT_WRAPPERS, _Borrowed)):
        env = env.env
    return env.dynamics if isinstance(env, CompiledEnv) else None
