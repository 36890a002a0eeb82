"""What every policy learner provides, and the pieces that they share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._storage import stored
from shiftrl.control.behaviour import Behaviour
from shiftrl.control.networks import Network
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions

Weights = TypeVar("Weights")

_ADAM = optax.chain(optax.clip_by_global_norm(10.0), optax.scale_by_adam())


class LearnerState(NamedTuple):
    network: Any
    rest: PyTree


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """The frozen settings of an algorithm. `progress` runs from 0 to 1 over one training.

    Attributes:
        steps: The environment steps to train for when the caller names none.
        envs: The environments that step together.
        rollout_length: Their steps between updates.
        test_episodes: How many test each checkpoint. With none, the last is kept.
        episode_steps: Cuts short the episodes that train and test.
        final_reward: Nothing is bootstrapped past a reward of this size or more, such as a point.
        keep_replay: Whether a replay buffer lives on after the warm-up.
        resumable: Whether episodes start afresh at each checkpoint, so that a run can be saved.
    """

    steps: int = 1_200_000
    envs: int = 64
    rollout_length: int = 16
    discount: float = 0.99
    test_episodes: int = 24
    episode_steps: int | None = None
    final_reward: float | None = None
    keep_replay: bool = False
    resumable: bool = False

    @abstractmethod
    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> Network:
        """An untrained network."""

    @abstractmethod
    def start(self, network: Any, features: int, actions: Actions) -> LearnerState:
        """The state in which training begins."""

    @abstractmethod
    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Behaviour:
        """How to explore now."""

    @abstractmethod
    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        """Learn from one rollout."""

    def with_discount(self, discount: float) -> Self:
        """These settings for another horizon."""
        return replace(self, discount=discount)

    def prepared(self, experience: Experience, reward_scale: "RewardScale") -> Experience:
        """`experience` as `update` takes it: scaled, and ended at each final reward."""
        if self.final_reward is not None:
            final = experience.terminated | (jnp.abs(experience.rewards) >= self.final_reward)
            experience = experience._replace(terminated=final, ended=experience.ended | final)
            # As wherever episodes end, zero is the natural level. An offset would start values low.
            reward_scale = RewardScale(0.0, reward_scale.factor)
        return reward_scale.apply(experience, self.discount)


@final
@stored("reward-scale")
class RewardScale(eqx.Module):
    """An affine change of rewards that keeps the best policy and makes their size about 0.1."""

    offset: float = 0.0
    factor: float = 1.0

    @classmethod
    def of(
        cls, rewards: np.ndarray, terminations: np.ndarray, unpaid: float | None = None
    ) -> "RewardScale":
        """A sparse reward is measured from its `unpaid` value, and any other from its mean."""
        if len(rewards) > 100:  # One wild reading must not shrink all the others.
            ordered = np.sort(rewards)
            rewards = rewards.clip(ordered[1], ordered[-2]) if ordered[1] < ordered[-2] else rewards
        level = float(rewards.mean()) if unpaid is None else unpaid
        # Where episodes can end, the level of the reward is itself the signal.
        offset = 0.0 if terminations.any() or np.ptp(rewards) == 0 else level
        size = float(np.sqrt(np.mean((rewards - offset) ** 2)))
        return cls(offset, 0.1 / size if size > 0 else 1.0)

    def apply(self, experience: Experience, discount: float) -> Experience:
        # After termination the true reward is zero for ever, and that is shifted too.
        after_end = experience.terminated * self.offset * discount / (1 - discount)
        rewards = (experience.rewards - self.offset - after_end) * self.factor
        return experience._replace(rewards=rewards)


def anneal(start: float, end: float, fraction: Array) -> Array:
    return start + (end - start) * jnp.minimum(fraction, 1.0)


def start_adam(weights: PyTree) -> optax.OptState:
    return _ADAM.init(weights)


def adam_step(
    weights: Weights,
    gradients: Weights,
    moments: optax.OptState,
    rate: Array | float,
    decay: float = 0.0,
) -> tuple[Weights, optax.OptState]:
    directions, moments = _ADAM.update(gradients, moments)
    if decay:
        directions = optax.tree.add_scale(directions, decay, weights)
    return jax.tree.map(lambda weight, step: weight - rate * step, weights, directions), moments
