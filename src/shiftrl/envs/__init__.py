"""Benchmark families. They register with Gymnasium by string, so that nothing heavy is loaded."""

import gymnasium

from shiftrl._errors import InputError

FAMILIES: dict[str, str] = {}
"""The Gymnasium id of each built-in family, by the name that experiment files use."""


def refuse_rendering(render_mode: str | None) -> None:
    """Tools pass `render_mode=None` to every environment, whether or not it can draw."""
    if render_mode is not None:
        raise InputError(f"this environment does not render, but got render_mode={render_mode!r}")


def _register(family: str, name: str, entry_point: str, horizon: int | None = None) -> None:
    FAMILIES[family] = f"shiftrl/{name}-v0"
    gymnasium.register(FAMILIES[family], f"shiftrl.envs.{entry_point}", max_episode_steps=horizon)


_register("cartpole", "Cartpole", "cartpole:make", horizon=3000)
_register("pendulum-gain", "PendulumGain", "pendulum:make", horizon=200)
_register("distracted-pendulum", "DistractedPendulum", "distracted:make", horizon=200)
_register("moving-goal", "MovingGoal", "moving_goal:make", horizon=200)
_register("false-clue", "FalseClue", "false_clue:make", horizon=100)
_register("oven", "Oven", "thermal:Oven", horizon=300)
_register("tight", "Tight", "grids:tight")
_register("four-rooms", "FourRooms", "grids:four_rooms")
_register("grid", "Grid", "grids:GridEnv")
_register("bandit", "Bandit", "bandit:BanditEnv")
_register("cartpole-pixels", "CartpolePixels", "cartpole_pixels:make", horizon=3000)
_register("atari", "Atari", "atari:make", horizon=27_000)
_register("pong", "Pong", "atari:make_pong", horizon=27_000)
