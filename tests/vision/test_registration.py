"""Turns are found, and changes of the task that look like turns are left alone."""

import gymnasium
import numpy as np
import pytest

import shiftrl
from shiftrl.control.sensors import sensed
from shiftrl.data.spaces import DiscreteActions
from shiftrl.envs.image_wrappers import AddNoise, Recolour, Rotate, Shrink
from shiftrl.perception.record import Record
from shiftrl.perception.registration import discover_registration

ACTIONS = DiscreteActions((4,))


class Walker(gymnasium.Env):
    """A square that walks within `rows`, with a mark at the angle `goal` from the centre."""

    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, rows=(4, 36), width=40, goal=None, gain=1):
        self.low, self.high, self.gain = (rows[0], 4), (rows[1], width - 4), gain
        self.floor = np.full((40, width, 3), (30, 40, 80), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, self.floor.shape, np.uint8)
        if goal is not None:
            paint(self.floor, 20 + 12 * np.array([np.sin(goal), np.cos(goal)]), (40, 220, 60))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(self.low, self.high), 0
        return self.picture(), {}

    def step(self, action):
        push = 2 * self.gain * np.array([(0, 1), (1, 0), (0, -1), (-1, 0)][action])
        self.place, self.time = np.clip(self.place + push, self.low, self.high), self.time + 1
        return self.picture(), 0.0, False, self.time == 25, {}

    def picture(self):
        return paint(self.floor.copy(), self.place, (240, 60, 60))


def paint(frame, place, colour):
    row, column = np.rint(place).astype(int)
    frame[row - 2 : row + 2, column - 2 : column + 2] = colour
    return frame


def low_walker(**settings):
    return Walker(rows=(28, 36), **settings)


def discovered(*envs):
    records = [Record.of(shiftrl.collect(env, 500, seed)) for seed, env in enumerate(envs)]
    registration, reframes = discover_registration(records, ACTIONS)
    return registration, [float(reframe.degrees) for reframe in reframes]


def bearing(registration, env, steps=50):
    return registration.alignment_of(Record.of(shiftrl.collect(env, steps, seed=9)), ACTIONS)


@pytest.mark.parametrize("width", [40, 56])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 37])
def test_a_turn_is_found_under_new_colours_and_noise_and_undone(width, degrees):
    registration, turns = discovered(low_walker(width=width), Rotate(low_walker(width=width), 180))
    assert turns == [0, 180]
    changed = AddNoise(Rotate(Recolour(low_walker(width=width), (1, 3, 17)), degrees), 2.75)
    reframe, assumed = bearing(registration, changed)
    assert (float(reframe.degrees), assumed) == (pytest.approx(degrees, abs=1), False)

    plain, turned = (
        shiftrl.collect(env, 5, seed=1)
        for env in (low_walker(width=width), Rotate(low_walker(width=width), degrees))
    )
    gaps = np.abs(sensed(turned, reframe).observations - plain.observations.astype(int))
    assert gaps.mean() < (1 if degrees % 90 else 1e-9)


def test_a_turn_is_found_in_shrunk_frames():
    registration, _ = discovered(low_walker(), low_walker())
    assert bearing(registration, Rotate(Shrink(low_walker(), 2), 270)).reframe.degrees == 270


def test_a_goal_that_stands_elsewhere_is_no_turn():
    registration, turns = discovered(*(Walker(goal=angle) for angle in (0, np.pi / 2, np.pi, 0.5)))
    assert turns == [0, 0, 0, 0]
    assert bearing(registration, Walker(goal=-np.pi / 2)).reframe.degrees == 0


def test_reversed_controls_are_no_turn():
    registration, _ = discovered(low_walker(), low_walker(gain=0.5))
    assert bearing(registration, low_walker(gain=-1)).reframe.degrees == 0


def test_a_symmetric_picture_leaves_sources_upright_and_a_targets_turn_assumed():
    registration, turns = discovered(Walker(), Rotate(Walker(), 180))
    assert turns == [0, 0]
    reframe, assumed = bearing(registration, Rotate(Walker(), 90))
    assert assumed
    assert reframe.degrees in (90, 270)


def test_one_transition_is_enough_to_ask():
    registration, _ = discovered(low_walker(), low_walker())
    assert bearing(registration, low_walker(), steps=1).reframe.degrees == 0
