"""How the rival methods meet a target: they act in it or read its log, then learn from that."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.episodes import key_of
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import Network
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.sensors import sensed
from shiftrl.control.streams import Experience
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.spaces import DiscreteActions, Interface
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.dataset import draw
from shiftrl.perception.features import Context, StateFeatures

WATCHED_AT_ONCE = 64


@final
@stored("preprocessor")
@dataclass(frozen=True)
class Preprocessor:
    """What a method keeps from its sources in order to perceive a target."""

    interface: Interface
    actions: DiscreteActions
    extractor: StateFeatures
    common_factors: PyTree
    reward_scale: RewardScale

    @property
    def states(self) -> int:
        return self.extractor.size

    def context(self, data: Trajectories | None = None, change_factors: Any = ()) -> Context:
        """Perception's factors come from `data`, or without it are those common to the sources."""
        factors = self.common_factors if data is None else self.extractor.perception.calibrate(data)
        return Context(factors, np.asarray(change_factors, np.float32))

    def policy(
        self, extractor: FeatureExtractor, context: Context, network: Network
    ) -> PlainPolicy:
        return PlainPolicy(self.interface, extractor, context, jax.device_get(network))

    def read(self, target: Domain, seed: int) -> Trajectories:
        """The rows of a log that a policy can learn from."""
        log = draw(target, self.interface, seed)
        if log.rewards is None:
            raise InputError("the target's log has no rewards, which this method learns from")
        whole = log.has_next | log.terminations
        if not whole.any():
            raise InputError("no row of the target's log has a next observation")
        return log[whole]

    def explore(
        self, target: SimulatedDomain, policy: PlainPolicy, epsilon: float, steps: int, *seed: int
    ) -> Trajectories:
        """`steps` transitions from a new episode, sampled from `policy` or, with ε, at random."""
        policy = policy.seeing(target.observation_shape)
        explorer = _Explorer(policy, self.actions, epsilon, np.random.default_rng(seed))
        return target.collect(steps, int(key_of(*seed)[0] >> 1), explorer)

    def relive(
        self, data: Trajectories, extractor: FeatureExtractor, context: Context, length: int
    ) -> Experience:
        """`data` as a stream would have given it, cut into rollouts of `length` side by side.

        The rewards are still in the environment's own units.
        """
        data = sensed(data, context)
        jumps = data.observations[1:] != data.next_observations[:-1]
        starts = data.episode_starts | np.append(True, jumps.any(tuple(range(1, jumps.ndim))))
        rows = np.arange(len(data)) + np.cumsum(starts) - 1  # A row is left for each reset.
        rollouts = rows[-1] // length + 1
        size = WATCHED_AT_ONCE * (rollouts * length // WATCHED_AT_ONCE + 1)

        def placed(values: Any, dtype: Any, slots: np.ndarray = rows) -> Any:
            column = np.zeros((size, *np.shape(values)[1:]), dtype)
            column[slots] = values
            return column

        seen = placed(data.next_observations, np.uint8 if data.has_images else np.float32, rows + 1)
        seen[rows[starts]] = data.observations[starts]
        actions = placed(self.actions.encode(data.actions), np.int32)
        rewards, valid = placed(data.rewards, np.float32), placed(True, bool)
        arrivals: Any = (np.roll(column, 1) for column in (actions, rewards, ~valid))
        steps = Step(seen, *arrivals)

        memory, watched = extractor.blank(), []
        for start in range(0, size, WATCHED_AT_ONCE):
            part = Step(*(column[start : start + WATCHED_AT_ONCE] for column in steps))
            memory, features = _watch(extractor, context, memory, part)
            watched.append(features)

        times = np.arange(length + 1)[:, None] + length * np.arange(rollouts)
        endings = placed(data.terminations, bool), placed(np.append(starts[1:], True), bool)
        columns = (column[times[:-1]] for column in (actions, rewards, *endings, valid))
        history: Any = np.concatenate(watched)
        return Experience(history[times], *columns)


def side_by_side(seen: Experience, envs: int, order: np.ndarray) -> list[Experience]:
    """The rollouts of `seen` in `order`, padded to `envs` at a time so that one program serves."""
    groups = np.append(order, np.full(-len(order) % envs, -1)).reshape(-1, envs)
    parts = [jax.tree.map(partial(np.take, indices=group, axis=1), seen) for group in groups]
    return [
        part._replace(valid=part.valid & (group >= 0))
        for part, group in zip(parts, groups, strict=True)
    ]


def allowance(target: Domain) -> int:
    if target.allowance < 1:
        raise InputError("the target's budget is spent: no transition is left to adapt from")
    return target.allowance


def shares(total: int, parts: int) -> list[int]:
    """`total` in nearly equal whole parts."""
    return [(total + index) // parts for index in range(parts)]


@final
class _Sampled(Network):
    """A network whose best action is another's sample for one key."""

    network: Network
    key: PRNGKeyArray

    def act(self, features: Array) -> Array:
        return self.sample(features, self.key)

    def sample(self, features: Array, key: PRNGKeyArray) -> Array:
        return self.network.sample(features, key)


@final
class _Dictated(Network):
    """A network that is told its action, so that a policy's memory holds what was really done."""

    action: Array

    def act(self, features: Array) -> Array:
        return jnp.full(features.shape[:-1], self.action)

    def sample(self, features: Array, key: PRNGKeyArray) -> Array:
        return self.act(features)


@final
@dataclass(frozen=True)
class _Explorer:
    """A policy's random actions, drawn from a seed."""

    policy: PlainPolicy
    actions: DiscreteActions
    epsilon: float
    rng: np.random.Generator

    def predict(
        self, observation: Any, state: PyTree, episode_start: Any, reward: Any
    ) -> tuple[Any, PyTree]:
        draw: Any = self.rng.integers(2**32, size=2, dtype=np.uint32)
        network: Network = _Sampled(self.policy.network, draw)
        if self.rng.random() < self.epsilon:
            network = _Dictated(draw[0].astype(np.int32) % self.actions.count)
        policy = replace(self.policy, network=network)
        return policy.predict(observation, state, episode_start, reward=reward)


@jax.jit
def _watch(
    extractor: FeatureExtractor, context: Context, memory: PyTree, steps: Step
) -> tuple[PyTree, Array]:
    return jax.lax.scan(lambda memory, step: extractor(memory, step, context), memory, steps)
