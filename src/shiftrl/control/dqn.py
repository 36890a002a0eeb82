"""DQN with replay and a target network: the AdaRL paper's Algorithm 1."""

from dataclasses import dataclass, replace
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._storage import stored
from shiftrl.control.histogram import Histogram
from shiftrl.control.learner import LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import MLP, MOST_JOINT_ACTIONS, QNetwork
from shiftrl.control.q_learning import Penalty, QLearner, no_penalty
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions


@final
@stored("dqn")
@dataclass(frozen=True, kw_only=True)
class DQN(QLearner):
    """Double DQN with multi-step returns. It makes `updates` gradient steps after each rollout.

    Attributes:
        capacity: The transitions in the replay. None means 200,000, or as many as fit in 100 MB.
        lookahead: The steps that a return is summed over.
        priority: Transitions are drawn by their last error to this power (Schaul et al., 2016).
        weight_decay: As in AdamW.
        bins: Each value is a histogram with so many, where there are at most 32 actions.
        action_gap: With `bins`, a target loses this share of its action's shortfall from the best
            (Bellemare et al., 2016). Small differences then outlast noise.
    """

    capacity: int | None = None
    batch_size: int = 256
    updates: int = 8
    lookahead: int = 5
    target_rate: float = 0.02
    priority: float = 0.0
    weight_decay: float = 0.0
    bins: int = 0
    action_gap: float = 0.5

    @classmethod
    def for_long_games(cls) -> "DQN":
        """The settings for sparse rewards in episodes of many thousand steps, as on Atari.

        The few steps that pay are replayed often, and episodes are cut so that tests stay cheap.
        The replay is long, or a policy forgets the situations that it has learned to avoid.
        """
        return cls(
            steps=600_000,
            envs=16,
            hidden=(128, 128),
            capacity=600_000,
            weight_decay=0.05,
            lookahead=2,
            updates=48,
            target_rate=0.03,
            bins=27,
            priority=0.6,
            exploration=0.06,
            final_epsilon=0.01,
            persistence=0.0,
            episode_steps=1000,
            test_episodes=16,
            keep_replay=True,
            resumable=True,
        )

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> QNetwork:
        if not (self.bins and self.discrete(actions).count <= MOST_JOINT_ACTIONS):
            return super().new_network(features, actions, rng)
        layers = MLP([features, *self.hidden, (1 + actions.count) * self.bins], rng)
        return QNetwork(Histogram(layers, self.bins))

    def start(self, network: QNetwork, features: int, actions: Actions) -> LearnerState:
        capacity = self.capacity or int(np.clip(1e8 // (8 * features), 8_000, 200_000))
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
            losses, errors = self.losses(network, target, rows)
            return jnp.mean(weights * losses) + penalty(network), errors

        def descend(carry: PyTree, batch: PyTree) -> tuple[PyTree, Array]:
            network, target, moments = carry
            gradients, errors = jax.grad(loss, has_aux=True)(network, target, batch)
            network, moments = adam_step(network, gradients, moments, rate, self.weight_decay)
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

    def losses(self, network: QNetwork, target: QNetwork, rows: Transitions) -> tuple[Array, Array]:
        """Each row's loss, and its temporal-difference error."""
        body = network.body
        if not isinstance(body, Histogram):
            # The online network chooses the next action, and the target network values it.
            onward = target.chosen(rows.next_features, network.act(rows.next_features))
            goals = rows.returns + rows.discounts * onward
            errors = network.chosen(rows.features, rows.actions) - goals
            return optax.huber_loss(errors), errors
        logits = body.logits(rows.features)
        values = jax.lax.stop_gradient(body.values(logits))
        taken = jax.nn.one_hot(rows.actions, values.shape[-1])
        value = jnp.sum(values * taken, -1)
        goals = rows.returns + rows.discounts * target.value(rows.next_features)
        goals -= self.action_gap * (values.max(-1) - value)
        chosen = jnp.sum(logits * taken[..., None], -2)
        return optax.softmax_cross_entropy(chosen, body.spread(goals)), value - goals
