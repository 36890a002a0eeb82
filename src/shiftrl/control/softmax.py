"""Stochastic policies over discrete actions that read a task's code beside the state."""

from typing import Any, final

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl._storage import stored
from shiftrl.control.behaviour import Behaviour
from shiftrl.control.networks import MLP, Features, Network


@final
@stored("softmax-actor")
class SoftmaxActor(Network):
    """Its features are a state, then a code."""

    logits: MLP

    @property
    def actions(self) -> int:
        return len(self.logits.biases[-1])

    def log_probabilities(self, features: Features) -> Float[Array, "*batch actions"]:
        return jax.nn.log_softmax(self.logits(features))

    def act(self, features: Features) -> Array:
        return jnp.argmax(self.logits(features), -1)

    def sample(self, features: Features, key: PRNGKeyArray) -> Array:
        return jax.random.categorical(key, self.logits(features))


@final
class SourceCoded(Network):
    """`weights.actor` with the codes inferred in training. A code's number follows the state."""

    weights: Any
    codes: Float[Any, "numbers code"]

    def act(self, features: Features) -> Array:
        return self.weights.actor.act(self._coded(features))

    def sample(self, features: Features, key: PRNGKeyArray) -> Array:
        return self.weights.actor.sample(self._coded(features), key)

    def _coded(self, features: Features) -> Features:
        states = len(self.weights.actor.logits.weights[0]) - self.codes.shape[-1]
        return with_code(features[..., :states], self.codes[features[..., states].astype(int)])


@final
class Coded(Behaviour):
    """An actor with its own code in each environment. A `temperature` of zero makes it greedy.

    The state is at the front of the features. With probability ε the action is uniform.
    """

    actor: SoftmaxActor
    codes: Float[Array, "envs code"]
    epsilon: Float[Array, "*envs"] | float = 0.0
    temperature: float = 1.0

    def noise(self, key: PRNGKeyArray, length: int, envs: int) -> tuple[Array, Array]:
        draws = jax.random.uniform(key, (length, envs, 1 + self.actor.actions), minval=1e-9)
        return draws[..., 0] < self.epsilon, -jnp.log(-jnp.log(draws[..., 1:]))

    def __call__(self, features: Array, noise: tuple[Array, Array]) -> Array:
        explores, gumbel = noise
        states = len(self.actor.logits.weights[0]) - self.codes.shape[-1]
        logits = self.actor.logits(with_code(features[:, :states], self.codes))
        return jnp.argmax(logits * ~explores[:, None] + self.temperature * gumbel, -1)


def with_code(states: Float[Array, "*batch states"], code: Float[Array, "... code"]) -> Features:
    code = jnp.broadcast_to(code, (*states.shape[:-1], code.shape[-1]))
    return jnp.concatenate([states, code], -1)
