"""DQN with replay and a target network: the AdaRL paper's Algorithm 1."""

from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.behaviour import Dithered
from shiftrl.control.learner import Learner, LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import QNetwork
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions, Choices


@final
@stored
@dataclass(frozen=True, kw_only=True)
class DQN(Learner):
    """Double DQN with multi-step returns. It makes `updates` gradient steps after each rollout."""

    hidden: tuple[int, ...] = (64, 64)
    capacity: int = 200_000
    batch_size: int = 256
    updates: int = 8
    lookahead: int = 5
    target_rate: float = 0.02
    learning_rate: float = 1e-3
    final_epsilon: float = 0.05
    persistence: float = 0.25

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> QNetwork:
        if not isinstance(actions, Choices):
            raise InputError(f"DQN needs discrete actions, got {actions}")
        return QNetwork.new(features, self.hidden, actions.count, rng)

    def start(self, network: QNetwork, features: int, actions: Actions) -> LearnerState:
        replay = Replay.empty(Transitions.blank(self.capacity, features, actions))
        return LearnerState(network, (network, start_adam(network), replay))

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Dithered:
        epsilon = anneal(1.0, self.final_epsilon, progress / 0.2)
        return Dithered(state.network, epsilon, actions, self.persistence)

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        target, moments, replay = state.rest
        replay = replay.add(*multi_step(experience, self.discount, self.lookahead))
        rate = self.learning_rate * anneal(1.0, 0.05, progress)

        def descend(carry: PyTree, batch: Transitions) -> tuple[PyTree, None]:
            network, target, moments = carry
            gradients = jax.grad(double_q_loss)(network, target, batch)
            network, moments = adam_step(network, gradients, moments, rate)
            target = optax.incremental_update(network, target, self.target_rate)
            return (network, target, moments), None

        batches = replay.sample(key, (self.updates, self.batch_size))
        (network, *rest), _ = jax.lax.scan(descend, (state.network, target, moments), batches)
        return LearnerState(network, (*rest, replay))


def double_q_loss(network: QNetwork, target: QNetwork, batch: Transitions) -> Array:
    """The online network chooses the next action, and the target network values it."""
    onward = target.chosen(batch.next_features, network.act(batch.next_features))
    goal = batch.returns + batch.discounts * onward
    return jnp.mean(optax.huber_loss(network.chosen(batch.features, batch.actions), goal))
