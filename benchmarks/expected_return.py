"""How well `expected_return` and the verdict foretell the return: `expected_return.py FOLDER`.

Each family has 9 targets drawn within its sources' range, and 3 up to a fifth of it outside. The
way is the gap from random actions to the family's reference. Agents that get a hundredth to a
tenth of the usual steps show whether a bad policy is called good.
"""

import sys
from functools import cache, partial

import numpy as np
from families import FAMILIES, fitted

import shiftrl

NAMES = ("lander", "no-velocity", "late", "motor", "pendulum-gain", "moving-goal", "cartpole")
SEEDS, INSIDE, OUTSIDE = 3, 9, 3
LEGAL = {"lander": (-11.99, -0.5), "cartpole": (0.5, np.inf)}


def targets(name, seed):
    values, rng = FAMILIES[name].values, np.random.default_rng([seed, NAMES.index(name)])
    beyond = rng.uniform(0.05, 0.2, OUTSIDE)
    places = np.append(rng.random(INSIDE), np.where(rng.random(OUTSIDE) < 0.5, -beyond, 1 + beyond))
    return np.clip(min(values) + places * np.ptp(values), *LEGAL.get(name, (None, None))).tolist()


@cache
def bounds(name, value):
    return FAMILIES[name].random_return(value), FAMILIES[name].reference(value)


def score(agent, name, value, draw):
    """The verdict, whether the interval holds, its width, and the return, as shares of the way."""
    target = partial(FAMILIES[name].make, value)
    policy = agent.adapt(shiftrl.collect(target(), 50, draw))
    mean = shiftrl.evaluate(policy, target, seed=1000 + draw).mean
    (low, high), (random, reference) = policy.expected_return, bounds(name, value)
    way = reference - random
    print(
        f"  {name} {value:.3g}: {policy.verdict}, {mean:.4g} in {low:.4g} to {high:.4g}", flush=True
    )
    return policy.verdict, low <= mean <= high, (high - low) / way, (mean - random) / way


def calibration(folder, seed):
    rows = []
    for name in NAMES:
        agent = fitted(name, seed, folder)
        for index, value in enumerate(targets(name, seed)):
            rows.append((*score(agent, name, value, 100 * seed + len(rows)), index < INSIDE))
    verdicts, held, widths, shares, inside = map(np.array, zip(*rows, strict=True))
    trusted, good = verdicts == "interpolating", inside & (shares >= 0.8)
    print(
        f"seed {seed}: {len(rows)} targets; the interval holds in {held.mean():.0%}, with a median "
        f"width of {np.median(widths):.0%}; the worst interpolating policy gets "
        f"{shares[trusted].min():.0%} of the way; {trusted[good].sum()} of the {good.sum()} in "
        "range that get 80% are interpolating",
        flush=True,
    )


def undertrained(folder):
    for name in NAMES:
        discrete = FAMILIES[name].make(FAMILIES[name].target).action_space.shape == ()
        usual = (shiftrl.PQN() if discrete else shiftrl.SAC()).steps
        for steps in (usual // 100, usual // 30, usual // 10):
            verdict, *_, share = score(
                fitted(name, 0, folder, steps), name, FAMILIES[name].target, 0
            )
            print(f"{name}, {steps:,} steps: {verdict}, {share:.0%} of the way", flush=True)


if __name__ == "__main__":
    for part in sys.argv[2:] or (*range(SEEDS), "undertrained"):
        undertrained(sys.argv[1]) if part == "undertrained" else calibration(sys.argv[1], int(part))
