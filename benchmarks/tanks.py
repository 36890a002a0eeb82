"""The model's free-running error on the cascaded tanks: `tanks.py dataBenchmark.csv`.

The data are by Schoukens, Mattsson, Wigren and Noël (2016). The halves of the estimation record are
the sources. The run gets the test record's first level, and its pump.
"""

import sys

import numpy as np

import shiftrl
from shiftrl.data.domain import as_sources
from shiftrl.methods.dataset import gather
from shiftrl.model.free_running import Runs, free_run
from shiftrl.model.model import fit_model


def simulate(model, first, pump):
    layout, mechanisms = model.layout, model.fit.mechanisms
    factors = model.fit.factors.mean(1)[mechanisms.masks.block, None]
    windows, actions = layout.window.begin(first[None], pump[0]), pump[:-1, None]
    levels = free_run(mechanisms, layout, Runs(windows, factors, actions, np.zeros_like(actions)))
    return np.vstack([first, levels[:, 0]])


if __name__ == "__main__":
    pump, test_pump, level, test_level = np.loadtxt(
        sys.argv[1], delimiter=",", skiprows=1, usecols=range(4), unpack=True
    )[..., None]
    log = shiftrl.Trajectories(level[:-1], pump[:-1], np.zeros(len(level) - 1), level[1:])
    halves = {"first": log[: len(log) // 2], "second": log[len(log) // 2 :]}
    errors = []
    for seed in range(3):
        dataset = gather(as_sources(halves), None, seed)
        settings = {"members": shiftrl.AdaRL.members, "free_running": True}
        model = fit_model(dataset.states, dataset.window, seed, **settings)
        misses = simulate(model, test_level[0], test_pump) - test_level
        errors.append(np.sqrt(np.mean(misses**2)))
        print(f"seed {seed}: {errors[-1]:.3f} V, with a history of {model.explanation.history}")
    print(f"root-mean-square error: mean {np.mean(errors):.3f} V, worst {max(errors):.3f} V")
