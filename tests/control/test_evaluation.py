"""`evaluate`, and what it and training say when an environment misbehaves."""

from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import shiftrl
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.dynamics import CompiledEnv, Dynamics


class Switches(gymnasium.Env):
    """One step, which pays for each of eight switches that is set as the lamps show."""

    observation_space = action_space = spaces.MultiBinary(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.lamps = self.np_random.integers(2, size=8, dtype=np.int8)
        return self.lamps, {}

    def step(self, action):
        return self.lamps, float(np.sum(action == self.lamps)), True, False, {}


class Faulty(gymnasium.Env):
    """Gives its `fault` as the answer to the seventh step of an episode."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None):
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2), {}

    def step(self, action):
        self.time += 1
        seen, reward = self.fault() if self.fault and self.time == 7 else (np.zeros(2), 1.0)
        return seen, reward, False, self.time == 10, {}


class Overflowing(Dynamics):
    limit: float

    def reset(self, key):
        return jnp.zeros(2)

    def step(self, key, state, action):
        return jnp.where(state + 1 < self.limit, state + 1, jnp.nan), jnp.ones(()), state[0] > 20

    def observe(self, key, state):
        return state


def test_the_interval_is_students_and_any_policy_meets_the_same_episodes():
    class Other:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.ones(8) if deterministic else 1 - observation, None

    result = shiftrl.evaluate(lambda _: np.ones(8), Switches(), episodes=120)
    assert len(result.returns) == 120
    assert result.mean == pytest.approx(4, abs=0.5)
    expected = stats.ttest_1samp(result.returns, 0).confidence_interval(0.9)
    assert result.interval == pytest.approx(tuple(expected))
    assert np.array_equal(shiftrl.evaluate(Other(), Switches, 120).returns, result.returns)


@pytest.mark.parametrize("learner", [shiftrl.PQN(), shiftrl.DQN()])
def test_many_choices_at_once_are_learned_apart(learner):
    domain = SimulatedDomain(Switches)
    done = train(learner, [domain], RawFeatures(), None, RewardScale(), steps=100_000, seed=0)
    assert done.network.branches == (2,) * 8
    policy = PlainPolicy(domain.interface, RawFeatures(), None, done.network)
    assert shiftrl.evaluate(policy, Switches).mean > 7.5  # Chance gets 4.
    with pytest.raises(shiftrl.InputError, match="spaces do not match"):
        shiftrl.evaluate(policy, Faulty)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: (np.array([0, np.nan]), 0.0), "an observation that is NaN"),
        (lambda: (np.array([0, 1e39]), 0.0), "an observation that is NaN or infinite"),
        (lambda: (np.zeros(3), 0.0), "does not fit its space"),
        (lambda: (np.zeros(2), np.inf), "a reward that is NaN or infinite"),
        (lambda: (np.zeros(2), None), "not one number"),
    ],
)
def test_a_fault_names_its_domain_and_step(fault, problem):
    with pytest.raises(shiftrl.SimulatorError, match=f"^domain 'bad': at step 7 .*{problem}"):
        shiftrl.AdaRL().fit({"good": Faulty, "bad": partial(Faulty, fault)})
    with pytest.raises(shiftrl.SimulatorError, match=f"^at step 7 .*{problem}"):
        shiftrl.collect(Faulty(fault))


def test_so_does_a_fault_in_compiled_code():
    def make(limit):
        return lambda: CompiledEnv(
            Overflowing(limit), Faulty.observation_space, Faulty.action_space
        )

    with pytest.raises(shiftrl.SimulatorError, match=r"^domain 'bad': at step 7 .*NaN"):
        shiftrl.AdaRL().fit({"good": make(100.0), "bad": make(7.0)})
