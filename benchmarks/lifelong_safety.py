"""SafeRMax's return ÷ RMax's in a changed task: `lifelong_safety.py prize|search [FIRST_SEED]`.

`search` draws 500 sequences of grids: three alike, and then one with a change.
"""

import sys

import numpy as np

from shiftrl import lifelong
from shiftrl.envs.grids import GridEnv

SEQUENCES = 500
CHANGES = ("added goal", "moved goal", "rare prize", "door", "rare door", "slip")


def grid(size, start, slip, pays, wage=0.0, prize=None, door=None):
    """Every step pays `wage`, or what `pays` gives its cell. No episode terminates.

    A `prize` is (state, action, chance) and pays 1. A `door` is that and where it leads.
    """
    cells = np.full(size * size, ".")
    cells[start] = "S"
    env = GridEnv(["".join(row) for row in cells.reshape(size, size)], slip)
    for state, actions in enumerate(env.P):
        for action, outcomes in enumerate(actions):
            rows = [(chance, to, pays.get(to, wage), False) for chance, to, *_ in outcomes]
            for special in (each for each in (prize, door) if each and each[:2] == (state, action)):
                chance, to = special[2], special[-1]
                rare = [
                    (p * chance, *((end, 1.0) if prize else (to, pays.get(to, wage))), False)
                    for p, end, *_ in rows
                ]
                rows = [(p * (1 - chance), *rest) for p, *rest in rows] + rare
            outcomes[:] = rows
    return lifelong.MDP.from_gymnasium(env)


def ratio(old, new, episodes, steps, seeds):
    taught = lifelong.SafeRMax()
    lifelong.run(taught, [old] * 3, episodes, steps)
    safe, plain = (
        np.mean(
            [
                run.discounted_returns
                for run in lifelong.run_seeds(agent, [new], episodes, steps, seeds)
            ]
        )
        for agent in (taught, lifelong.RMax())
    )
    return safe / plain if plain > 0 else np.inf


def prize():
    """A 15×15 grid pays 0.02 a step. Then one action beside the start sometimes pays 1."""
    plain = {"size": 15, "start": 0, "slip": 0.0, "pays": {}, "wage": 0.02}
    for chance in (0.1, 0.2, 0.3, 0.5):
        found = ratio(grid(**plain), grid(**plain, prize=(1, 3, chance)), 2000, 50, 50)
        print(f"chance {chance}: {found:.2f}")


def draw(rng):
    size, change = int(rng.integers(4, 13)), rng.choice(CHANGES)
    start, goal, other = rng.choice(size * size, 3, replace=False).tolist()
    pay, wage = rng.uniform(0.05, 1), rng.choice([0, 0.02])
    old = {
        "size": size,
        "start": start,
        "slip": rng.uniform(0, 0.3),
        "pays": {goal: pay},
        "wage": wage,
    }
    place, chance = (other, int(rng.integers(4))), rng.uniform(0.1, 0.5)
    new = {
        "added goal": {"pays": {goal: pay, other: rng.uniform(0.05, 1)}},
        "moved goal": {"pays": {other: pay}},
        "rare prize": {"prize": (*place, chance)},
        "door": {"door": (*place, 1.0, goal)},
        "rare door": {"door": (*place, chance, goal)},
        "slip": {"slip": rng.uniform(0, 0.5)},
    }[change]
    return change, old, old | new, int(rng.choice([200, 500, 2000])), int(rng.choice([10, 20, 50]))


def search(first=0):
    """Each sequence gets 4 seeds. Those under 0.95 get 50, so that luck decides nothing."""
    found = []
    for seed in range(int(first), int(first) + SEQUENCES):
        change, old, new, *length = draw(np.random.default_rng(seed))
        tasks = grid(**old), grid(**new)
        rough = ratio(*tasks, *length, 4)
        found.append((ratio(*tasks, *length, 50) if rough < 0.95 else rough, seed, change))
    for value, seed, change in sorted(found)[:5]:
        print(f"{value:.2f}: sequence {seed}, {change}")
    values = np.array([each[0] for each in found])
    harmed = np.sum(values < 0.85)
    print(f"worst {values.min():.2f}, median {np.median(values):.2f}, {harmed} under 0.85")


if __name__ == "__main__":
    {"prize": prize, "search": search}[sys.argv[1]](*sys.argv[2:])
