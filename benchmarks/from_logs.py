"""Policies from logs alone: `from_logs.py FOLDER [ovens|no-dither|gap|interval]...`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from fleets import FLEETS, SEEDS, fitted, kept, summary
from ovens import references

from shiftrl.methods.oracle import Oracle
from shiftrl.methods.pooled import Pooled


def ovens(folder, name="oven"):
    """With no target data: the share of the way from the logs' controller to the expert."""
    fleet = FLEETS[name]
    agents = [fitted(name, seed, folder) for seed in SEEDS]
    for target in fleet.targets:
        cautious, tuned, expert = references(target, Path(folder))
        returns = np.array([fleet.score(agent.adapt(), target) for agent in agents])
        verdicts = [str(agent.adapt(fleet.log(target, 300, 99)).verdict) for agent in agents]
        print(
            f"{name} {target}: {summary(returns, '.0f')}; of the way, "
            f"{summary((returns - cautious) / (expert - cautious))}. Cautious PI {cautious:.0f}, "
            f"best PI {tuned:.0f}, expert {expert:.0f}. From 300 rows of it: {verdicts}",
            flush=True,
        )


def gap(folder):
    """The share of the way from a pooled policy to an oracle, both of which have simulators."""
    for name in ("pendulum", "pendulum-continuous", "moving-goal"):
        fleet = FLEETS[name]

        def mean_return(policy_for, fleet=fleet):
            return np.mean([fleet.score(policy_for(each), each) for each in fleet.targets])

        def yardstick(method, target, name=name, fleet=fleet):
            sources = {str(each): partial(fleet.make, each) for each in fleet.machines}
            label = f"{name}-{type(method).__name__}" + f"-{target}" * method.trains_on_target
            return kept(
                Path(folder, label), lambda: method.fit(sources).adapt(partial(fleet.make, target))
            )

        def adapted(agent, target, fleet=fleet):
            return agent.adapt(fleet.log(target, 50, 99))

        pooled, oracle = (mean_return(partial(yardstick, each)) for each in (Pooled(), Oracle()))
        agents = [fitted(name, seed, folder) for seed in SEEDS]
        for rows, adapt in ((50, adapted), (0, lambda agent, _: agent.adapt())):
            returns = np.array([mean_return(partial(adapt, agent)) for agent in agents])
            print(
                f"{name}, {rows} target rows: {summary(returns, '.0f')}; of the gap, "
                f"{summary((returns - pooled) / (oracle - pooled))}. "
                f"Pooled {pooled:.0f}, oracle {oracle:.0f}",
                flush=True,
            )


def interval(folder):
    """How often `expected_return` holds the mean of 100 episodes, in 10 targets of each family."""
    for seed in SEEDS:
        rng, rows = np.random.default_rng(seed), []
        for name in ("oven", "pendulum-continuous", "moving-goal"):
            fleet, agent = FLEETS[name], fitted(name, seed, folder)
            for draw in range(10):
                target = fleet.between(rng)
                policy = agent.adapt(fleet.log(target, 50, 100 + draw))
                mean, (low, high) = fleet.score(policy, target, 100), policy.expected_return
                rows.append((low <= mean <= high, (high - low) / abs(mean)))
                where = f"{name} {np.round(target, 3)}"
                print(f"  {where}: {policy.verdict}, {mean:.0f} in {low:.0f} to {high:.0f}")
        held, widths = np.transpose(rows)
        print(
            f"seed {seed}: it holds in {held.sum():.0f} of {len(held)}, with a median width of "
            f"{np.median(widths):.0%} of the return",
            flush=True,
        )


if __name__ == "__main__":
    no_dither = partial(ovens, name="oven-no-dither")
    parts = {"ovens": ovens, "no-dither": no_dither, "gap": gap, "interval": interval}
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
