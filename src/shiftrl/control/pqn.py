"""PQN: Q(λ) on parallel environments, with no replay and no target network (Gallici, 2025)."""

from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from shiftrl._storage import stored
from shiftrl.control.learner import LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import QNetwork
from shiftrl.control.q_learning import Penalty, QLearner, no_penalty
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions


@final
@stored("pqn")
@dataclass(frozen=True, kw_only=True)
class PQN(QLearner):
    """The default learner for discrete actions. `trace_decay` is λ."""

    epochs: int = 2
    minibatches: int = 4
    trace_decay: float = 0.9

    def start(self, network: QNetwork, features: int, actions: Actions) -> LearnerState:
        return LearnerState(network, start_adam(network))

    def update(
        self,
        state: LearnerState,
        experience: Experience,
        progress: Array,
        key: PRNGKeyArray,
        penalty: Penalty = no_penalty,
    ) -> LearnerState:
        rate = self.learning_rate * anneal(1.0, 0.05, progress)
        best, next_values = state.network.best(experience.features[1:])
        # Whole traces spread news fast while exploring. Later, cutting them at each random action
        # (Watkins) keeps its noise out of the small gaps between the actions' values.
        strays = jnp.roll(experience.actions, -1, axis=0) != best
        targets = lambda_returns(
            experience.rewards,
            next_values,
            experience.terminated,
            experience.ended | (strays & (progress > self.exploration)),
            self.discount,
            self.trace_decay,
        )
        rows = jax.tree.map(
            lambda values: values.reshape(targets.size, *values.shape[2:]),
            (experience.features[:-1], experience.actions, targets, experience.valid),
        )

        def loss(network: QNetwork, batch: PyTree) -> Array:
            features, actions, targets, valid = batch
            errors = optax.huber_loss(network.chosen(features, actions), targets)
            return jnp.mean(valid * errors) + penalty(network)

        def descend(state: LearnerState, chosen: Array) -> tuple[LearnerState, None]:
            gradients = jax.grad(loss)(state.network, [values[chosen] for values in rows])
            return LearnerState(*adam_step(state.network, gradients, state.rest, rate)), None

        # Extra experience makes more minibatches, not larger ones.
        size = self.envs * self.rollout_length // self.minibatches
        order = jax.random.permutation(key, targets.size)[: targets.size - targets.size % size]
        # Later epochs cut the same order at other places, which saves sorting again.
        epochs = [jnp.roll(order, epoch * size // self.epochs) for epoch in range(self.epochs)]
        return jax.lax.scan(descend, state, jnp.stack(epochs).reshape(-1, size))[0]


def lambda_returns(
    rewards: Float[Array, "length *envs"],
    next_values: Float[Array, "length *envs"],
    terminated: Bool[Array, "length *envs"],
    ended: Bool[Array, "length *envs"],
    discount: float,
    trace_decay: float,
) -> Float[Array, "length *envs"]:
    """Q(λ) targets. A trace stops where `ended`, and bootstraps there unless `terminated`."""

    def back(later: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, next_value, terminated, ended = row
        onward = next_value + trace_decay * ~ended * (later - next_value)
        target = reward + discount * ~terminated * onward
        return target, target

    rows = (rewards, next_values, terminated, ended)
    return jax.lax.scan(back, next_values[-1], rows, reverse=True)[1]
