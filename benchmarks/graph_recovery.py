"""How well `AdaRL.fit` recovers Cartpole's graph among six distractors, and how fast it adapts."""

import statistics
import sys
import time
from functools import partial

import gymnasium
import numpy as np
from systems import edge_scores

import shiftrl

GRAVITIES = (5, 10, 20, 30, 40)
DRIFTS = (0.5, -1, 1, 0, -0.5)
NEEDED = {"position", "velocity", "angle", "angular_velocity"}
PARENTS = {
    "position": ["velocity"],
    "velocity": ["angle", "angular_velocity", "action"],
    "angle": ["angular_velocity"],
    "angular_velocity": ["angle", "action"],
    "distractor_1": ["action"],
    "distractor_2": ["angle"],
    "distractor_3": ["distractor_2"],
    "distractor_5": ["velocity"],
    "terminated": ["position", "angle"],
}
EDGES = {(cause, effect) for effect, causes in PARENTS.items() for cause in causes}
CHANGED = {"velocity", "angular_velocity", "distractor_4"}

cartpole = partial(gymnasium.make, "shiftrl/Cartpole-v0", distractors=6)


def adapt_milliseconds(agent):
    data, times = shiftrl.collect(cartpole(gravity=15), steps=50), []
    for _ in range(21):
        start = time.perf_counter()
        agent.adapt(data)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    sources = {
        f"gravity {gravity}": partial(cartpole, gravity=gravity, drift=drift)
        for gravity, drift in zip(GRAVITIES, DRIFTS, strict=True)
    }
    print("seed, precision, recall, s_min exact, s_min whole, changes exact, θ in order")
    rows = []
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 10):
        agent = shiftrl.AdaRL(seed=seed).fit(sources)
        found = agent.explanation
        steps = np.diff([factors[0] for factors in found.change_factors.values()])
        states = found.minimal_states
        exact = states == NEEDED, states >= NEEDED, found.changed == CHANGED, all(steps > 0)
        rows.append([*edge_scores(found.edges, EDGES), *exact])
        print(seed, *np.round(rows[-1], 3), flush=True)
    print("mean", *np.mean(rows, axis=0).round(3))
    print(f"warm adapt: {adapt_milliseconds(agent):.1f} ms")
