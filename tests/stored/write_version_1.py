"""Wrote the folder `version-1`. It runs only at commit 120d6e0, the release of that format.

Each agent comes with a target's log, the policy adapted to it, and what that policy did.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import shiftrl
from shiftrl import experiments, lifelong
from shiftrl.methods import adarl, make_method, mql
from shiftrl.report import write_report

HOME = Path(__file__).parent / "version-1"
adarl.REMEMBERED_ROWS, mql.KEPT_ROWS = 1000, 200  # To keep the files small.


def family(name, key, values, **fixed):
    make = partial(gymnasium.make, f"shiftrl/{name}-v0", **fixed)
    return {f"{key} {value}": partial(make, **{key: value}) for value in values}


def keep(name, agent, target, whole=True):
    log = shiftrl.collect(target(), 50, seed=1)
    policy = agent.adapt(log)
    if whole:
        agent.save(HOME / name / "agent")
    policy.save(HOME / name / "policy")
    seen = shiftrl.collect(target(), 100, seed=2)
    rewards, state, actions = np.append(0, seen.rewards), None, []
    for row, first in enumerate(seen.episode_starts):
        action, state = policy.predict(seen.observations[row], state, first, reward=rewards[row])
        actions.append(np.asarray(action).tolist())
    columns = ("observations", "actions", "rewards", "next_observations", "terminations")
    arrays = {f"log_{column}": getattr(log, column) for column in columns}
    arrays |= {"seen": seen.observations, "starts": seen.episode_starts, "rewards": rewards[:-1]}
    np.savez_compressed(HOME / name / "data.npz", **arrays)
    expected = {"actions": actions}
    if isinstance(agent, shiftrl.AdaRL):
        expected["verdict"] = str(policy.verdict)
        expected["change_factors"] = policy.change_factors.tolist()
        expected["explanation"] = agent.explanation.to_dict()
    (HOME / name / "expected.json").write_text(json.dumps(expected))


def target(*arguments, **fixed):
    return next(iter(family(*arguments, **fixed).values()))


if __name__ == "__main__":
    goals, goal = family("MovingGoal", "goal", (-2, -1, 1, 2)), target("MovingGoal", "goal", [0.5])
    keep("discrete", shiftrl.AdaRL(steps=400_000).fit(goals), goal)

    pendulums = family("PendulumGain", "gain", (-1, 0.6, 1), continuous=True)
    agent = shiftrl.AdaRL(steps=60_000, learner=shiftrl.SAC(hidden=(32, 32))).fit(pendulums)
    keep("continuous", agent, target("PendulumGain", "gain", [0.8], continuous=True))

    agent = shiftrl.AdaRL(steps=200_000).fit(family("CartpolePixels", "gain", (-1, 0.5, 1)))
    keep("image", agent, target("CartpolePixels", "gain", [0.75]))

    learner = shiftrl.DQN(envs=2, capacity=500, hidden=(16,), test_episodes=2, episode_steps=10)
    perception = shiftrl.MiSSVAE(history=2, updates=10)
    agent = shiftrl.AdaRL(steps=300, learner=learner, perception=perception, imagination=0.0)
    agent.fit(family("Pong", "orientation", (0, 180)))
    keep("sprites", agent, target("Pong", "orientation", [90]))

    for name in ("pooled", "history", "cavia", "pearl", "mql", "pnn", "psm"):
        agent = make_method(name, steps=20_000, **({"most_columns": 1} if name == "pnn" else {}))
        keep(name, agent.fit(goals), goal)

    lakes = [gymnasium.make("FrozenLake-v1", success_rate=rate) for rate in (0.9, 0.7, 0.8)]
    *earlier, last = map(lifelong.MDP.from_gymnasium, lakes)
    expected = {}
    for cls in (lifelong.SafeRMax, lifelong.LRMax, lifelong.MaxQInit, lifelong.RMax):
        agent = cls(gamma=0.9)
        lifelong.run(agent, earlier, episodes=200, steps=30, seed=0)
        agent.save(HOME / "tabular" / cls.__name__)
        result = lifelong.run(agent, [last], episodes=200, steps=30, seed=1)
        expected[cls.__name__] = result.discounted_returns.tolist()
    (HOME / "tabular" / "expected.json").write_text(json.dumps(expected))

    runs = {
        "transfer-run": {
            "environment": "moving-goal",
            "methods": ["adarl", "oracle"],
            "seeds": 1,
            "steps": 20_000,
            "episodes": 5,
            "sources": {"left": {"goal": -1.0}, "right": {"goal": 1.0}},
            "targets": {"middle": {"goal": 0.0}},
        },
        "lifelong-run": experiments.load("tight", seeds=1).resolved()
        | {"methods": ["safe-rmax", "rmax"], "episodes": 20, "settings": {}},
    }
    for name, spec in runs.items():
        experiments.run(spec, HOME / name)
        write_report(HOME / name)
        for rebuilt in ("report.html", ".lock"):
            (HOME / name / rebuilt).unlink(missing_ok=True)
        for rebuilt in ("tables", "checkpoints"):
            shutil.rmtree(HOME / name / rebuilt, ignore_errors=True)
