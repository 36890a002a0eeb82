"""Gymnasium's Pendulum with a motor whose gain, and its sign, differ between domains."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.envs import refuse_rendering

TIME_STEP = 0.05
GRAVITY = 10.0
MAX_SPEED = 8.0
MAX_TORQUE = 2.0
STATE_NAMES = ("cos_angle", "sin_angle", "angular_velocity")

State = Float[Array, " 2"]


@final
class Pendulum(Dynamics):
    """The command is −2, 0 or 2, or anything between if `continuous`; the torque is `gain` × it.

    The reward charges for the command, so that only the dynamics change.
    """

    gain: float = 1.0
    continuous: bool = eqx.field(static=True, default=False)
    gravity: float = GRAVITY

    def reset(self, key: PRNGKeyArray) -> State:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([jnp.pi, 1.0])

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        angle, spin = state
        command = MAX_TORQUE * (jnp.clip(action[0], -1, 1) if self.continuous else action - 1.0)
        from_upright = (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * command**2
        spin += TIME_STEP * (1.5 * self.gravity * jnp.sin(angle) + 3 * self.gain * command)
        spin = jnp.clip(spin, -MAX_SPEED, MAX_SPEED)
        return jnp.stack([angle + TIME_STEP * spin, spin]), -cost, jnp.zeros((), bool)

    def observe(self, key: PRNGKeyArray, state: State) -> Float[Array, " 3"]:
        angle, spin = state
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])


def make(
    gain: float = 1.0,
    continuous: bool = False,
    render_mode: str | None = None,
    gravity: float = GRAVITY,
) -> CompiledEnv:
    refuse_rendering(render_mode)
    bound = np.array([1, 1, MAX_SPEED], np.float32)
    return CompiledEnv(
        Pendulum(gain, continuous, gravity),
        spaces.Box(-bound, bound),
        spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,)) if continuous else spaces.Discrete(3),
        STATE_NAMES,
    )
