from dataclasses import replace
from functools import partial

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import shiftrl
from shiftrl import InputError
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.replay import Replay
from shiftrl.control.sac import SAC, squashed_gaussian
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import ContinuousActions, DiscreteActions

LOW, HIGH = np.array([[10.0], [-0.02]]), np.array([[30.0], [0.0]])


class Aim(gymnasium.Env):
    """Two steps. Only the second pays, by how well the first action met what was observed."""

    action_space = spaces.Box(LOW, HIGH, dtype=np.float64)
    observation_space = spaces.Dict(
        goal=spaces.Tuple([spaces.Box(0, 1, ()), spaces.Box(0, 1, (1,))]),
        miss=spaces.Box(0, 9, (1,)),
        turn=spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.miss, self.turn = self.np_random.uniform(0.1, 0.9, 2), 0.0, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.turn:
            return self.observe(), 1 - self.miss, True, False, {}
        self.miss, self.turn = np.abs(((action - LOW) / (HIGH - LOW))[:, 0] - self.goal).sum(), 1
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return {"goal": (self.goal[0], self.goal[1:]), "miss": [self.miss], "turn": self.turn}


SMALL = SAC(envs=16, rollout_length=16, hidden=(32, 32), batch_size=64, updates=48)


def learn(steps, learner=SMALL):
    domain, scale = SimulatedDomain(Aim), RewardScale(factor=0.2)
    trained = train(
        learner, [domain], RawFeatures(), None, scale, steps=steps, seed=0, checkpoints=1
    )
    return PlainPolicy(domain.interface, RawFeatures(), None, trained.network)


@pytest.fixture(scope="module")
def policy():
    return learn(10_000)


def test_it_learns_a_delayed_reward_from_nested_observations_and_lopsided_actions(policy):
    assert policy.interface.observations.names == ("goal.0", "goal.1", "miss", "turn")
    rewards = shiftrl.collect(Aim(), steps=200, policy=policy).rewards[1::2]
    assert rewards.mean() > 0.8  # Always aiming at the middle earns 0.6.


def test_the_same_seed_gives_the_same_policy_and_so_does_reloading(tmp_path):
    learn(500).save(tmp_path / "policy")
    seen, reloaded = Aim().reset(seed=0)[0], shiftrl.load(tmp_path / "policy")
    np.testing.assert_array_equal(reloaded.predict(seen)[0], learn(500).predict(seen)[0])


def test_batched_and_sampled_actions_are_in_the_space(policy):
    batch = gymnasium.vector.SyncVectorEnv([Aim] * 3).reset(seed=0)[0]
    draws = [policy.predict(batch, deterministic=False)[0] for _ in range(2)]
    assert not np.array_equal(*draws)
    assert all(Aim.action_space.contains(action) for action in np.concatenate(draws))


def test_the_log_density_is_that_of_a_squashed_normal():
    mean, spread, noise = np.array([[0.3, -1.0], [0.5, 1.5], [0.7, -0.4]])
    action, log_density = jax.jit(squashed_gaussian)(mean, np.log(spread), noise)
    unbounded = mean + spread * noise
    expected = stats.norm(mean, spread).pdf(unbounded) * np.cosh(unbounded) ** 2
    np.testing.assert_allclose(action, np.tanh(unbounded), rtol=1e-5)
    np.testing.assert_allclose(log_density, np.log(expected).sum(), rtol=1e-5)
    assert np.isfinite(jax.jit(squashed_gaussian)(mean + 50, np.log(spread), noise)[1])


def test_a_rebased_network_acts_and_values_as_before():
    rng = np.random.default_rng(0)
    network = SAC().new_network(3, ContinuousActions((-1, -1), (1, 1), (2,)), rng)
    matrix, offset, new = rng.normal(size=(5, 3)), rng.normal(size=3), rng.normal(size=(7, 5))
    outputs = jax.jit(lambda network, features: (network.act(features), network.value(features)))
    found, expected = (
        outputs(network.rebased(matrix, offset), new),
        outputs(network, new @ matrix + offset),
    )
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, expected)


def test_discrete_actions_are_refused():
    with pytest.raises(InputError, match="SAC needs continuous actions"):
        SAC().new_network(3, DiscreteActions((2,)), np.random.default_rng(0))


@pytest.mark.parametrize(("recency", "mean_place"), [(0.0, 1 / 2), (1.0, 2 / 3)])
@pytest.mark.parametrize("added", [60, 230])
def test_recency_favours_the_newest_rows_of_a_replay(added, recency, mean_place):
    replay = Replay.empty(jnp.zeros(100))
    for rows in np.array_split(np.arange(added, dtype=np.float32), 3):
        replay = replay.add(rows, np.ones(len(rows), bool))
    drawn, held = np.asarray(replay.sample(jax.random.key(0), (20_000,), recency)), min(added, 100)
    assert added - held <= drawn.min() <= drawn.max() == added - 1
    assert (drawn.mean() + 0.5 - (added - held)) / held == pytest.approx(mean_place, abs=0.01)


def test_the_settings_for_many_joints_learn_too():
    policy = learn(10_000, replace(SAC.for_size(17, 6), hidden=(32, 32), batch_size=64, updates=48))
    assert not policy.network.actor.gains
    assert shiftrl.evaluate(policy, Aim).mean > 0.85  # Random actions earn 0.4.
