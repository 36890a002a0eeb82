"""One fitted Pong agent, adapted to changes that its sources never showed.

    shiftrl run pong-orientation --out runs/orientation
    python benchmarks/pong.py runs/orientation [CASE ...] [--games 30]

Each case adapts from 50 random transitions and then plays whole games. With no case named, all are
run. For a `pong-reward` run it first prints how theta_r ranks the sources.
"""

import argparse
import time
from functools import partial

import gymnasium
import numpy as np
from scipy import stats

from shiftrl.control.evaluation import evaluate
from shiftrl.experiments.results import Results

CASES = {
    "yellow": {"colour": "yellow"},
    "white": {"colour": "white"},
    "size-3": {"size": 3},
    "size-9": {"size": 9},
    "noise-1": {"noise": 1.0},
    "noise-2.75": {"noise": 2.75},
    "together": {"orientation": 90, "colour": "yellow", "noise": 2.75},
    "sticky": {"orientation": 90, "sticky": 0.25},
}


def rank_bonuses(results):
    bonuses = [arguments.get("bonus", 0) for arguments in results.spec.sources.values()]
    if np.ptp(bonuses) == 0:
        return
    found = results.agent().explanation
    print("changed:", sorted(found.changed))
    factors = np.array([found.change_factors[name] for name in results.spec.sources])
    for name, values in zip(found.factor_names, factors.T, strict=True):
        rho = stats.spearmanr(values, bonuses).statistic
        print(f"{name}: {values.round(2)} for bonuses {bonuses}, Spearman {rho:+.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("run")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--games", type=int, default=30)
    options = parser.parse_args()
    results = Results.open(options.run)
    rank_bonuses(results)
    agent = results.agent()
    for case in options.cases or CASES:
        make = partial(gymnasium.make, "shiftrl/Pong-v0", **results.spec.arguments | CASES[case])
        began = time.process_time()
        policy = agent.adapt(make)
        seconds = time.process_time() - began
        returns = evaluate(policy, make, options.games, seed=1_000_000).returns
        print(
            f"{case:11} {returns.mean():6.2f} ± {returns.std():4.2f}  worst {returns.min():3.0f}  "
            f"{policy.verdict}, adapted in {seconds:.2f} CPU s",
            flush=True,
        )


if __name__ == "__main__":
    main()
