"""A policy as it runs: `running.py FOLDER [reversal|alarms|onnx]...`, on agents fitted to logs."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
from fleets import FLEETS, SEEDS, fitted, summary

REVERSAL = 100
CHANGE = 5
"""A change must come while the pendulum swings. Once it is balanced, gravity no longer shows."""


class Changing(gymnasium.Wrapper):
    """Gymnasium's own pendulum. From step `CHANGE`, its `after` settings hold."""

    def __init__(self, gain, after):
        super().__init__(gymnasium.make("Pendulum-v1"))
        self.before, self.after = {"gain": gain, "bias": 0.0, "gravity": 10.0, "drag": 0.0}, after

    def reset(self, **options):
        self.steps = 0
        return super().reset(**options)

    def step(self, action):
        now, plant = self.before | (self.after if self.steps >= CHANGE else {}), self.unwrapped
        plant.g, plant.max_torque, self.steps = now["gravity"], np.inf, self.steps + 1
        seen, _, *rest = super().step(
            now["gain"] * action + now["bias"] - now["drag"] * plant.state[1]
        )
        return seen, None, *rest


def reversal(folder):
    """The gain reverses in mid-episode. A fixed θ and a told one come from 1,000 target rows."""
    name, shares = "pendulum-continuous", []
    fleet = FLEETS[name]
    for seed in SEEDS:
        agent = fitted(name, seed, folder)
        moving = agent.adapt(fleet.log(0.75, 1000, 99))
        before, after = (
            replace(policy, view=policy.view.states)
            for policy in (moving, agent.adapt(fleet.log(-0.75, 1000, 99)))
        )

        def mean_return(first, second):
            total = 0.0
            for episode in range(30):
                env, state = fleet.make(0.75), None
                seen, _ = env.reset(seed=episode)
                for step in range(2 * REVERSAL):
                    action, state = (first, second)[step >= REVERSAL].predict(seen, state)
                    seen, reward, *_ = env.step(action if step < REVERSAL else -action)
                    total += reward / 30
            return total

        pairs = (before, before), (moving, moving), (before, after)
        fixed, tracked, told = (mean_return(*pair) for pair in pairs)
        shares.append((tracked - fixed) / (told - fixed))
        print(f"seed {seed}: fixed {fixed:.0f}, moving {tracked:.0f}, told {told:.0f}", flush=True)
    print(f"reversal: of the way, {summary(shares)}")


def alarms_in(policy, env, episodes):
    """Whether the live verdict is `unexplained`, at each step of each episode."""
    found = []
    for episode in range(episodes):
        (seen, _), state, reward, ended, alarms = env.reset(seed=episode), None, None, False, []
        while not ended:
            action, state = policy.predict(seen, state, reward=reward)
            alarms.append(policy.belief(state).verdict == "unexplained")
            seen, reward, _, ended, _ = env.step(action)
        found.append(alarms)
    return np.array(found)


def alarms(folder):
    """The steps until a change that no source had is `unexplained`, and false alarms."""
    changes = {
        "a torque of 1": {"bias": 1.0},
        "gravity 15": {"gravity": 15.0},
        "drag": {"drag": 0.5},
    }
    for seed in SEEDS:
        policy = fitted("pendulum-continuous", seed, folder).adapt()
        for label, after in (
            changes | {"a reversed gain, which is known": {"gain": -0.75}}
        ).items():
            raised = alarms_in(policy, Changing(0.75, after), 10)[:, CHANGE:]
            delays = np.where(raised.any(1), raised.argmax(1), np.inf)
            print(f"seed {seed}, {label}: unexplained after {np.sort(delays)} steps")
        for name in ("pendulum-continuous", "pendulum", "moving-goal", "oven"):
            fleet, policy = FLEETS[name], fitted(name, seed, folder).adapt()
            raised = np.vstack([alarms_in(policy, fleet.make(each), 26) for each in fleet.targets])
            count = np.sum(np.diff(raised.astype(int), prepend=0) > 0)
            print(f"seed {seed}, {name}: {count} false alarms in {raised.size:,} steps", flush=True)


def gaps_from_python(policy, session, env, episode):
    """ONNX drives. One Python copy is told the applied action, and one assumes its own."""
    (seen, _), reward, ended, applied = env.reset(seed=episode), 0.0, False, None
    packed, told, untold = np.zeros((1, session.get_inputs()[2].shape[1]), np.float32), None, None
    gaps = []
    while not ended:
        one, told = policy.predict(seen, told, reward=reward, action=applied)
        other, untold = policy.predict(seen, untold, reward=reward)
        feed = {"observation": seen[None], "reward": np.float32([reward]), "state": packed}
        (applied,), packed = session.run(None, feed)
        gaps.append([np.abs(applied - each).max() for each in (one, other)])
        seen, reward, _, ended, _ = env.step(applied)
    return np.max(gaps, axis=0), feed


def onnx(folder):
    """The largest gap between ONNX's actions and Python's in 15 episodes, and a step's time."""
    import onnxruntime

    for name in ("oven", "pendulum", "pendulum-continuous", "moving-goal"):
        fleet, gaps, times = FLEETS[name], [], []
        for seed in SEEDS:
            policy, file = fitted(name, seed, folder).adapt(), Path(folder, "policy.onnx")
            policy.export(file)
            session, env = onnxruntime.InferenceSession(file), fleet.make(fleet.targets[0])
            for episode in range(5):
                gap, feed = gaps_from_python(policy, session, env, episode)
                gaps.append(gap)
            began = time.perf_counter()
            for _ in range(2000):
                session.run(None, feed)
            times.append((time.perf_counter() - began) / 2000 * 1e6)
        told, untold = np.max(gaps, axis=0)
        print(f"{name}: told {told:.1g}, untold {untold:.1g}, at {np.round(times)} µs a step")


if __name__ == "__main__":
    parts = {"reversal": reversal, "alarms": alarms, "onnx": onnx}
    for part in sys.argv[2:] or parts:
        parts[part](sys.argv[1])
