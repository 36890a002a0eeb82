"""Streams of experience from many environments at once, compiled or run by Gymnasium.

The step after an episode ends only resets its environment, and is marked as not valid. Each
observation is therefore perceived once, and a transition's successor is always the next row.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from shiftrl._compilation import quick_jit
from shiftrl._errors import DivergedError, InputError, SimulatorError
from shiftrl.control.behaviour import Behaviour
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.sensors import Reader, open_reader
from shiftrl.data.collection import check_outcome, raised
from shiftrl.data.domain import SimulatedDomain, naming
from shiftrl.data.dynamics import Dynamics

LONGEST_STAGGER = 500
_LARGEST = np.finfo(np.float32).max


class Experience(NamedTuple):
    """One rollout. `features[t + 1]` follows `features[t]` wherever `valid[t]` holds."""

    features: Float[Array, "length+1 envs features"]
    actions: Shaped[Array, "length envs ..."]
    rewards: Float[Array, "length envs"]
    terminated: Bool[Array, "length envs"]
    ended: Bool[Array, "length envs"]
    valid: Bool[Array, "length envs"]
    observations: Shaped[Array, "length+1 envs ..."] | None = None


class Run(NamedTuple):
    """Where a stream has got to. `steps_left` is zero once an episode has ended.

    `age` counts an episode's steps. Where a compiled environment has `failed`, it stays as it was.
    """

    states: PyTree
    step: Step
    memory: PyTree
    steps_left: Int[Array, " envs"]
    age: Int[Array, " envs"]
    failed: Bool[Array, " envs"]

    def check(self) -> None:
        """Compiled code cannot raise, so its callers ask afterwards."""
        for copy in np.flatnonzero(self.failed).tolist():
            step = int(np.asarray(self.age)[copy])
            raise SimulatorError("returned a number that is NaN or infinite", step, copy)


class Stream(ABC):
    """Environments that step together, each seen through one extractor with its own context."""

    extractor: FeatureExtractor
    contexts: PyTree
    horizons: Int[np.ndarray, " envs"]

    @abstractmethod
    def start(self, seed: int, staggered: bool = False, alike: int = 1, once: bool = False) -> Run:
        """Begin an episode everywhere. `staggered` cuts the first ones short at random times.

        Each run of `alike` environments starts from one seed. With `once`, nothing is read after
        the first episodes.
        """

    @abstractmethod
    def rollout(
        self,
        run: Run,
        behaviour: Behaviour,
        key: PRNGKeyArray,
        length: int,
        keep_observations: bool = False,
    ) -> tuple[Run, Experience]:
        """Act for `length` steps."""

    @abstractmethod
    def close(self) -> None:
        """Release the environments."""


@contextmanager
def open_stream(
    domains: Sequence[SimulatedDomain],
    extractor: FeatureExtractor,
    contexts: PyTree,
    envs: int,
    most_steps: int | None = None,
) -> Iterator[Stream]:
    """`envs` environments, of which number i is a copy of domain i modulo their count.

    The rows of `contexts` are dealt out likewise. The caller charges the domains for what it
    draws. Episodes end after `most_steps`, if that comes before their domain's horizon.
    """
    copies = [domains[index % len(domains)] for index in range(envs)]
    contexts = jax.tree.map(lambda rows: np.asarray(rows)[np.arange(envs) % len(rows)], contexts)
    readers = [
        open_reader(jax.tree.map(itemgetter(index), contexts), domain.observation_shape)
        for index, domain in enumerate(copies)
    ]
    horizons = np.array([domain.horizon for domain in copies], np.int32).clip(1, most_steps)
    dynamics = [domain._dynamics for domain in copies]
    stream: Stream
    if dynamics[0] is None or any(readers) or len(set(map(jax.tree.structure, dynamics))) > 1:
        stream = HostedStream(copies, extractor, contexts, horizons, readers)
    else:
        stacked = jax.tree.map(lambda *values: np.stack(values), *dynamics)
        no_action = domains[0].interface.actions.blank(envs)
        stream = CompiledStream(stacked, extractor, contexts, horizons, no_action)
    with naming(domains), closing(stream):
        yield stream


def episode_seeds(seed: int, count: int) -> list[int]:
    return np.random.default_rng(seed).integers(2**31, size=count).tolist()


def charge(domains: Sequence[SimulatedDomain], steps_by_env: Array | np.ndarray) -> None:
    """Count the steps that the environments of `open_stream` took against their domains."""
    for index, domain in enumerate(domains):
        domain.charge(int(np.asarray(steps_by_env)[index :: len(domains)].sum()))


@final
class CompiledStream(eqx.Module, Stream):
    """A stream that is a pure function, so that it can sit inside a compiled training loop.

    `dynamics` has a row for each environment, unless it is `shared` by all. `firsts` are the
    states to start from, if they are not to be drawn.
    """

    dynamics: Dynamics
    extractor: FeatureExtractor
    contexts: PyTree
    horizons: Int[np.ndarray, " envs"]
    no_action: np.ndarray
    shared: bool = eqx.field(static=True, default=False)
    firsts: PyTree = None

    def start(self, seed: int, staggered: bool = False, alike: int = 1, once: bool = False) -> Run:
        states, observations = self._begin(seed, np.arange(len(self.horizons)) // alike)
        steps_left = _first_horizons(self.horizons, seed, staggered)
        return _first_run(states, observations, self.no_action, self.extractor, steps_left)

    def rollout(
        self,
        run: Run,
        behaviour: Behaviour,
        key: PRNGKeyArray,
        length: int,
        keep_observations: bool = False,
    ) -> tuple[Run, Experience]:
        program = CompiledStream._rollout if isinstance(key, jax.core.Tracer) else _rollout_alone
        return program(self, run, behaviour, key, length, keep_observations)

    def _rollout(
        self,
        run: Run,
        behaviour: Behaviour,
        key: PRNGKeyArray,
        length: int,
        keep_observations: bool,
    ) -> tuple[Run, Experience]:
        def advance(run: Run, drawn: PyTree) -> tuple[Run, Experience]:
            noise, fresh, step_keys, observe_keys = drawn
            memory, features = jax.vmap(self.extractor)(run.memory, run.step, self.contexts)
            actions = behaviour(features, noise)
            states, rewards, terminated = self._each("step", step_keys, run.states, actions)

            valid = run.steps_left > 0
            states = _where(valid, states, fresh)
            rewards, terminated = rewards * valid, terminated & valid
            going_on = ~(terminated | self._each("truncates", states))
            steps_left = jnp.where(valid, (run.steps_left - 1) * going_on, self.horizons)
            observations = self._each("observe", observe_keys, states)
            step = Step(observations, _where(valid, actions, self.no_action), rewards, ~valid)
            seen = run.step.observation if keep_observations else None
            row = Experience(features, actions, rewards, terminated, steps_left == 0, valid, seen)
            age = jnp.where(run.failed, run.age, (run.age + 1) * valid)
            failed = run.failed | (_finite(actions) & ~(_finite(rewards) & _finite(observations)))
            return Run(states, step, memory, steps_left, age, failed), row

        envs = len(self.horizons)
        noise_keys, reset_keys, step_keys, observe_keys = jax.random.split(key, (4, length, envs))
        fresh = jax.vmap(partial(self._each, "reset"))(reset_keys)
        noise = behaviour.noise(noise_keys[0, 0], length, envs)
        run, rows = jax.lax.scan(advance, run, (noise, fresh, step_keys, observe_keys))
        return run, _close_rollout(rows, run, self.extractor, self.contexts)

    def close(self) -> None:
        """There is nothing to release."""

    @quick_jit
    def _begin(self, seed: int, starts: np.ndarray) -> tuple[PyTree, Array]:
        keys = jax.random.split(jax.random.key(seed), (2, len(starts)))
        reset_keys, observe_keys = keys[:, starts]
        states = self._each("reset", reset_keys) if self.firsts is None else self.firsts
        return states, self._each("observe", observe_keys, states)

    def _each(self, method: str, *batches: PyTree) -> PyTree:
        axes = (None if self.shared else 0, *(0 for _ in batches))
        return jax.vmap(getattr(type(self.dynamics), method), axes)(self.dynamics, *batches)


_rollout_alone = quick_jit(CompiledStream._rollout, static_argnums=(4, 5))


@final
class HostedStream(Stream):
    """A stream whose environments step in Python, between compiled decisions."""

    def __init__(
        self,
        domains: Sequence[SimulatedDomain],
        extractor: FeatureExtractor,
        contexts: PyTree,
        horizons: np.ndarray,
        readers: Sequence[Reader | None],
    ) -> None:
        self.envs = [domain._make() for domain in domains]
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise InputError("a domain's function must make a new environment on every call")
        self.interface = domains[0].interface
        self.extractor, self.contexts = jax.device_put((extractor, contexts))
        self.horizons = horizons
        self.readers = readers
        self.layouts = [domain.interface.observations for domain in domains]
        self.working: Sequence[int] = range(len(domains))
        self.outcomes: list[Any] = [None] * len(domains)
        self.seeds: Sequence[int | None] = []
        self.once = False

    def start(self, seed: int, staggered: bool = False, alike: int = 1, once: bool = False) -> Run:
        envs = len(self.envs)
        self.working, self.seeds = range(envs), np.repeat(episode_seeds(seed, envs), alike).tolist()
        no_action = self.interface.actions.blank(envs)
        observations = self._step(no_action, np.zeros(envs, int))[0]
        self.seeds, self.once = [None] * envs, once
        steps_left = _first_horizons(self.horizons, seed, staggered)
        return _first_run(None, observations, no_action, self.extractor, steps_left)

    def rollout(
        self,
        run: Run,
        behaviour: Behaviour,
        key: PRNGKeyArray,
        length: int,
        keep_observations: bool = False,
    ) -> tuple[Run, Experience]:
        noise = _draw_noise(behaviour, key, length, len(self.envs))
        rows, seen = [], [np.asarray(run.step.observation)]
        for time in range(length):
            memory, features, actions = _decide(
                self.extractor, self.contexts, behaviour, run.memory, run.step, noise, time
            )
            actions, valid = np.asarray(actions), np.asarray(run.steps_left) > 0
            if not np.isfinite(actions).all():
                raise DivergedError("policy training diverged: its actions are no longer finite")
            age = (run.age + 1) * valid
            observations, rewards, terminated, truncated = self._step(actions, age)
            going_on = ~(terminated | truncated)
            steps_left: Any = np.where(valid, (run.steps_left - 1) * going_on, self.horizons)
            row: Any = np.asarray(features), actions, rewards, terminated, steps_left == 0, valid
            rows.append(Experience(*row))
            seen.append(observations)
            if self.once and not steps_left.all():
                self.working = [index for index in self.working if steps_left[index]]
            step: Any = observations, (actions.T * valid).T, rewards, ~valid
            run = Run(None, Step(*step), memory, steps_left, age, run.failed)
        stacked = jax.tree.map(lambda *values: np.stack(values), *rows)
        closed = _close_rollout(stacked, run, self.extractor, self.contexts)
        # They stay on the host, where they keep the environment's own precision.
        kept: Any = np.stack(seen) if keep_observations else None
        return run, closed._replace(observations=kept)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step(self, actions: np.ndarray, ages: Any) -> tuple[np.ndarray, ...]:
        """Step each working environment, or reset it where its age is zero."""
        decoded = self.interface.actions.decode(actions)
        commands = decoded.tolist() if actions.ndim == decoded.ndim == 1 else decoded
        steps = ages.tolist()
        for index in self.working:
            env, step, read = self.envs[index], steps[index], self.readers[index]
            try:
                if step:
                    seen, *outcome = env.step(commands[index])[:4]
                else:
                    seen, outcome = env.reset(seed=self.seeds[index])[0], [0.0, False, False]
            except Exception as error:
                raise raised(error, step, index) from error
            if read is not None:
                check_outcome(self.layouts[index], seen, outcome[0], step, index)
                seen = read(self.layouts[index].encode(seen))
            self.outcomes[index] = seen, *outcome
        seen, earned, terminated, truncated = zip(*self.outcomes, strict=True)
        try:
            observations = np.array(seen) if any(self.readers) else self.layouts[0].stack(seen)
            rewards = np.array(earned, np.float32).reshape(len(earned))
            if not np.abs(observations).max() + np.abs(rewards).max() < _LARGEST:
                raise InputError("an environment returned a number that is NaN or infinite")
        except (TypeError, ValueError):
            # Checking the whole batch is quicker. Only now is it worth finding the culprit.
            for index, step in enumerate(steps):
                check_outcome(self.layouts[index], seen[index], earned[index], step, index)
            raise
        return observations, rewards, np.array(terminated, bool), np.array(truncated, bool)


def blank_memory(extractor: FeatureExtractor, envs: int) -> PyTree:
    return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], envs, 0), extractor.blank())


def _first_horizons(horizons: np.ndarray, seed: int, staggered: bool) -> np.ndarray:
    # Episodes that all end together would make every batch a slice of one moment in them.
    if not staggered:
        return horizons
    longest = np.minimum(horizons, LONGEST_STAGGER)
    return np.random.default_rng(seed).integers(1, longest + 1).astype(np.int32)


def _first_run(
    states: PyTree, seen: Any, no_action: Any, extractor: FeatureExtractor, steps_left: Any
) -> Run:
    envs = len(steps_left)
    step: Any = seen, no_action, np.zeros(envs, np.float32), np.ones(envs, bool)
    fresh: Any = np.zeros(envs, np.int32), np.zeros(envs, bool)
    return Run(states, Step(*step), blank_memory(extractor, envs), steps_left, *fresh)


def _finite(rows: Array) -> Array:
    return jnp.isfinite(rows).reshape(len(rows), -1).all(1)


def _where(rows: Array, chosen: PyTree, otherwise: PyTree) -> PyTree:
    return jax.tree.map(partial(jax.vmap(jnp.where), rows), chosen, otherwise)


@jax.jit
def _close_rollout(
    rows: Experience, run: Run, extractor: FeatureExtractor, contexts: PyTree
) -> Experience:
    _, last = jax.vmap(extractor)(run.memory, run.step, contexts)
    rows = rows._replace(features=jnp.concatenate([rows.features, last[None]]))
    if rows.observations is None:
        return rows
    seen = jnp.concatenate([rows.observations, run.step.observation[None]])
    return rows._replace(observations=seen)


@partial(quick_jit, static_argnums=(2, 3))
def _draw_noise(behaviour: Behaviour, key: PRNGKeyArray, length: int, envs: int) -> PyTree:
    return behaviour.noise(key, length, envs)


@jax.jit
def _decide(
    extractor: FeatureExtractor,
    contexts: PyTree,
    behaviour: Behaviour,
    memory: PyTree,
    step: Step,
    noise: PyTree,
    time: int,
) -> tuple[PyTree, Array, Array]:
    memory, features = jax.vmap(extractor)(memory, step, contexts)
    return memory, features, behaviour(features, jax.tree.map(lambda rows: rows[time], noise))
