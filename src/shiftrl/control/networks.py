"""The networks that learners train. They take any number of leading batch axes."""

import math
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
from shiftrl.data.spaces import combination, digits

MOST_JOINT_ACTIONS = 32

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
@stored("mlp")
class MLP(Body):
    """Hidden layers with ReLU. Without layer `norm`, Q-learning with no target often diverges."""

    weights: list[Array]
    biases: list[Array]
    gains: list[Array]
    shifts: list[Array]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, norm: bool = True) -> None:
        # NumPy draws the weights, because JAX would compile a program for every shape.
        def uniform(inputs: int, *shape: int) -> Array:
            return jnp.asarray(rng.uniform(-1, 1, shape).astype(np.float32) / inputs**0.5)

        self.weights = [uniform(inputs, inputs, outputs) for inputs, outputs in pairwise(sizes)]
        self.biases = [uniform(inputs, outputs) for inputs, outputs in pairwise(sizes)]
        normed = sizes[1:-1] if norm else []
        self.gains = [jnp.asarray(np.ones(size, np.float32)) for size in normed]
        self.shifts = [jnp.asarray(np.zeros(size, np.float32)) for size in normed]

    def __call__(self, inputs: Features) -> Float[Array, "*batch outputs"]:
        hidden = inputs.reshape(-1, inputs.shape[-1])
        for layer, (weight, bias) in enumerate(zip(self.weights[:-1], self.biases, strict=False)):
            if self.gains:
                # Centring the weights centres the outputs, and is cheaper than doing it per row.
                hidden = hidden @ (weight - weight.mean(1, keepdims=True)) + (bias - bias.mean())
                spread = jnp.mean(hidden**2, -1, keepdims=True)
                hidden *= jax.lax.rsqrt(spread + 1e-5)
                hidden = jax.nn.relu(hidden * self.gains[layer] + self.shifts[layer])
            else:
                hidden = jax.nn.relu(hidden @ weight + bias)
        return (hidden @ self.weights[-1] + self.biases[-1]).reshape(*inputs.shape[:-1], -1)

    def rebased(self, matrix: Float[Array, "new old"], offset: Float[Array, " old"]) -> "MLP":
        """As `Network.rebased`. Any inputs after the features are left alone."""
        read, rest = np.split(np.asarray(self.weights[0]), [len(offset)])
        weight = np.concatenate([np.asarray(matrix) @ read, rest]).astype(np.float32)
        bias = (np.asarray(self.biases[0]) + np.asarray(offset) @ read).astype(np.float32)
        return eqx.tree_at(lambda mlp: (mlp.weights[0], mlp.biases[0]), self, (weight, bias))


@final
@stored("q-network")
class QNetwork(Network):
    """Duelling action values: one output for the state, and one advantage for each action.

    With several `branches`, an action is one choice from each, and their advantages add up
    (Tavakoli et al., 2018). None stands for one branch with all the outputs.
    """

    body: Body
    branches: tuple[int, ...] | None = eqx.field(static=True, default=None)

    @classmethod
    def new(
        cls, features: int, hidden: Sequence[int], sizes: tuple[int, ...], rng: np.random.Generator
    ) -> "QNetwork":
        # Choices may interact, so few combinations each get a value of their own.
        if len(sizes) == 1 or math.prod(sizes) <= MOST_JOINT_ACTIONS:
            return cls(MLP([features, *hidden, 1 + math.prod(sizes)], rng))
        return cls(MLP([features, *hidden, 1 + sum(sizes)], rng), sizes)

    def __call__(self, features: Features) -> Float[Array, "*batch actions"]:
        """The value of every action, for a network with one branch."""
        value, (advantages,), _ = self._parts(features)
        return value[..., None] + advantages

    def chosen(self, features: Features, actions: Array) -> Float[Array, "*batch"]:
        value, branches, sizes = self._parts(features)
        choices = jnp.unstack(digits(actions, sizes), axis=-1)
        for advantages, choice, size in zip(branches, choices, sizes, strict=True):
            value += jnp.sum(advantages * jax.nn.one_hot(choice, size), -1)
        return value

    def best(self, features: Features) -> tuple[Array, Float[Array, "*batch"]]:
        """The best action and its value."""
        value, branches, sizes = self._parts(features)
        choices = jnp.stack([each.argmax(-1) for each in branches], -1)
        return combination(choices, sizes), value + sum(each.max(-1) for each in branches)

    def act(self, features: Features) -> Array:
        return self.best(features)[0]

    def sample(self, features: Features, key: PRNGKeyArray) -> Array:
        best, count = self.act(features), math.prod(self._parts(features)[2])
        whether, which = jax.random.split(key)
        random = jax.random.randint(which, best.shape, 0, count)
        return jnp.where(jax.random.bernoulli(whether, 0.05, best.shape), random, best)

    def value(self, features: Features) -> Float[Array, "*batch"]:
        return self.best(features)[1]

    def rebased(self, matrix: Array, offset: Array) -> "QNetwork":
        return QNetwork(self.body.rebased(matrix, offset), self.branches)

    def _parts(self, features: Features) -> tuple[Array, list[Array], tuple[int, ...]]:
        """The state's value, each branch's centred advantages, and the branches' sizes."""
        outputs = self.body(features)
        sizes = self.branches or (outputs.shape[-1] - 1,)
        branches = jnp.split(outputs[..., 1:], np.cumsum(sizes)[:-1], -1)
        return outputs[..., 0], [each - each.mean(-1, keepdims=True) for each in branches], sizes
