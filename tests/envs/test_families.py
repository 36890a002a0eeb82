import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import shiftrl
from shiftrl.envs import FAMILIES

FACTORS = [
    ("Cartpole", "gravity", {}),
    ("Cartpole", "cart_mass", {}),
    ("Cartpole", "gain", {}),
    ("Cartpole", "drift", {"distractors": 6}),
    ("PendulumGain", "gain", {}),
    ("PendulumGain", "gain", {"continuous": True}),
    ("MovingGoal", "goal", {}),
]


def make(name, **arguments):
    return gymnasium.make(f"shiftrl/{name}-v0", **arguments)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(("name", "factor", "shared"), FACTORS)
def test_each_factor_reaches_the_data(name, factor, shared):
    envs = [make(name, **shared, **{factor: value}) for value in (1.0, 2.0)]
    check_env(envs[0].unwrapped, skip_render_check=True)
    first, second = (shiftrl.collect(env, steps=10) for env in envs)
    assert np.array_equal(first.actions, second.actions)
    outcomes = [np.column_stack([log.next_observations, log.rewards]) for log in (first, second)]
    assert not np.allclose(*outcomes)


def test_cartpole_steps_as_gymnasium_does():
    theirs = gymnasium.make("CartPole-v1").unwrapped
    theirs.gravity, theirs.masscart, theirs.total_mass = 20.0, 2.5, 2.6
    theirs.x_threshold, theirs.theta_threshold_radians = 5.0, np.pi / 4
    data = shiftrl.collect(make("Cartpole", gravity=20.0, cart_mass=2.5), steps=200)
    assert data.terminations.any()
    for row in range(len(data)):
        theirs.state, theirs.steps_beyond_terminated = data.observations[row], None
        reached, reward, terminated, *_ = theirs.step(int(data.actions[row]))
        np.testing.assert_allclose(data.next_observations[row], reached, atol=1e-5)
        assert (data.rewards[row], data.terminations[row]) == (reward, terminated)


def test_pendulum_steps_as_gymnasium_does():
    theirs = gymnasium.make("Pendulum-v1").unwrapped
    data = shiftrl.collect(make("PendulumGain", gain=-1.0), steps=200)
    for row, (cos, sin, spin) in enumerate(data.observations):
        theirs.state = np.array([np.arctan2(sin, cos), spin])
        reached, reward, *_ = theirs.step(np.array([-2.0 * (data.actions[row] - 1)]))
        np.testing.assert_allclose(data.next_observations[row], reached, atol=1e-4)
        assert data.rewards[row] == pytest.approx(reward, abs=1e-3)


def test_moving_goal_by_hand():
    env = make("MovingGoal", goal=1.0)
    (start, _), _ = env.reset(seed=0)
    env.step(2)
    reached, reward, *_ = env.step(0)
    np.testing.assert_allclose(reached, [start + 0.02, 0.18 - 0.2], atol=1e-6)
    assert reward == pytest.approx(-abs(start - 1))


@pytest.mark.parametrize("name", sorted(set(FAMILIES) - {"atari", "pong", "grid"}))
def test_every_environment_takes_no_render_mode(name):
    assert gymnasium.make(FAMILIES[name], render_mode=None).render_mode is None
