import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image, ImageDraw
from scipy import stats

import shiftrl
from shiftrl._errors import InputError
from shiftrl.envs import cartpole, cartpole_pixels

render = jax.jit(cartpole_pixels.render, static_argnums=1)


def drawn_by_pillow(position, angle, size, zoom=4):
    """The paper's scene as polygons, shrunk by Pillow's bilinear filter."""
    image = Image.new("RGB", (400 * zoom, 400 * zoom), "white")
    x = 200 + 40 * position

    def polygon(corners, colour):
        points = [(zoom * a - 0.5, zoom * (400 - b) - 0.5) for a, b in corners]
        ImageDraw.Draw(image).polygon(points, fill=colour)

    polygon([(x - 25, 85), (x + 25, 85), (x + 25, 115), (x - 25, 115)], "black")
    sin, cos = np.sin(angle), np.cos(angle)
    pole = [(-5, -5), (5, -5), (5, 120), (-5, 120)]
    polygon([(x + a * cos + b * sin, 107.5 - a * sin + b * cos) for a, b in pole], (204, 153, 102))
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) / 255


@pytest.mark.parametrize(("position", "angle"), [(0.0, 0.0), (-3.3, 0.6), (1.7, -0.2)])
def test_the_picture_matches_a_large_drawing_shrunk(position, angle):
    picture = np.asarray(render(np.array([position, 0, angle, 0]), 50))
    expected = drawn_by_pillow(position, angle, 50)
    assert np.abs(picture - expected).sum() < 0.06 * (1 - expected).sum()


def test_it_passes_gymnasiums_checks():
    check_env(gymnasium.make("shiftrl/CartpolePixels-v0").unwrapped, skip_render_check=True)


def test_the_physics_is_cartpoles():
    physics = {"gravity": 30.0, "cart_mass": 2.0, "gain": -1.0}
    envs = cartpole_pixels.make(**physics), cartpole.make(**physics)
    for env in envs:
        shiftrl.collect(env, steps=15, seed=3)
    np.testing.assert_allclose(envs[0].state, envs[1].state, atol=1e-6)


def test_the_noise_is_gaussian_and_independent():
    noise = np.asarray(
        jax.jit(lambda: cartpole_pixels._gaussian(jax.random.key(0), (100, 100, 3)))()
    )
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    for axis in range(3):
        assert abs(np.mean(noise * np.roll(noise, 1, axis))) < 0.02


def test_noise_is_on_a_scale_of_255_and_fresh_in_each_frame():
    frames = shiftrl.collect(cartpole_pixels.make(noise=8, grey=True), steps=10).observations
    assert frames.shape[1:] == (32, 32, 1)
    sky = 255.0 - frames[:, :6]
    # White clips half of the noise, which leaves half of its mean square.
    assert np.sqrt(2 * np.mean(sky**2)) == pytest.approx(8, rel=0.08)
    assert not np.array_equal(sky[0], sky[1])


@pytest.mark.parametrize("wrong", [{"size": 4}, {"size": 32.5}, {"noise": -1}, {"cart_mass": 0}])
def test_bad_settings_are_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        cartpole_pixels.make(**wrong)
