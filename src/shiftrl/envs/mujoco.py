"""Gymnasium's MuJoCo tasks with changed masses or motors. They need the extra `mujoco`."""

from typing import Any

import gymnasium
import numpy as np

from shiftrl._errors import InputError


def make(
    task: str = "InvertedPendulum-v5", gain: float = 1.0, mass: float = 1.0, **settings: Any
) -> gymnasium.Env:
    """`task` with every actuator's force times `gain` and every body's mass times `mass`.

    A negative gain is a motor wired backwards. Other `settings` go to `gymnasium.make`.
    """
    if not mass > 0:
        raise InputError(f"mass is a factor on the task's own and must be positive, got {mass}")
    try:
        import mujoco
    except ModuleNotFoundError as error:
        raise InputError("MuJoCo tasks need `pip install 'shiftrl[mujoco]'`") from error
    env = gymnasium.make(task, **settings)
    robot: Any = env.unwrapped
    if not isinstance(getattr(robot, "model", None), mujoco.MjModel):
        raise InputError(f"{task} is not one of Gymnasium's MuJoCo tasks")

    model = robot.model
    model.actuator_gear[:] *= gain
    model.body_mass[:] *= mass
    model.body_inertia[:] *= mass
    # The contact solver works from constants that MuJoCo derives from the masses.
    mujoco.mj_setConst(model, robot.data)

    if model.nq == model.njnt and np.prod(robot.observation_space.shape) == 2 * model.njnt:
        joints = [model.joint(index).name for index in range(model.njnt)]
        robot.state_names = (*joints, *(f"{joint}_velocity" for joint in joints))
    return env
