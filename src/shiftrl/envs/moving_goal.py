"""A point on a line that must reach a goal which it cannot see."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.envs import refuse_rendering

WALL = 4.0

State = Float[Array, " 2"]


@final
class MovingGoal(Dynamics):
    """Push left, coast or push right. The reward is minus the distance to `goal`."""

    goal: float = 0.0

    def reset(self, key: PRNGKeyArray) -> State:
        return jnp.array([jax.random.uniform(key, minval=-3, maxval=3), 0.0])

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        position, velocity = state
        moved = jnp.stack(
            [jnp.clip(position + 0.1 * velocity, -WALL, WALL), 0.9 * velocity + 0.2 * (action - 1)]
        )
        return moved, -jnp.abs(position - self.goal), jnp.zeros((), bool)

    def observe(self, key: PRNGKeyArray, state: State) -> State:
        return state


def make(goal: float = 0.0, render_mode: str | None = None) -> CompiledEnv:
    refuse_rendering(render_mode)
    bound = np.array([WALL, 2.5], np.float32)
    return CompiledEnv(
        MovingGoal(goal), spaces.Box(-bound, bound), spaces.Discrete(3), ("position", "velocity")
    )
