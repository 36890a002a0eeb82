"""The training loop that every learner and every kind of domain share."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from shiftrl._errors import DivergedError
from shiftrl._progress import track
from shiftrl._storage import stored
from shiftrl.control import checkpoints as storage
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import Episodes, key_of, play
from shiftrl.control.features import FeatureExtractor
from shiftrl.control.learner import Learner, LearnerState, RewardScale
from shiftrl.control.networks import Network
from shiftrl.control.replay import Replay, replay_in
from shiftrl.control.streams import CompiledStream, Experience, Run, Stream, charge, open_stream
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import Actions


@final
@stored("learning-curve")
@dataclass(frozen=True)
class LearningCurve:
    """The greedy return on each training domain after so many training steps in all."""

    steps: Int[np.ndarray, " checkpoints"]
    returns: Float[np.ndarray, "checkpoints domains"]

    def then(self, later: "LearningCurve") -> "LearningCurve":
        steps = np.concatenate([self.steps, self.steps[-1] + later.steps])
        return LearningCurve(steps, np.concatenate([self.returns, later.returns]))


class Trained(NamedTuple):
    """The best checkpoint, the learner's state at the very end, and every checkpoint's tests."""

    network: Network
    curve: LearningCurve
    state: LearnerState
    checkpoints: list[Network]
    tests: list[Episodes]
    steps_by_env: Array

    def charge(self, domains: Sequence[SimulatedDomain]) -> None:
        """Count the steps that trained and tested against the `domains` of the streams."""
        charge(domains, np.sum([each.lengths for each in self.tests], axis=0))
        charge(domains, self.steps_by_env)


class _Loop(NamedTuple):
    """`average` follows the network's weights at a `rate`. Its policy is the steadier one."""

    state: LearnerState
    average: Network
    rate: Any
    runs: tuple[Run, ...]
    steps_by_env: Array
    key: PRNGKeyArray


class _History(NamedTuple):
    """What each checkpoint was and how it did. Only the first `done` rows are filled."""

    done: int
    networks: list[Network]
    tests: list[Episodes]
    steps: Int[np.ndarray, " checkpoints"]


def train(
    learner: Learner,
    domains: Sequence[SimulatedDomain],
    extractor: FeatureExtractor,
    contexts: PyTree,
    reward_scale: RewardScale,
    *,
    extra: CompiledStream | None = None,
    **options: Any,
) -> Trained:
    """`train_on` in all of `domains`. `extra` is experience that costs them nothing."""
    opened = partial(open_stream, domains, extractor, contexts, most_steps=learner.episode_steps)
    envs, tests = max(learner.envs, len(domains)), test_count(learner, len(domains))
    with opened(envs) as real, opened(tests) if tests else nullcontext() as testing:
        streams, actions = (real,) if extra is None else (real, extra), domains[0].interface.actions
        trained = train_on(
            learner, streams, testing, len(domains), actions, reward_scale, **options
        )
    trained.charge(domains)
    return trained


def train_on(
    learner: Learner,
    streams: Sequence[Stream],
    testing: Stream | None,
    domains: int,
    actions: Actions,
    reward_scale: RewardScale,
    *,
    steps: int,
    seed: int,
    network: Network | None = None,
    state: LearnerState | None = None,
    replay: Replay | None = None,
    schedule: tuple[float, float] = (0.0, 1.0),
    checkpoints: int = 10,
    test_seed: int = 1,
) -> Trained:
    """Train one network on `streams`, and keep the last of the checkpoints best in `testing`.

    `steps` counts those of the first stream, and `testing` takes so many `domains` in turn.
    `network`, or a whole `state`, is where to start, and `replay` replaces its buffer. `schedule`
    is the stretch of the learner's schedules to cover.
    """
    envs = len(streams[0].horizons)
    rollouts = max(steps // (envs * learner.rollout_length), 1)
    checkpoints = min(checkpoints, rollouts)
    stretches = np.array_split(np.linspace(*schedule, rollouts, dtype=np.float32), checkpoints)

    runs = tuple(stream.start(seed, staggered=True) for stream in streams)
    if state is None:
        features = _feature_count(streams[0], runs[0])
        if network is None:
            network = learner.new_network(features, actions, np.random.default_rng(seed))
        state = start_learning(learner, network, features, actions)
    if replay is not None:
        state = eqx.tree_at(replay_in, state, replay)
    untrained = jax.tree.map(np.array, state.network)
    rate = np.float32(min(1, 4 * checkpoints / rollouts))
    loop = _Loop(state, untrained, rate, runs, jnp.zeros(envs, jnp.int32), key_of(seed))
    advance = _advance_compiled if isinstance(streams[0], CompiledStream) else _advance_hosted

    untested = Episodes.unplayed(domains if testing is None else len(testing.horizons))
    history = _History(
        0, [untrained] * checkpoints, [untested] * checkpoints, np.zeros(checkpoints, int)
    )
    journal = storage.current() or storage.Journal()
    entry, kept = journal.take()
    if kept is not None:
        loop, history = storage.restore(kept, (loop._replace(runs=()), history))

    for index in track(range(history.done, checkpoints), "training the policy"):
        if not loop.runs or (learner.resumable and index > 0):
            # Environments cannot be saved, so a resumable run does what a resumed one has to.
            fresh = int(key_of(seed, index)[0] >> 1)
            loop = loop._replace(runs=tuple(stream.start(fresh) for stream in streams))
        loop = advance(learner, actions, streams, reward_scale, loop, stretches[index])
        loop.runs[0].check()
        latest = history.networks[index] = jax.tree.map(np.array, loop.average)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(latest)):
            raise DivergedError("policy training diverged: its weights are no longer finite")
        if testing is not None:
            # Every checkpoint meets the same starts, so that luck does not choose between them.
            greedy = EpsilonGreedy(loop.average, 0.0, actions)
            history.tests[index] = play(testing, greedy, test_seed)
        history.steps[index] = np.sum(np.asarray(loop.steps_by_env))
        history = history._replace(done=index + 1)
        journal.keep(entry, storage.snapshot((loop._replace(runs=()), history)))
        if learner.resumable:
            journal.flush()

    returns = np.array([each.returns for each in history.tests]).reshape(checkpoints, -1, domains)
    best = max(range(checkpoints), key=lambda index: (returns[index].mean(), index))
    curve, networks = LearningCurve(history.steps, returns.mean(1)), history.networks
    return Trained(networks[best], curve, loop.state, networks, history.tests, loop.steps_by_env)


