from functools import partial

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import record
from shiftrl.control.evaluation import evaluate
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import QNetwork
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.pqn import lambda_returns
from shiftrl.control.replay import Replay, multi_step
from shiftrl.control.streams import Experience
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain


class Corridor(gymnasium.Env):
    """Three steps to the right reach a goal worth 1, which ends the episode."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = 0, 0
        return np.array([0], np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.place, self.time = max(0, self.place + action), self.time + 1
        arrived = bool(self.place == 3)
        return np.array([self.place], np.float32), float(arrived), arrived, self.time == 20, {}


def column(*values):
    return jnp.array(values)[:, None]


def test_lambda_returns_by_hand():
    # The second step is truncated and the fourth terminates.
    targets = lambda_returns(
        rewards=jnp.array([1.0, 2.0, 3.0, 4.0]),
        next_values=jnp.array([10.0, 20.0, 30.0, 40.0]),
        terminated=jnp.array([False, False, False, True]),
        ended=jnp.array([False, True, False, True]),
        discount=0.5,
        trace_decay=0.5,
    )
    assert targets.tolist() == [1 + 0.5 * (10 + 12) / 2, 12, 3 + 0.5 * (30 + 4) / 2, 4]


def test_multi_step_returns_stop_where_episodes_end():
    experience = Experience(
        features=jnp.arange(6.0).reshape(6, 1, 1),
        actions=column(0, 0, 0, 0, 0),
        rewards=column(1.0, 2.0, 0.0, 4.0, 8.0),
        terminated=column(False, True, False, False, False),
        ended=column(False, True, False, False, False),
        valid=column(True, True, False, True, True),
    )
    rows, valid = multi_step(experience, discount=0.5, lookahead=3)
    assert rows.returns[valid].tolist() == [2, 2, 8, 8]
    assert rows.discounts[valid].tolist() == [0, 0, 0.25, 0.5]
    assert rows.next_features[valid, 0].tolist() == [2, 2, 5, 5]


def test_replay_keeps_the_latest_valid_rows():
    replay = Replay.empty(jnp.zeros(3))
    for rows in ([1.0, 2.0, 3.0], [4.0, 5.0, 6.0]):
        replay = replay.add(jnp.array(rows), jnp.array([True, False, True]))
    assert sorted(replay.rows.tolist()) == [3, 4, 6]


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=8), st.floats(-5, 5), st.floats(0.1, 10))
def test_scaled_returns_restore_to_the_true_ones(rewards, offset, factor):
    ends = np.arange(len(rewards)) == len(rewards) - 1
    scale, discounts = RewardScale(offset, factor), 0.9 ** np.arange(len(rewards))
    scaled = scale.apply(Experience(None, None, np.array(rewards), ends, ends, None), 0.9).rewards
    restored = scaled @ discounts / scale.factor + scale.offset / (1 - 0.9)
    assert restored == pytest.approx(rewards @ discounts, abs=1e-6)


def test_the_unpaid_steps_of_a_sparse_reward_stay_worth_nothing():
    """Measured from the mean, each would pay for the points that random play loses."""
    rewards, never = -1.0 * (np.arange(1000) % 50 == 0), np.zeros(1000, bool)
    scale = RewardScale.of(rewards, never, unpaid=0.0)
    scaled = scale.apply(Experience(None, None, rewards, never, never, None), 0.99).rewards
    assert not scaled[rewards == 0].any()
    assert np.sqrt(np.mean(scaled**2)) == pytest.approx(0.1)


def test_a_rebased_network_is_the_same_function():
    rng = np.random.default_rng(0)
    network = QNetwork.new(3, (8, 8), (2,), rng)
    matrix, offset, new = rng.normal(size=(4, 3)), rng.normal(size=3), rng.normal(size=(5, 4))
    rebased = network.rebased(matrix, offset)
    np.testing.assert_allclose(rebased(new), network(new @ matrix + offset), atol=1e-4)


@pytest.mark.parametrize(
    "learner",
    [
        shiftrl.PQN(discount=0.9),
        shiftrl.DQN(discount=0.9),
        shiftrl.DQN(discount=0.9, bins=27, lookahead=1),
    ],
)
def test_a_goal_that_ends_the_episode_is_worth_one(learner):
    domain = SimulatedDomain(Corridor)
    done = train(learner, [domain], RawFeatures(), None, RewardScale(), steps=100_000, seed=0)
    values = done.network.value(np.array([[0.0], [1.0], [2.0]]))
    np.testing.assert_allclose(values, [0.81, 0.9, 1.0], atol=0.05)
    assert domain.samples > done.curve.steps[-1] > 70_000
    policy = PlainPolicy(domain.interface, RawFeatures(), None, done.network)
    assert evaluate(policy, domain, episodes=3).returns.tolist() == [1, 1, 1]
    assert policy.predict([1.0]) == (1, None)


def test_compiled_and_hosted_streams_record_true_transitions():
    def compiled():
        return gymnasium.make("shiftrl/MovingGoal-v0", goal=1.0, max_episode_steps=7)

    for make in (compiled, lambda: gymnasium.Wrapper(compiled())):
        domain = SimulatedDomain(make)
        random = EpsilonGreedy(None, 1.0, domain.interface.actions)
        (data,) = record([domain], RawFeatures(), None, random, envs=4, steps=256, seed=0)
        (position, velocity), pushes = data.observations.T, data.actions - 1
        expected = np.column_stack([position + 0.1 * velocity, 0.9 * velocity + 0.2 * pushes])
        np.testing.assert_allclose(data.next_observations, expected, atol=1e-5)
        np.testing.assert_allclose(data.rewards, -abs(position - 1), atol=1e-5)
        assert (data.episode_starts == (np.arange(len(data)) % 7 == 0)).all()
        assert domain.samples == len(data) == 224


def test_every_domain_is_recorded_from_the_same_starts():
    for wrap in (lambda env: env, gymnasium.Wrapper):
        makers = (partial(gymnasium.make, "shiftrl/MovingGoal-v0", goal=goal) for goal in (0, 1))
        domains = [SimulatedDomain(lambda make=make, wrap=wrap: wrap(make())) for make in makers]
        random = EpsilonGreedy(None, 1.0, domains[0].interface.actions)
        logs = record(domains, RawFeatures(), None, random, envs=6, steps=192, seed=0)
        first, second = (log.observations[log.episode_starts, 0].tolist() for log in logs)
        assert first == second
        assert len(set(first)) == 3
