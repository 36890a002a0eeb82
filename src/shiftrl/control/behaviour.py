"""Behaviours: how actions are chosen while experience is gathered."""

from abc import abstractmethod
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from shiftrl.control.networks import Network
from shiftrl.data.spaces import Actions, DiscreteActions, combination


class Behaviour(eqx.Module):
    """A way to act in many environments at once.

    Randomness is drawn for a whole rollout beforehand, which is far cheaper than step by step.
    """

    @abstractmethod
    def noise(self, key: PRNGKeyArray, length: int, envs: int) -> PyTree:
        """Arrays with the leading axes [length, envs]."""

    @abstractmethod
    def __call__(self, features: Float[Array, "envs features"], noise: PyTree) -> Array:
        """One action for each environment, given one step's noise."""


@final
class EpsilonGreedy(Behaviour):
    """ε-greedy, for discrete or continuous actions. Without a network it is purely random.

    A share `persistence` of the environments hold each random action for several steps, which
    reaches states that independent draws cancel out of (Dabney et al., 2021). If it does not
    `move`, the random action is the first discrete one, or the middle of a continuous range.
    """

    network: Network | None
    epsilon: Float[ArrayLike, "*envs"]
    actions: Actions = eqx.field(static=True)
    persistence: float = 0.0
    move: bool = True

    def noise(self, key: PRNGKeyArray, length: int, envs: int) -> tuple[Array, Array]:
        width = len(self.actions.categories)
        draws = jax.random.uniform(key, (length + 1, envs, 1 + width))
        persists, duration = draws[-1, :, 0] < self.persistence, draws[-1, :, 1]
        hold = jnp.where(persists, 2 ** (1 + 4 * duration).astype(int), 1)
        draws = draws[jnp.arange(length)[:, None] // hold, jnp.arange(envs)]
        explores = draws[..., 0] < self.epsilon
        if isinstance(self.actions, DiscreteActions):
            sizes = self.actions.sizes
            return explores, combination((draws[..., 1:] * np.array(sizes)).astype(int), sizes)
        return explores[..., None], 2 * draws[..., 1:] - 1

    def __call__(self, features: Array, noise: tuple[Array, Array]) -> Array:
        explores, random = noise[0], noise[1] * self.move
        if self.network is None:
            return random
        return jnp.where(explores, random, self.network.act(features))


@final
class Displaced(Behaviour):
    """`inner`, misreading each environment's features by fixed `offsets`.

    It then steers for another place than usual, and so travels where random actions never do.
    """

    inner: Behaviour
    offsets: Float[ArrayLike, "envs features"]

    def noise(self, key: PRNGKeyArray, length: int, envs: int) -> PyTree:
        return self.inner.noise(key, length, envs)

    def __call__(self, features: Array, noise: PyTree) -> Array:
        return self.inner(features + self.offsets, noise)
