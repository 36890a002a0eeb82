"""A user's own environment and methods, quick enough to sweep in a test."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np


class Levers(gymnasium.Env):
    """Five pulls an episode. The `best` lever pays 1 and the other 0, plus `noise`."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, best=0, noise=0.0, levers=2):
        self.best, self.noise = best, noise
        self.action_space = gymnasium.spaces.Discrete(levers)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pulls = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.pulls += 1
        reward = (action == self.best) + self.noise * self.np_random.normal()
        return np.zeros(1, np.float32), reward, False, self.pulls == 5, {}


gymnasium.register("Levers-v0", Levers)


@dataclass
class Pull:
    lever: int

    def predict(self, observation, state=None, episode_start=None):
        return self.lever, None


@dataclass
class Taster:
    """Tries the levers in the target, and keeps the one that paid."""

    seed: int = 0
    steps: int = 10
    overdraft: int = 0
    pause: float = 0.0
    fuse: str = ""

    def fit(self, sources):
        time.sleep(self.pause)
        if self.fuse and not Path(self.fuse).exists():
            Path(self.fuse).write_text(__file__)
            os.kill(os.getpid(), signal.SIGKILL)
        for domain in sources.values():
            domain.collect(self.steps // len(sources), self.seed)

    def adapt(self, target):
        data = target.collect(target.allowance + self.overdraft, self.seed)
        return Pull(int(data.actions[np.argmax(data.rewards)]))


@dataclass
class Thrifty(Taster):
    samples: int | None = None

    def fit(self, sources):
        for domain in sources.values():
            domain.collect(self.samples // len(sources), self.seed)


class Stubborn:
    def fit(self, sources):
        pass

    def adapt(self, target):
        return Pull(0)
