"""The networks that learners train. They take any number of leading batch axes."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl._storage import stored

Features = Float[Array, "*batch features"]


class Network(eqx.Module):
    """What a learner leaves behind: enough to act and to value a state."""

    @abstractmethod
    def act(self, features: Features) -> Array:
        """The best action."""

    @abstractmethod
    def sample(self, features: Features, key: PRNGKeyArray) -> Array:
        """An action with the learner's own kind of randomness."""

    def value(self, features: Features) -> Float[Array, "*batch"]:
        """The discounted return of acting well, in the learner's reward scale."""
        raise NotImplementedError(f"a {type(self).__name__} keeps no values")

    def rebased(self, matrix: Float[Array, "new old"], offset: Float[Array, " old"]) -> Self:
        """This function on new features, given that the old are `new @ matrix + offset`."""
        raise NotImplementedError(f"a {type(self).__name__} cannot change its features")


class Body(eqx.Module):
    """The layers of a network."""

    @abstractmethod
    def __call__(self, inputs: Features) -> Float[Array, "*batch outputs"]: ...

    def rebased(self, matrix: Float[Array, "new old"], offset: Float[Array, " old"]) -> Self:
        """As `Network.rebased`."""
        raise NotImplementedError(f"a {type(self).__name__} cannot change its features")


@final
@stored
class MLP(Body):
    """Hidden layers with layer norm and ReLU. Without the norm, Q-learning often diverges."""

    weights: list[Array]
    biases: list[Array]
    gains: list[Array]
    shifts: list[Array]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator) -> None:
        # NumPy draws the weights, because JAX would compile a program for every shape.
        def uniform(inputs: int, *shape: int) -> Array:
            return jnp.asarray(rng.uniform(-1, 1, shape).astype(np.float32) / inputs**0.5)

        self.weights = [uniform(inputs, inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.biases = [uniform(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.gains = [jnp.asarray(np.ones(size, np.float32)) for size in sizes[1:-1]]
        self.shifts = [jnp.asarray(np.zeros(size, np.float32)) for size in sizes[1:-1]]

    def __call__(self, inputs: Features) -> Float[Array, "*batch outputs"]:
        hidden = inputs.reshape(-1, inputs.shape[-1])
        for weight, bias, gain, shift in zip(
            self.weights, self.biases, self.gains, self.shifts, strict=False
        ):
            # Centring the weights centres the outputs, and is cheaper than doing it per row.
            hidden = hidden @ (weight - weight.mean(1, keepdims=True)) + (bias - bias.mean())
            spread = jnp.mean(hidden**2, -1, keepdims=True)
            hidden = jax.nn.relu(hidden * jax.lax.rsqrt(spread + 1e-5) * gain + shift)
        return (hidden @ self.weights[-1] + self.biases[-1]).reshape(*inputs.shape[:-1], -1)

    def rebased(self, matrix: Float[Array, "new old"], offset: Float[Array, " old"]) -> "MLP":
        """As `Network.rebased`. Any inputs after the features are left alone."""
        read, rest = np.split(np.asarray(self.weights[0]), [len(offset)])
        weight = np.concatenate([np.asarray(matrix) @ read, rest]).astype(np.float32)
        bias = (np.asarray(self.biases[0]) + np.asarray(offset) @ read).astype(np.float32)
        return eqx.tree_at(lambda mlp: (mlp.weights[0], mlp.biases[0]), self, (weight, bias))


@final
@stored
class QNetwork(Network):
    """Duelling action values: one output for the state, and one advantage for each action."""

    body: Body

    @classmethod
    def new(
        cls, features: int, hidden: Sequence[int], actions: int, rng: np.random.Generator
    ) -> "QNetwork":
        return cls(MLP([features, *hidden, 1 + actions], rng))

    def __call__(self, features: Features) -> Float[Array, "*batch actions"]:
        outputs = self.body(features)
        advantages = outputs[..., 1:]
        return outputs[..., :1] + advantages - advantages.mean(-1, keepdims=True)

    def chosen(self, features: Features, actions: Array) -> Float[Array, "*batch"]:
        values = self(features)
        return jnp.sum(values * jax.nn.one_hot(actions, values.shape[-1]), -1)

    def act(self, features: Features) -> Array:
        return jnp.argmax(self.body(features)[..., 1:], -1)

    def sample(self, features: Features, key: PRNGKeyArray) -> Array:
        values = self(features)
        greedy = jax.nn.one_hot(jnp.argmax(values, -1), values.shape[-1])
        return jax.random.categorical(key, jnp.log(0.95 * greedy + 0.05 / values.shape[-1]))

    def value(self, features: Features) -> Float[Array, "*batch"]:
        return self(features).max(-1)

    def rebased(self, matrix: Array, offset: Array) -> "QNetwork":
        return QNetwork(self.body.rebased(matrix, offset))
