import numpy as np

from shiftrl.data.trajectories import Trajectories
from shiftrl.model.model import fit_model
from shiftrl.model.window import Window


def test_sources_that_each_have_a_fault_of_their_own_stay_apart():
    rng, logs = np.random.default_rng(0), {}
    for dead in range(4):
        states, actions = rng.normal(size=(2000, 1)), rng.uniform(-1, 1, (2000, 4))
        reached = 0.5 * states + np.delete(actions, dead, axis=1).sum(1, keepdims=True)
        logs[f"motor {dead}"] = Trajectories(states, actions, -(states[:, 0] ** 2), reached)
    found = fit_model(logs, Window.guess(list(logs.values())), seed=0).explanation
    # The corners of a regular tetrahedron need three axes.
    assert found.factor_names == ("dynamics_1", "dynamics_2", "dynamics_3")
