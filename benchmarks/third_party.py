"""AdaRL's defaults on other people's environments: `third_party.py FOLDER [FAMILY...]`.

Each of 3 seeds is adapted from 5 draws of 50 random transitions, and scored over 30 episodes.
"""

import sys
from functools import partial

import numpy as np
from families import FAMILIES, fitted

import shiftrl

SEEDS, DRAWS = 3, 5

if __name__ == "__main__":
    for name in sys.argv[2:] or ("lander", "no-velocity", "late", "motor"):
        family, means = FAMILIES[name], []
        target = partial(family.make, family.target)
        for seed in range(SEEDS):
            agent = fitted(name, seed, sys.argv[1])
            policies = [agent.adapt(shiftrl.collect(target(), 50, draw)) for draw in range(DRAWS)]
            means.append([shiftrl.evaluate(each, target, seed=1000).mean for each in policies])
            found, verdicts = agent.explanation, {str(each.verdict) for each in policies}
            print(
                f"{name}, seed {seed}: {np.round(means[-1], 2)}, {verdicts}, expected "
                f"{np.round(policies[0].expected_return, 2)}, factors {found.factor_names}, "
                f"history {found.history}, discount {agent.policies[-1].discount}",
                file=sys.stderr,
            )
        reference = family.reference and round(family.reference(family.target), 2)
        print(
            f"{name}: mean {np.mean(means):.2f}, worst {np.min(means):.2f}, "
            f"random {family.random_return(family.target):.2f}, reference {reference}",
            flush=True,
        )
