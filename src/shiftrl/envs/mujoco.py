"""Gymnasium's MuJoCo tasks with changed masses, joints or motors. They need the extra `mujoco`."""

import warnings
from importlib.util import find_spec
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from shiftrl._errors import InputError


def make(
    task: str = "InvertedPendulum-v5",
    gain: float = 1.0,
    mass: float = 1.0,
    *,
    inertia: float | None = None,
    damping: float = 1.0,
    dead_motor: int | None = None,
    **settings: Any,
) -> gymnasium.Env:
    """`task` with its actuators' forces, bodies' masses and joints' damping times these factors.

    A negative `gain` is a motor wired backwards. The moments of `inertia` follow `mass` unless
    they have a factor of their own. Motors count from 0. Other `settings` go to `gymnasium.make`.
    """
    inertia = mass if inertia is None else inertia
    for name, factor in {"mass": mass, "inertia": inertia, "damping": damping}.items():
        if not factor > 0:
            raise InputError(
                f"{name} is a factor on the task's own and must be positive, got {factor}"
            )
    if find_spec("mujoco") is None:
        raise InputError("MuJoCo tasks need the extra `mujoco`: pip install '.[mujoco]'")
    import mujoco

    # MuJoCo would print a model's warnings for each copy, and write them to a file.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(warnings.warn)
    try:
        robot = gymnasium.make(task, **settings)
    finally:
        mujoco.set_mju_user_warning(handler)
    return Rescaled(robot, gain, mass, inertia, damping, dead_motor)


@final
class Rescaled(gymnasium.Wrapper, RecordConstructorArgs):
    """Gymnasium copies a robot by building the stock one again, so a wrapper keeps the change."""

    def __init__(
        self,
        env: gymnasium.Env,
        gain: float,
        mass: float,
        inertia: float,
        damping: float,
        dead_motor: int | None,
    ) -> None:
        factors: dict[str, Any] = {
            "gain": gain,
            "mass": mass,
            "inertia": inertia,
            "damping": damping,
        }
        RecordConstructorArgs.__init__(self, **factors, dead_motor=dead_motor)
        gymnasium.Wrapper.__init__(self, env)
        self._factors, self._dead_motor = factors, dead_motor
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
        if self._dead_motor is not None:
            if self._dead_motor not in range(model.nu):
                raise InputError(f"dead_motor must be 0 to {model.nu - 1}, got {self._dead_motor}")
            model.actuator_gear[self._dead_motor] = 0
        model.actuator_gear[:] *= self._factors["gain"]
        model.body_mass[:] *= self._factors["mass"]
        model.body_inertia[:] *= self._factors["inertia"]
        model.dof_damping[:] *= self._factors["damping"]
        # The contact solver works from constants that MuJoCo derives from the masses.
        mujoco.mj_setConst(model, robot.data)

        if model.nq == model.njnt and np.prod(robot.observation_space.shape) == 2 * model.njnt:
            joints = [model.joint(index).name for index in range(model.njnt)]
            robot.state_names = (*joints, *(f"{joint}_velocity" for joint in joints))