def test_count(learner: Learner, domains: int) -> int:
    """The episodes that test a checkpoint: as many in each domain."""
    return domains * math.ceil(learner.test_episodes / domains)


def _feature_count(stream: Stream, run: Run) -> int:
    extractor, contexts = stream.extractor, stream.contexts
    example = jax.tree.map(lambda rows: np.asarray(rows)[0], (run.memory, run.step, contexts))
    return jax.eval_shape(type(extractor).__call__, extractor, *example)[1].shape[0]


@partial(jax.jit, static_argnums=(0, 2, 3))
def start_learning(
    learner: Learner, network: Network, features: int, actions: Actions
) -> LearnerState:
    return learner.start(network, features, actions)


def _iterate(
    learner: Learner,
    actions: Actions,
    streams: Sequence[Stream],
    reward_scale: RewardScale,
    loop: _Loop,
    progress: Any,
) -> _Loop:
    key, update_key, *keys = _split(loop.key, 2 + len(streams))
    behaviour = learner.behaviour(loop.state, actions, progress)
    rollouts = [
        stream.rollout(run, behaviour, stream_key, learner.rollout_length)
        for stream, run, stream_key in zip(streams, loop.runs, keys, strict=True)
    ]
    runs, experiences = zip(*rollouts, strict=True)
    state = learn_from(learner, loop.state, experiences, reward_scale, progress, update_key)
    average = _follow(state.network, loop.average, loop.rate)
    steps_by_env = loop.steps_by_env + experiences[0].valid.sum(0)
    return _Loop(state, average, loop.rate, runs, steps_by_env, key)


_follow = jax.jit(optax.incremental_update)


@partial(jax.jit, static_argnums=1)
def _split(key: PRNGKeyArray, count: int) -> list[PRNGKeyArray]:
    return list(jax.random.split(key, count))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def learn_from(
    learner: Learner,
    state: LearnerState,
    experiences: Sequence[Experience],
    reward_scale: RewardScale,
    progress: Array,
    key: PRNGKeyArray,
) -> LearnerState:
    """One compiled update from rollouts side by side. It uses up `state`."""
    experience = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *experiences)
    return learner.update(state, learner.prepared(experience, reward_scale), progress, key)


def _advance_hosted(
    learner: Learner,
    actions: Actions,
    streams: Sequence[Stream],
    reward_scale: RewardScale,
    loop: _Loop,
    stretch: np.ndarray,
) -> _Loop:
    for progress in stretch:
        loop = _iterate(learner, actions, streams, reward_scale, loop, progress)
    return loop


def _advance_compiled(
    learner: Learner,
    actions: Actions,
    streams: Sequence[Stream],
    reward_scale: RewardScale,
    loop: _Loop,
    stretch: np.ndarray,
) -> _Loop:
    # The length is traced, so that trainings of any length share one compiled program.
    return _repeat(learner, actions, streams, reward_scale, loop, *stretch[[0, -1]], len(stretch))


@partial(jax.jit, static_argnums=(0, 1))
def _repeat(
    learner: Learner,
    actions: Actions,
    streams: Sequence[Stream],
    reward_scale: RewardScale,
    loop: _Loop,
    first: Array,
    last: Array,
    count: int,
) -> _Loop:
    def iterate(index: Array, loop: _Loop) -> _Loop:
        progress = first + (last - first) * index / jnp.maximum(count - 1, 1)
        return _iterate(learner, actions, streams, reward_scale, loop, progress)

    return jax.lax.fori_loop(0, count, iterate, loop)
