"""A plain Gymnasium family: a ferry must hold station off a pier, and its thrusters are turned.

Run it with `python examples/ferry.py`, or beside the baselines with
`shiftrl run examples/ferry.toml --out runs/ferry`.
"""

import math

import gymnasium
import numpy as np

import shiftrl


class Ferry(gymnasium.Env):
    """Positions are in metres. The ferry is lost 500 m out. The temperature is a decoy."""

    state_names = ("east", "north", "speed_east", "speed_north", "temperature")
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float64)
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, mounting=0.0):
        self.mounting = math.radians(mounting)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.state = np.array([*self.np_random.uniform(-250, 250, 2), 0, 0, 285])
        return self.state, {}

    def step(self, action):
        east, north, speed_east, speed_north, temperature = self.state
        heading = self.mounting + action * math.pi / 2
        gust_east, gust_north, warming = self.np_random.normal(0, 0.2, 3)
        self.state = np.array(
            [
                east + 2 * speed_east,
                north + 2 * speed_north,
                0.9 * speed_east + math.cos(heading) + gust_east,
                0.9 * speed_north + math.sin(heading) + gust_north,
                temperature + 0.1 * (285 - temperature) + warming,
            ]
        )
        self.time += 1
        distance = math.hypot(east, north)
        return self.state, 100 * math.exp(-distance / 100), distance > 500, self.time == 120, {}


if __name__ == "__main__":
    sources = {f"{angle}°": lambda angle=angle: Ferry(angle) for angle in (0, 60, 120, 180)}
    agent = shiftrl.AdaRL(seed=0).fit(sources)
    print(agent.explanation)

    env = Ferry(mounting=150)
    policy = agent.adapt(shiftrl.collect(env, steps=50))
    print(policy.verdict, "-", policy.reason)
    trip = shiftrl.collect(env, steps=120, policy=policy)
    print(f"Return {trip.rewards.sum():.0f}")
