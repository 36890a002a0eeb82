"""The pendulum of varying gain, among many signals that a policy does not need."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl._errors import InputError
from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.envs import refuse_rendering
from shiftrl.envs.pendulum import STATE_NAMES, Pendulum

State = Float[Array, " states"]


@final
class DistractedPendulum(Dynamics):
    """Each distractor is noisy, and settles towards a level. None acts on the pendulum.

    In turn, those levels are `drift`, `coupling` × the pendulum's speed, the action, and `offset`.
    """

    pendulum: Pendulum
    drift: float
    coupling: float
    offset: float
    distractors: int = eqx.field(static=True)

    def reset(self, key: PRNGKeyArray) -> State:
        own, others = jax.random.split(key)
        noise = jax.random.normal(others, (self.distractors,))
        return jnp.concatenate([self.pendulum.reset(own), 0.5 * noise])

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        moved, reward, terminated = self.pendulum.step(key, state[:2], action)
        levels = jnp.array([self.drift, self.coupling * state[1] / 4, action - 1.0, self.offset])
        noise = jax.random.normal(key, (self.distractors,))
        others = 0.8 * state[2:] + 0.2 * jnp.resize(levels, noise.shape) + 0.3 * noise
        return jnp.concatenate([moved, others]), reward, terminated

    def observe(self, key: PRNGKeyArray, state: State) -> Array:
        return jnp.concatenate([self.pendulum.observe(key, state[:2]), state[2:]])


def make(
    gain: float = 1.0,
    drift: float = 0.0,
    coupling: float = 1.0,
    offset: float = 0.0,
    distractors: int = 32,
    render_mode: str | None = None,
) -> CompiledEnv:
    refuse_rendering(render_mode)
    if distractors < 1:
        raise InputError(f"distractors must be at least 1, got {distractors}")
    return CompiledEnv(
        DistractedPendulum(Pendulum(gain), drift, coupling, offset, distractors),
        spaces.Box(-np.inf, np.inf, (len(STATE_NAMES) + distractors,)),
        spaces.Discrete(3),
        STATE_NAMES + tuple(f"distractor_{index}" for index in range(distractors)),
    )
