"""The AdaRL paper's modified Cartpole, with optional states that a policy does not need."""

import math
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

TIME_STEP = 0.02
FORCE = 10.0
POLE_MASS = 0.1
HALF_LENGTH = 0.5
POSITION_LIMIT = 5.0
ANGLE_LIMIT = math.radians(45)
STATE_NAMES = ("position", "velocity", "angle", "angular_velocity")
MAX_DISTRACTORS = 6

State = Float[Array, " states"]


@final
class Cartpole(Dynamics):
    """Gymnasium's equations with wider limits. `gain` multiplies the force and may be negative.

    The distractors are noisy and affect neither the cart nor the pole. In order, they follow
    nothing, the action, the angle, the distractor before, `drift`, and the velocity.
    """

    gravity: float = 9.8
    cart_mass: float = 1.0
    gain: float = 1.0
    drift: float = 0.0
    distractors: int = eqx.field(static=True, default=0)

    def reset(self, key: PRNGKeyArray) -> State:
        return jax.random.uniform(key, (4 + self.distractors,), minval=-0.05, maxval=0.05)

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        _, velocity, angle, spin = state[:4]
        direction = 2.0 * action - 1.0
        sin, cos, mass = jnp.sin(angle), jnp.cos(angle), self.cart_mass + POLE_MASS
        push = (FORCE * self.gain * direction + POLE_MASS * HALF_LENGTH * spin**2 * sin) / mass
        inertia = HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / mass)
        spin_rate = (self.gravity * sin - cos * push) / inertia
        acceleration = push - POLE_MASS * HALF_LENGTH * spin_rate * cos / mass
        moved = state[:4] + TIME_STEP * jnp.stack([velocity, acceleration, spin, spin_rate])
        terminated = (jnp.abs(moved[0]) > POSITION_LIMIT) | (jnp.abs(moved[2]) > ANGLE_LIMIT)

        if self.distractors:
            spare = jnp.pad(state[4:], (0, MAX_DISTRACTORS - self.distractors))
            causes = [0.0, direction, jnp.tanh(4 * angle), spare[2], self.drift, jnp.tanh(velocity)]
            noise = jax.random.normal(key, spare.shape)
            spare = 0.8 * spare + 0.2 * jnp.array(causes) + 0.1 * noise
            moved = jnp.concatenate([moved, spare[: self.distractors]])
        return moved, jnp.ones(()), terminated

    def observe(self, key: PRNGKeyArray, state: State) -> State:
        return state


def make(
    gravity: float = 9.8,
    cart_mass: float = 1.0,
    gain: float = 1.0,
    drift: float = 0.0,
    distractors: int = 0,
    render_mode: str | None = None,
) -> CompiledEnv:
    refuse_rendering(render_mode)
    if cart_mass <= 0:
        raise InputError(f"cart_mass must be positive, got {cart_mass}")
    if distractors not in range(MAX_DISTRACTORS + 1):
        raise InputError(f"distractors must be 0 to {MAX_DISTRACTORS}, got {distractors}")
    return CompiledEnv(
        Cartpole(gravity, cart_mass, gain, drift, distractors),
        spaces.Box(-np.inf, np.inf, (4 + distractors,)),
        spaces.Discrete(2),
        STATE_NAMES + tuple(f"distractor_{index}" for index in range(distractors)),
    )
