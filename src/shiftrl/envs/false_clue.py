"""A point that must come to rest at the origin, seen beside a shade that tempts a learner."""

from typing import final

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.envs import refuse_rendering
from shiftrl.envs.moving_goal import WALL, MovingGoal, State


@final
class FalseClue(Dynamics):
    """`shade` is observed and affects nothing. `bonus` is added to every reward.

    The best policy is the same in all domains. But where the sources' shades go with their
    bonuses, the shade predicts the return, and a learner of values comes to rely on it.
    """

    shade: float = 0.0
    bonus: float = 0.0

    def reset(self, key: PRNGKeyArray) -> State:
        return MovingGoal().reset(key)

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        state, reward, terminated = MovingGoal().step(key, state, action)
        return state, reward + self.bonus, terminated

    def observe(self, key: PRNGKeyArray, state: State) -> Float[Array, " 3"]:
        return jnp.append(state, self.shade)


def make(shade: float = 0.0, bonus: float = 0.0, render_mode: str | None = None) -> CompiledEnv:
    refuse_rendering(render_mode)
    bound = np.array([WALL, 2.5, np.inf], np.float32)
    return CompiledEnv(
        FalseClue(shade, bonus),
        spaces.Box(-bound, bound),
        spaces.Discrete(3),
        ("position", "velocity", "shade"),
    )
