"""Gymnasium's MuJoCo tasks with changed masses or motors. They need the extra `mujoco`."""

from importlib.util import find_spec
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shiftrl._errors import InputError


def make(
    task: str = "InvertedPendulum-v5", gain: float = 1.0, mass: float = 1.0, **settings: Any
) -> gymnasium.Env:
    """`task` with every actuator's force times `gain` and every body's mass times `mass`.

    A negative gain is a motor wired backwards. Other `settings` go to `gymnasium.make`.
    """
    if not mass > 0:
        raise InputError(f"mass is a factor on the task's own and must be positive, got {mass}")
    if find_spec("mujoco") is None:
        raise InputError("MuJoCo tasks need the extra `mujoco`: pip install '.[mujoco]'")
    return Rescaled(gymnasium.make(task, **settings), gain, mass)


@final
class Rescaled(gymnasium.Wrapper, RecordConstructorArgs):
    """Gymnasium copies a robot by building the stock one again, so a wrapper keeps the change."""

    def __init__(self, env: gymnasium.Env, gain: float, mass: float) -> None:
        RecordConstructorArgs.__init__(self, gain=gain, mass=mass)
        gymnasium.Wrapper.__init__(self, env)
        self._gain, self._mass = gain, mass
        self._change()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._change()

    def _change(self) -> None:
        import mujoco

        robot: Any = self.unwrapped
        model = getattr(robot, "model", None)
        if not isinstance(model, mujoco.MjModel):
            raise InputError(f"{robot} is not one of Gymnasium's MuJoCo tasks")
        model.actuator_gear[:] *= self._gain
        model.body_mass[:] *= self._mass
        model.body_inertia[:] *= self._mass
        # The contact solver works from constants that MuJoCo derives from the masses.
        mujoco.mj_setConst(model, robot.data)

        if model.nq == model.njnt and np.prod(robot.observation_space.shape) == 2 * model.njnt:
            joints = [model.joint(index).name for index in range(model.njnt)]
            robot.state_names = (*joints, *(f"{joint}_velocity" for joint in joints))
