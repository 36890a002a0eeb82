"""A fleet of ovens under a cautious PI controller, and the best that can be done in one."""

from itertools import product

import gymnasium
import numpy as np
from scipy.optimize import linprog

import shiftrl
from shiftrl.envs.thermal import PIController

FLEET = ((60, 0.03), (70, 0.055), (80, 0.035), (95, 0.05), (110, 0.03), (120, 0.045))
"""Each oven's power and loss."""


def oven(settings):
    return gymnasium.make("shiftrl/Oven-v0", power=settings[0], loss=settings[1])


def expert(env, horizon=30):
    """Model predictive control that reads the true parameters and the hidden state."""
    plant = env.unwrapped

    def ahead(chamber, element, heats, room):
        path = []
        for heat in heats:
            element += plant.response * (heat - element)
            chamber += plant.loss * (room + plant.power * element - chamber)
            path.append(chamber)
        return np.array(path[plant.delay :])

    eye = np.eye(horizon)
    response = np.array([ahead(0, 0, [0] * plant.delay + list(row), 0) for row in eye]).T
    # The unknowns are the heats, then the errors' positive and negative parts.
    costs, errors = np.repeat([0, 1, 1], horizon), np.hstack([response, -eye, eye])
    bounds = [(0, 1)] * horizon + [(0, None)] * (2 * horizon)

    def control(_):
        cold = ahead(plant.chamber, plant.element, [*plant.on_the_way] + [0] * horizon, plant.room)
        return linprog(costs, A_eq=errors, b_eq=plant.setpoint - cold, bounds=bounds).x[:1]

    return control


def references(settings, folder):
    """The returns of the cautious controller, of the best PI for this very oven, and the expert."""
    env, path = oven(settings), folder / f"references-{settings[0]}-{settings[1]}.txt"

    def score(controller):
        return shiftrl.evaluate(controller, env).mean

    if not path.exists():
        tunings = product(np.geomspace(0.015, 0.12, 7), np.geomspace(15, 120, 5))
        best = max(score(PIController(*tuning)) for tuning in tunings)
        np.savetxt(path, [score(PIController()), best, score(expert(env))])
    return np.loadtxt(path)
