"""Environments written in JAX, and their Gymnasium face."""

import os
from abc import abstractmethod
from typing import Any, final

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax._src import xla_bridge
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from shiftrl import _compilation
from shiftrl._errors import InputError
from shiftrl.data.spaces import read_action_space

_forked_from_jax: list[bool] = []
"""Holds True in a child that inherited JAX's locks, but not the threads that would free them."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked_from_jax.append(bool(xla_bridge._backends)))


class Dynamics(eqx.Module):
    """One domain as pure functions of a single state.

    Numeric fields are the domain's parameters. They are traced, so that all the domains of a
    family share one compiled program. Whatever changes a shape is a static field.
    """

    @abstractmethod
    def reset(self, key: PRNGKeyArray) -> PyTree:
        """Draw a start state."""

    @abstractmethod
    def step(
        self, key: PRNGKeyArray, state: PyTree, action: Array
    ) -> tuple[PyTree, Float[Array, ""], Bool[Array, ""]]:
        """The next state, the reward, and whether the episode has terminated.

        A discrete action counts from zero. A continuous one is flat and runs from −1 to 1.
        """

    @abstractmethod
    def observe(self, key: PRNGKeyArray, state: PyTree) -> Array:
        """What the agent sees of `state`."""

    def truncates(self, state: PyTree) -> Bool[Array, ""]:
        """Whether the episode is cut short in `state`, apart from any time limit."""
        return jnp.zeros((), bool)


@final
class CompiledEnv(gymnasium.Env):
    """`Dynamics` as a Gymnasium environment. Methods train on it without leaving `jit`."""

    def __init__(
        self,
        dynamics: Dynamics,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        state_names: tuple[str, ...] | None = None,
    ) -> None:
        self.dynamics = jax.tree.map(lambda value: np.asarray(value, np.float32), dynamics)
        self.observation_space = observation_space
        self.action_space = action_space
        self.state_names = state_names
        self.state: PyTree = None
        self._actions = read_action_space(action_space)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if any(_forked_from_jax):
            raise InputError(
                "JAX cannot run in a forked process; use SyncVectorEnv, or give AsyncVectorEnv "
                'context="spawn"'
            )
        super().reset(seed=seed)
        self.state, observation = _reset(self.dynamics, self._draw_seed())
        return np.array(observation), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state, observation, outcome = _step(
            self.dynamics, self._draw_seed(), self.state, self._actions.encode([action])[0]
        )
        reward, terminated, truncated = np.asarray(outcome).tolist()
        return np.array(observation), reward, bool(terminated), bool(truncated), {}

    def _draw_seed(self) -> np.uint32:
        return self.np_random.integers(2**32, dtype=np.uint32)


@_compilation.single_precision
@jax.jit
def _reset(dynamics: Dynamics, seed: Array) -> tuple[PyTree, Array]:
    reset_key, observe_key = jax.random.split(jax.random.key(seed))
    state = dynamics.reset(reset_key)
    return state, dynamics.observe(observe_key, state)


@_compilation.single_precision
@jax.jit
def _step(
    dynamics: Dynamics, seed: Array, state: PyTree, action: Array
) -> tuple[PyTree, Array, Array]:
    step_key, observe_key = jax.random.split(jax.random.key(seed))
    state, reward, terminated = dynamics.step(step_key, state, action)
    outcome = jnp.stack([reward, terminated, dynamics.truncates(state)])
    return state, dynamics.observe(observe_key, state), outcome
