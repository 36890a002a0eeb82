"""Logs of four fleets, and agents that are fitted to them with no simulator."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from ovens import FLEET, oven

import shiftrl
from shiftrl.envs.thermal import PIController

SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Fleet:
    """`make` takes a machine's settings. With no `dither` for a PI controller, logs are random."""

    make: Callable
    machines: tuple
    targets: tuple
    rows: int
    dither: float | None = None

    def log(self, settings, rows, seed):
        controller = None if self.dither is None else PIController(dither=self.dither, seed=seed)
        return shiftrl.collect(self.make(settings), rows, seed, controller)

    def logs(self, seed):
        rows = self.rows // len(self.machines)
        return {
            f"machine {index}": self.log(settings, rows, 10 * seed + index)
            for index, settings in enumerate(self.machines)
        }

    def score(self, policy, settings, episodes=30):
        return shiftrl.evaluate(policy, partial(self.make, settings), episodes).mean

    def between(self, rng):
        """The settings of a machine somewhere between two of the fleet's."""
        one, other = rng.choice(self.machines, 2, replace=False)
        return (one + rng.random() * (other - one)).tolist()


def pendulum(continuous, gain):
    return gymnasium.make("shiftrl/PendulumGain-v0", gain=gain, continuous=continuous)


def moving_goal(goal):
    return gymnasium.make("shiftrl/MovingGoal-v0", goal=goal)


GAINS, NEW_OVENS = (-1.5, -1.0, -0.5, 0.5, 1.0, 1.5), ((75, 0.04), (100, 0.04))
FLEETS = {
    "oven": Fleet(oven, FLEET, NEW_OVENS, 18_000, dither=0.08),
    "oven-no-dither": Fleet(oven, FLEET, NEW_OVENS, 18_000, dither=0.0),
    "pendulum": Fleet(partial(pendulum, False), GAINS, (-0.75, 0.75), 12_000),
    "pendulum-continuous": Fleet(partial(pendulum, True), GAINS, (-0.75, 0.75), 12_000),
    "moving-goal": Fleet(moving_goal, (-2.0, -1.0, 0.0, 1.0, 2.0), (-1.5, 0.5), 12_000),
}


def kept(path, make):
    """The agent or policy that `make` gives. It is kept, so that a stopped benchmark goes on."""
    if not Path(path).exists():
        began = time.process_time()
        make().save(path)
        print(f"{Path(path).name}: {time.process_time() - began:.0f} CPU s", file=sys.stderr)
    return shiftrl.load(path)


def fitted(name, seed, folder):
    logs = FLEETS[name].logs(seed)
    return kept(Path(folder, f"{name}-logs-{seed}"), lambda: shiftrl.AdaRL(seed=seed).fit(logs))


def summary(values, form=".0%"):
    return f"mean {np.mean(values):{form}}, worst {np.min(values):{form}}"
