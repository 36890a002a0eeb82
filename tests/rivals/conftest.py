from functools import cache, partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformReward

import shiftrl
from shiftrl.data.domain import SimulatedDomain
from shiftrl.methods import make_method


class Bandit(gymnasium.Env):
    """Ten pulls of the arms −1, 0 and 1. Only `best` pays, and the observation is noise."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, best):
        self.best = best

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pulls = 0
        return self._observe(), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        self.pulls += 1
        return self._observe(), float(action == self.best), False, self.pulls == 10, {}

    def _observe(self):
        return np.array([self.np_random.random()], np.float32)


@pytest.fixture(scope="session")
def bandit():
    """The function that makes the bandit with a given best arm."""
    return lambda best: partial(Bandit, best)


@pytest.fixture(scope="session")
def bandits(bandit):
    return {"left": bandit(-1), "right": bandit(1)}


@pytest.fixture(scope="session")
def fit_counting(bandits):
    """Fits a method, checks that the sources counted every step, and gives it with their sum."""

    def fit(name, **settings):
        taken = {key: [] for key in bandits}

        def counted(key):
            return TransformReward(bandits[key](), lambda paid: taken[key].append(paid) or paid)

        sources = {key: SimulatedDomain(partial(counted, key)) for key in bandits}
        method = make_method(name, **settings).fit(sources)
        drawn = [len(steps) for steps in taken.values()]
        assert [source.samples for source in sources.values()] == drawn
        return method, sum(drawn)

    return fit


@pytest.fixture(scope="session")
def fitted(fit_counting):
    """Each method, fitted once on two bandits with opposite best arms."""
    steps = {"mql": 100_000}  # With fewer, its adaptation can undo a barely settled fit.
    return cache(lambda name: fit_counting(name, steps=steps.get(name, 60_000))[0])


@pytest.fixture(scope="session")
def score():
    """A policy's mean return, out of 10 on a bandit."""
    return lambda policy, make: shiftrl.evaluate(policy, make, episodes=24).mean


@pytest.fixture(autouse=True)
def short_random_play(monkeypatch):
    monkeypatch.setattr("shiftrl.methods.dataset.RANDOM_STEPS", 2000)
