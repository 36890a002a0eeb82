"""Families of environments, mostly other people's, each with a reference return.

They need `pip install box2d pygame-ce gym-electric-motor`, which are not dependencies of shiftrl.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy.ndimage import map_coordinates

import shiftrl
from shiftrl.envs import mujoco


@dataclass(frozen=True)
class Family:
    """`make` takes one parameter. `reference` is the return of a controller that is told it."""

    make: Callable[[float], gymnasium.Env]
    values: tuple[float, ...]
    target: float
    reference: Callable[[float], float] | None = None

    @property
    def sources(self):
        return {str(value): partial(self.make, value) for value in self.values}

    def random_return(self, value):
        space = self.make(value).action_space
        space.seed(0)
        return shiftrl.evaluate(lambda _: space.sample(), self.make(value)).mean


def fitted(name, seed, folder, steps=None):
    """AdaRL on a family's sources. It is kept in `folder`, so a stopped benchmark goes on."""
    path = Path(folder, f"{name}-seed-{seed}" + (f"-steps-{steps}" if steps else ""))
    if not path.exists():
        began = time.process_time()
        agent = shiftrl.AdaRL(seed=seed, steps=steps).fit(FAMILIES[name].sources)
        agent.save(path)
        seconds, spent = time.process_time() - began, agent.curve.steps[-1]
        print(f"{path.name}: {spent:,} training steps in {seconds:.0f} CPU s", file=sys.stderr)
    return shiftrl.load(path)


def lander(gravity):
    return gymnasium.make("LunarLander-v3", gravity=gravity)


def lander_heuristic(gravity):
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return shiftrl.evaluate(partial(heuristic, lander(gravity)), lander(gravity)).mean


def pendulum(gain):
    env = gymnasium.make("Pendulum-v1")
    return wrappers.TransformAction(env, lambda action: gain * action, env.action_space)


def best_swing_up(gain):
    """The mean return of optimal control with the whole state and no delay, on a grid."""
    cells = 121
    angle, speed = np.meshgrid(np.linspace(-np.pi, np.pi, cells), np.linspace(-8, 8, cells))
    torque = np.linspace(-2, 2, 5)[:, None, None] * gain
    faster = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
    turned = (angle + 0.05 * faster + np.pi) % (2 * np.pi)
    reached = np.array([(faster + 8) / 16, turned / (2 * np.pi)]) * (cells - 1)
    value = np.zeros_like(angle)
    for _ in range(200):
        value = map_coordinates(value, reached, order=1).max(0) - angle**2 - 0.1 * speed**2
    return value[np.abs(speed) <= 1].mean()


def pendulum_without_velocity(gain):
    angle = gymnasium.spaces.Box(-1, 1, (2,))
    return wrappers.TransformObservation(pendulum(gain), lambda seen: seen[:2], angle)


class Late(gymnasium.Wrapper):
    """Each action takes effect `steps` later."""

    def __init__(self, env, steps):
        super().__init__(env)
        self.steps = steps

    def reset(self, **options):
        self.waiting = deque([np.zeros(self.action_space.shape, np.float32)] * self.steps)
        return super().reset(**options)

    def step(self, action):
        self.waiting.append(np.array(action))
        return super().step(self.waiting.popleft())


def late_pendulum(gain):
    return Late(pendulum(gain), steps=3)


def motor(flux):
    import gym_electric_motor

    parameters = {"motor_parameter": {"psi_e": flux}}
    env = gym_electric_motor.make("Cont-CC-PermExDc-v0", motor=parameters, visualization=())
    return wrappers.TimeLimit(env, 200)


def deadbeat(flux):
    """The voltage that brings the current to its reference in one step."""
    plant = motor(flux).unwrapped.physical_system
    speed, _, most_current, _, most_voltage = plant.limits
    resistance, inductance = (plant.electrical_motor.motor_parameter[key] for key in ("r_a", "l_a"))
    decay = np.exp(-plant.tau * resistance / inductance)

    def control(observation):
        (omega, _, current, _, _), (wanted,) = observation
        drive = resistance * most_current * (wanted - decay * current) / (1 - decay)
        return np.clip([(drive + flux * omega * speed) / most_voltage], -1, 1)

    return shiftrl.evaluate(control, motor(flux), episodes=5).mean


def altered(task, attribute, value):
    env = gymnasium.make(task)
    setattr(env.unwrapped, attribute, value)
    return env


def built_in(name, key, value):
    return gymnasium.make(f"shiftrl/{name}-v0", **{key: value})


def braking_at(goal):
    """Push towards the goal from where the point would coast to."""

    def control(observation):
        miss = goal - observation[0] - 0.5 * observation[1]
        return 1 + int(np.sign(miss)) * (abs(miss) > 0.05)

    return shiftrl.evaluate(control, built_in("MovingGoal", "goal", goal)).mean


GAINS = (-1.0, -0.6, 0.6, 1.0)
FAMILIES = {
    "lander": Family(lander, (-4.0, -6.5, -9.0, -11.5), -10.0, lander_heuristic),
    "no-velocity": Family(pendulum_without_velocity, GAINS, 0.8, best_swing_up),
    "late": Family(late_pendulum, GAINS, 0.8, best_swing_up),
    "motor": Family(motor, (0.10, 0.14, 0.18, 0.22), 0.165, deadbeat),
    "acrobot": Family(partial(altered, "Acrobot-v1", "LINK_MASS_2"), (0.6, 0.9, 1.2, 1.5), 1.05),
    "mountain-car": Family(
        partial(altered, "MountainCar-v0", "force"), (8e-4, 1.1e-3, 1.4e-3, 1.7e-3), 1.25e-3
    ),
    "reacher": Family(partial(mujoco.make, "Reacher-v5"), (0.5, 0.8, 1.2, 1.6), 1.0),
    "pendulum-gain": Family(
        partial(built_in, "PendulumGain", "gain"),
        (-1.5, -1.0, -0.5, 0.5, 1.0, 1.5),
        0.75,
        best_swing_up,
    ),
    "moving-goal": Family(
        partial(built_in, "MovingGoal", "goal"), (-2, -1, 0, 1, 2), 0.5, braking_at
    ),
    "cartpole": Family(
        partial(built_in, "Cartpole", "gravity"), (5, 10, 20, 30, 40), 15, lambda _: 3000
    ),
}
