"""The model's free-running error on the cascaded tanks: `tanks.py dataBenchmark.csv`.

The data are by Schoukens, Mattsson, Wigren and Noël (2016), at nonlinearbenchmark.org. The two halves
of the estimation record are the sources. The run gets the test record's first level, and its pump.
"""

import sys

import numpy as np

import shiftrl
from shiftrl.data.domain import as_sources
from shiftrl.methods.dataset import gather
from shiftrl.model.model import fit_model


def free_run(model, first, pump):
    layout, factors = (
        model.layout,
        model.fit.factors.mean(1)[model.fit.mechanisms.masks.block, None],
    )
    window, levels = layout.window.begin(first, pump[0]), [first]
    for action in pump[:-1]:
        mean, _ = model.fit.mechanisms(layout.inputs(window, action)[None, None], factors)
        levels.append(layout.outcome(window, np.asarray(mean)[:, 0])[0])
        window = layout.window.advance(window, action, levels[-1])
    return np.array(levels)


if __name__ == "__main__":
    pump, test_pump, level, test_level = np.loadtxt(
        sys.argv[1], delimiter=",", skiprows=1, usecols=range(4), unpack=True
    )[..., None]
    log = shiftrl.Trajectories(level[:-1], pump[:-1], np.zeros(len(level) - 1), level[1:])
    halves = {"first": log[: len(log) // 2], "second": log[len(log) // 2 :]}
    errors = []
    for seed in range(3):
        dataset = gather(as_sources(halves), None, seed)
        model = fit_model(dataset.states, dataset.window, seed, members=shiftrl.AdaRL.members)
        errors.append(
            np.sqrt(np.mean((free_run(model, test_level[0], test_pump) - test_level) ** 2))
        )
        print(
            f"seed {seed}: {errors[-1]:.3f} V, with a history of {model.explanation.history}",
            model.explanation.changed,
            model.layout.momentum,
            np.sqrt(np.mean((free_run(model, level[0], pump) - level) ** 2)),
        )
    print(f"root-mean-square error: mean {np.mean(errors):.3f} V, worst {max(errors):.3f} V")
