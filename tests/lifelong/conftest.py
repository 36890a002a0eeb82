import numpy as np
import pytest

from shiftrl.envs.grids import tight
from shiftrl.lifelong import MDP


def _random_tables(random, n_states, n_actions, low=0.0, high=1.0):
    weights = random.random((n_states, n_actions, n_states)) ** 8
    weights[weights < np.median(weights, axis=2, keepdims=True)] = 0
    rewards = random.uniform(low, high, (n_states, n_actions))
    return weights / weights.sum(axis=2, keepdims=True), rewards


def _value_iteration(transitions, rewards, gamma):
    q = np.zeros(rewards.shape)
    while True:
        q, previous = rewards + gamma * transitions @ q.max(axis=1), q
        if np.abs(q - previous).max() < 1e-11:
            return q


def _tight_tasks(seed, count=15):
    random = np.random.default_rng(seed)
    draws = [(random.uniform(0, 0.1), random.uniform(0.8, 1, 3)) for _ in range(5)]
    family = [MDP.from_gymnasium(tight(11, *draw)) for draw in draws]
    return [family[index] for index in random.integers(5, size=count)]


@pytest.fixture(scope="session")
def random_tables():
    """(generator, states, actions, low, high) -> dense transitions and rewards."""
    return _random_tables


@pytest.fixture(scope="session")
def value_iteration():
    return _value_iteration


@pytest.fixture(scope="session")
def tight_tasks():
    return _tight_tasks
