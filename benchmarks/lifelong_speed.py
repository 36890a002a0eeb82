"""CPU time and memory of the lifelong agents, and of `solve` beside its peers.

    python benchmarks/lifelong_speed.py [tight] [large] [solve]

`solve` needs `pip install pymdptoolbox`. Compilation is left out of every figure.
"""

import resource
import sys
import time
from functools import partial
from unittest import mock

import numpy as np
from scipy import sparse

from shiftrl import experiments, lifelong
from shiftrl.envs.grids import tight
from shiftrl.experiments.lifelong_cells import environments

ACCURACY = 1e-6


def timed(work, repeats=1):
    """The median CPU seconds of `work`, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return np.median(seconds), result


def play(make, tasks, *duration):
    return lifelong.run(make(), tasks, *duration)


def time_tight():
    envs = environments(experiments.load("tight"), "tight", seed=0)
    tasks = [lifelong.MDP.from_gymnasium(env) for env in envs]
    print("15 tight tasks of 2,000 episodes, median of 5")
    for name, make in {
        "RMax": lifelong.RMax,
        "SafeRMax": lifelong.SafeRMax,
        "LRMax(0.1)": partial(lifelong.LRMax, d_max=0.1),
        "LRMax(0.1), as published": partial(lifelong.LRMax, d_max=0.1, memory=1, refute=False),
        "LRMax, no prior": lifelong.LRMax,
    }.items():
        play(make, tasks[:2])
        print(f"  {name:26}{timed(partial(play, make, tasks), 5)[0]:7.3f} CPU s")


def time_large():
    print("Two tasks of 16M steps on a 100×100 grid, building the tables included")
    for name, make in {
        "RMax": lifelong.RMax,
        "SafeRMax": lifelong.SafeRMax,
        "LRMax(0.1)": partial(lifelong.LRMax, d_max=0.1),
    }.items():
        play(make, [lifelong.MDP.from_gymnasium(tight(5))] * 2)

        def work(make=make):
            grids = tight(100, 0.05, [0.9] * 3), tight(100, 0.08, [0.95] * 3)
            return play(make, map(lifelong.MDP.from_gymnasium, grids), 80_000, 200)

        seconds, result = timed(work)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        second = result.returns[1].mean()
        print(f"  {name:12}{seconds:6.1f} CPU s, peak {peak:.0f} MB, task 2 returns {second:.1f}")


def random_task(n_states=10_000, n_actions=4, branching=5):
    random, pairs = np.random.default_rng(0), n_states * n_actions
    probabilities = random.dirichlet(np.ones(branching), pairs).ravel()
    places = np.arange(pairs).repeat(branching), random.integers(n_states, size=pairs * branching)
    transitions = sparse.csr_array((probabilities, places), shape=(pairs, n_states))
    return lifelong.MDP(transitions, random.random((n_states, n_actions)))


def scipy_value_iteration(matrix, rewards, gamma):
    """Action-major, which makes the maximum fast, and with the same span test as `solve`."""
    values, reach = np.zeros(rewards.shape[1]), gamma / (1 - gamma)
    while True:
        q = rewards + gamma * (matrix @ values).reshape(rewards.shape)
        values, previous = q.max(axis=0), values
        least, most = (values - previous).min(), (values - previous).max()
        if (most - least) * reach <= 2 * ACCURACY:
            return values + reach * (least + most) / 2


def toolbox_value_iteration(matrices, rewards, gamma):
    """Without its input check and iteration bound, which are quadratic in the number of states."""
    from mdptoolbox import mdp

    with mock.patch.object(mdp._util, "check"), mock.patch.object(mdp.ValueIteration, "_boundIter"):
        solver = mdp.ValueIteration(matrices, rewards, gamma, 2 * ACCURACY, max_iter=10**6)
    solver.run()
    # It stops on the span of the last change, which leaves the values off by a constant.
    values = np.array(solver.V)
    change = solver._bellmanOperator(values)[1] - values
    return values + (change.min() + change.max()) / 2 / (1 - gamma)


def time_solve():
    print(f"V* of 10,000 sparse states to {ACCURACY:g}, CPU time, median of 3")
    tasks = {"grid": lifelong.MDP.from_gymnasium(tight(100, 0.1)), "random": random_task()}
    for (name, task), gamma in ((task, gamma) for task in tasks.items() for gamma in (0.9, 0.99)):
        exact = lifelong.solve(task, gamma, tolerance=1e-10).max(axis=1)
        by_action = [sparse.csr_matrix(task.transitions[action::4]) for action in range(4)]
        stacked = sparse.vstack(by_action, format="csr")
        for solver, work in {
            "solve": partial(lifelong.solve, task, gamma, tolerance=ACCURACY),
            "SciPy CSR": partial(scipy_value_iteration, stacked, task.rewards.T.copy(), gamma),
            "pymdptoolbox": partial(toolbox_value_iteration, by_action, task.rewards, gamma),
        }.items():
            seconds, values = timed(work, 3)
            error = np.abs(values.reshape(task.n_states, -1).max(axis=1) - exact).max()
            print(f"  {name:7} γ {gamma:<5} {solver:13}{1000 * seconds:8.1f} ms, error {error:.0e}")


if __name__ == "__main__":
    parts = {"tight": time_tight, "large": time_large, "solve": time_solve}
    for part in sys.argv[1:] or parts:
        parts[part]()
