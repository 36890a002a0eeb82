"""DQN with replay and a target network: the AdaRL paper's Algorithm 1."""

from dataclasses import dataclass, replace
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._storage import stored
from shiftrl.control.learner import LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import QNetwork
from shiftrl.control.q_learning import Penalty, QLearner, no_penalty
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions

REPLAY_BYTES = 100_000_000


@final
@stored("dqn")
@dataclass(frozen=True, kw_only=True)
class DQN(QLearner):
    """Double DQN with multi-step returns. It makes `updates` gradient steps after each rollout.

    The replay holds `capacity` transitions. None means 200,000, or as many as fit in 100 MB.
    They are drawn by their last error to the power `priority` (Schaul et al., 2016).
    """

    capacity: int | None = None
    batch_size: int = 256
    updates: int = 8
    lookahead: int = 5
    target_rate: float = 0.02
    priority: float = 0.0

    @classmethod
    def for_long_games(cls) -> "DQN":
        """The settings for sparse rewards in episodes of many thousand steps, as on Atari.

        The few steps that pay are replayed often, and episodes are cut so that tests stay cheap.
        """
        return cls(
            steps=600_000,
            envs=16,
            hidden=(128, 128),
            discount=0.98,
            lookahead=6,
            updates=48,
            target_rate=0.01,
            priority=0.6,
            final_epsilon=0.01,
            persistence=0.0,
            episode_steps=1000,
            test_episodes=8,
            keep_replay=True,
            resumable=True,
        )

    def start(self, network: QNetwork, features: int, actions: Actions) -> LearnerState:
        capacity = self.capacity or int(np.clip(REPLAY_BYTES // (8 * features), 8_000, 200_000))
        replay = Replay.empty(Transitions.blank(capacity, features, actions))
        if self.priority:
            replay = replace(replay, errors=jnp.zeros(capacity))
        return LearnerState(network, (network, start_adam(network), replay))

    def update(
        self,
        state: LearnerState,
        experience: Experience,
        progress: Array,
        key: PRNGKeyArray,
        penalty: Penalty = no_penalty,
    ) -> LearnerState:
        target, moments, replay = state.rest
        replay = replay.add(*multi_step(experience, self.discount, self.lookahead))
        rate = self.learning_rate * anneal(1.0, 0.05, progress)

        def loss(network: QNetwork, target: QNetwork, batch: PyTree) -> tuple[Array, Array]:
            rows, weights = batch
            errors = double_q_errors(network, target, rows)
            return jnp.mean(weights * optax.huber_loss(errors)) + penalty(network), errors

        def descend(carry: PyTree, batch: PyTree) -> tuple[PyTree, Array]:
            network, target, moments = carry
            gradients, errors = jax.grad(loss, has_aux=True)(network, target, batch)
            network, moments = adam_step(network, gradients, moments, rate)
            target = optax.incremental_update(network, target, self.target_rate)
            return (network, target, moments), errors

        shape = self.updates, self.batch_size
        if self.priority:
            slots, weights = replay.surprising(key, shape, self.priority)
            batches = replay.take(slots), weights
        else:
            batches = replay.sample(key, shape), jnp.ones(self.updates)
        (network, *rest), errors = jax.lax.scan(descend, (state.network, target, moments), batches)
        if self.priority:
            replay = replace(replay, errors=replay.errors.at[slots].set(jnp.abs(errors)))
        return LearnerState(network, (*rest, replay))


def double_q_errors(network: QNetwork, target: QNetwork, batch: Transitions) -> Array:
    """The online network chooses the next action, and the target network values it."""
    onward = target.chosen(batch.next_features, network.act(batch.next_features))
    return network.chosen(batch.features, batch.actions) - (
        batch.returns + batch.discounts * onward
    )
