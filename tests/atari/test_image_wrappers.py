import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shiftrl._errors import InputError
from shiftrl.envs.image_wrappers import AddNoise, Recolour, Rotate, Shrink


class Speckle(gymnasium.Env):
    """A random picture in which a few pixels change at each step, in one reused array."""

    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, shape=(24, 36, 3)):
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = self.np_random.integers(60, 200, self.observation_space.shape, np.uint8)
        return self.frame, {}

    def step(self, action):
        self.frame.flat[self.np_random.integers(self.frame.size, size=9)] = 128
        return self.frame, 0.0, False, False, {}


def pairs(env, steps=3, seed=0):
    """Each frame as the wrapper shows it, with the frame underneath."""
    shown = env.reset(seed=seed)[0]
    for _ in range(steps):
        assert shown in env.observation_space
        yield shown, env.unwrapped.frame
        shown = env.step(0)[0]


sides = st.integers(12, 30)
shapes = st.one_of(st.tuples(sides, sides), st.tuples(sides, sides, st.sampled_from([1, 3])))


@given(shapes, st.integers(-4, 4))
def test_quarter_turns_are_exact_and_clockwise(shape, quarters):
    for shown, frame in pairs(Rotate(Speckle(shape), 90 * quarters)):
        np.testing.assert_array_equal(shown, np.rot90(frame, -quarters))


def test_other_turns_agree_with_scipy():
    for shown, frame in pairs(Rotate(Speckle((24, 36)), 35)):
        expected = ndimage.rotate(frame.astype(float), -35, order=1, mode="grid-constant")
        assert np.abs(shown - expected).max() <= 0.51


@given(st.sampled_from([1, 1.5, 2, 3, 4]))
def test_shrinking_averages_what_each_pixel_covers(factor):
    for shown, frame in pairs(Shrink(Speckle(), factor)):
        height, width, _ = shown.shape
        assert height * width == pytest.approx(24 * 36 / factor, rel=0.05)
        fine = frame.repeat(height, 0).repeat(width, 1).reshape(height, 24, width, 36, 3)
        assert np.abs(shown - fine.mean((1, 3))).max() <= 0.51


def test_colours_wrap_around():
    for shown, frame in pairs(Recolour(Speckle(), (0, 3, 17))):
        np.testing.assert_array_equal(shown, frame.astype(int) * [0, 3, 17] % 256)


def test_noise_has_its_level_and_follows_the_seed():
    def noise(seed):
        env = AddNoise(Speckle(), 5.0)
        return np.array([shown - frame.astype(int) for shown, frame in pairs(env, 8, seed)])

    first = noise(0)
    assert first.std() == pytest.approx(5, rel=0.03)
    assert abs(first.mean()) < 0.15
    assert abs(np.corrcoef(first[:-1].ravel(), first[1:].ravel())[0, 1]) < 0.03
    np.testing.assert_array_equal(first, noise(0))
    assert not np.array_equal(first, noise(1))


def test_noise_saturates_and_does_not_wrap():
    white = np.full((24, 36, 3), 255, np.uint8)
    assert AddNoise(Speckle(), 5.0).observation(white).min() > 200


@pytest.mark.parametrize(
    ("wrapper", "setting", "message"),
    [
        (Rotate, float("nan"), "finite"),
        (Shrink, 100, "from 1/16 to 4"),
        (Shrink, 0, "from 1/16 to 4"),
        (Recolour, (1, 2), "3 whole numbers"),
        (Recolour, (1, 2, 0.5), "3 whole numbers"),
        (AddNoise, -1, "from 0 to 255"),
    ],
)
def test_bad_settings_are_named(wrapper, setting, message):
    with pytest.raises(InputError, match=message):
        wrapper(Speckle(), setting)


def test_states_are_not_frames():
    with pytest.raises(InputError, match="Rotate needs frames of uint8"):
        Rotate(gymnasium.make("CartPole-v1"), 90)
