"""A plain Gymnasium family: kilns that differ in their heater and in what their clay needs.

Run it with `python examples/kiln.py`, or beside the baselines with
`shiftrl run examples/kiln.toml --out runs/kiln`.
"""

import math

import gymnasium
import numpy as np

import shiftrl


class Kiln(gymnasium.Env):
    """The clay fires best at `ideal` kelvin, which no sensor shows. Above 1,400 K it cracks."""

    state_names = ("chamber", "element", "humidity")
    observation_space = gymnasium.spaces.Box(0, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, ideal=1100.0, power=30.0):
        self.ideal, self.power = ideal, power

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = self.np_random.uniform(900, 1250)
        self.state, self.minutes = np.array([start, start, 0.5]), 0
        return self.state, {}

    def step(self, action):
        chamber, element, humidity = self.state
        draught, weather = self.np_random.normal(0, (2, 0.01))
        flow = 0.2 * (element - chamber)
        reward = 10 * math.exp(-(((chamber - self.ideal) / 80) ** 2)) - 0.1 * action
        chamber += flow - 0.05 * (chamber - 300) + draught
        element += self.power * action - flow
        self.state = np.array([chamber, element, 0.05 + 0.9 * humidity + weather])
        self.minutes += 1
        return self.state, reward, bool(chamber > 1400), self.minutes == 150, {}


if __name__ == "__main__":
    sources = {
        "earthenware": lambda: Kiln(ideal=950, power=24),
        "terracotta": lambda: Kiln(ideal=1030, power=36),
        "stoneware": lambda: Kiln(ideal=1150, power=28),
        "porcelain": lambda: Kiln(ideal=1240, power=32),
    }
    agent = shiftrl.AdaRL(seed=0).fit(sources)
    print(agent.explanation)

    new_kiln = Kiln(ideal=1090, power=26)
    policy = agent.adapt(shiftrl.collect(new_kiln, steps=50))
    print(f"{policy.verdict}: {policy.reason}")
    firing = shiftrl.collect(new_kiln, steps=150, policy=policy)
    print(f"Return: {firing.rewards.sum():.0f}")
