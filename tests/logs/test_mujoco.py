import copy

import gymnasium
import numpy as np
import pytest

from shiftrl import InputError
from shiftrl.data.spaces import Interface
from shiftrl.envs.mujoco import make

pytest.importorskip("mujoco")


def push(env, action):
    env.reset(seed=0)
    env.unwrapped.set_state(np.array([0.0, 0.05]), np.zeros(2))
    return env.step(np.array([action], np.float32))[0]


def test_gain_scales_the_action_as_gymnasium_would_apply_it():
    plain = gymnasium.make("InvertedPendulum-v5")
    np.testing.assert_allclose(push(make(gain=-2), 0.5), push(plain, -1.0))


def test_doubling_mass_and_force_leaves_the_motion_alone_but_for_damping():
    plain = push(gymnasium.make("InvertedPendulum-v5"), 1.0)
    np.testing.assert_allclose(push(make(gain=2, mass=2), 1.0), plain, rtol=0.05)
    assert push(make(mass=2), 1.0)[2] == pytest.approx(plain[2] / 2, rel=0.05)


def test_states_take_the_joints_names_where_they_are_the_joints():
    names = Interface.of(make()).observations.names
    assert names == ("slider", "hinge", "slider_velocity", "hinge_velocity")
    assert Interface.of(make("Reacher-v5")).observations.names[0] == "s0"


@pytest.mark.parametrize("settings", [{"mass": 0}, {"dead_motor": 1}, {"task": "CartPole-v1"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        make(**settings)


@pytest.mark.parametrize("again", [copy.deepcopy, lambda env: gymnasium.make(env.spec)])
def test_a_copy_is_the_changed_robot(again):
    env = make(gain=-2, mass=3)
    np.testing.assert_array_equal(push(again(env), 0.5), push(env, 0.5))


def test_a_dead_motor_is_one_that_is_never_driven():
    def reached(env, action):
        env.reset(seed=0)
        return env.step(np.array(action))[0]

    dead, plain = make("Hopper-v5", dead_motor=1), make("Hopper-v5")
    np.testing.assert_allclose(reached(dead, [0.5, 1.0, -0.5]), reached(plain, [0.5, 0.0, -0.5]))


def test_doubling_mass_damping_and_force_leaves_the_motion_alone():
    np.testing.assert_allclose(push(make(gain=2, mass=2, damping=2), 1.0), push(make(), 1.0))
    assert not np.allclose(push(make(mass=2, inertia=1), 1.0), push(make(mass=2), 1.0))
