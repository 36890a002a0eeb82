import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftrl.perception.background import LEAST_THRESHOLD, find_background, is_still
from shiftrl.perception.inpainting import matching_background, source_backgrounds

FAINTEST_CONTRAST = LEAST_THRESHOLD / 255
SPECKLE = np.random.default_rng(0).uniform(0.1, 0.45, (24, 32, 3)).astype(np.float32)
GRADIENT = np.linspace(0.2, 0.5, 32, dtype=np.float32)[:, None] * np.ones((24, 1, 3), np.float32)


def film(background, columns, noise=0.0):
    """A white 5×5 square with its left edge at each of `columns`."""
    frames = np.repeat(background[None], len(columns), axis=0)
    for frame, column in zip(frames, columns, strict=True):
        frame[10:15, column : column + 5] = 1
    return np.float32(frames + np.random.default_rng(1).normal(0, noise, frames.shape)).clip(0, 1)


def backgrounds_of(*domains):
    return source_backgrounds(domains, [find_background(one).threshold / 255 for one in domains])


def test_an_object_that_only_trembles_is_painted_out():
    (found,) = backgrounds_of(film(GRADIENT, [12, 13, 14] * 10))
    np.testing.assert_allclose(found, GRADIENT, atol=0.01)


def test_texture_survives_under_an_object_that_mostly_rests():
    (found,) = backgrounds_of(film(SPECKLE, [2] * 18 + list(range(8, 20))))
    np.testing.assert_allclose(found, SPECKLE, atol=1e-6)


def test_a_marker_that_differs_between_domains_is_not_scenery():
    for found in backgrounds_of(film(GRADIENT, [5] * 9), film(GRADIENT, [20] * 9)):
        np.testing.assert_allclose(found, GRADIENT, atol=0.01)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.3, 1.5), min_size=3, max_size=3), st.floats(0, 0.2))
def test_a_tinted_background_is_recovered_behind_a_resting_object(gain, offset):
    tinted = (SPECKLE * gain + offset).astype(np.float32)
    found = matching_background(film(tinted, [7] * 5), [SPECKLE], FAINTEST_CONTRAST)
    np.testing.assert_allclose(found, tinted, atol=0.01)


def test_flat_colours_may_change_in_any_way():
    def stripes(levels):
        return np.repeat(np.float32(levels), 8)[:, None] * np.ones((24, 1, 1), np.float32)

    new = stripes([0.7, 0.1, 0.9, 0.3])
    known = [stripes([0.1, 0.3, 0.5, 0.7])]
    found = matching_background(film(new, [7] * 5), known, FAINTEST_CONTRAST)
    np.testing.assert_allclose(found, new, atol=0.01)


def test_an_unknown_background_is_taken_from_the_frames():
    found = matching_background(film(SPECKLE, range(25)), [GRADIENT], FAINTEST_CONTRAST)
    np.testing.assert_allclose(found, SPECKLE, atol=1e-6)


@pytest.mark.parametrize("noise", [2, 10])
def test_the_noise_is_measured_and_stays_under_the_threshold(noise):
    frames = film(GRADIENT, list(range(25)) * 2, noise / 255)
    _, measured, threshold = find_background(frames)
    assert measured == pytest.approx(noise, rel=0.05)
    assert np.mean(255 * np.linalg.norm(frames - GRADIENT, axis=-1)[:, :8] > threshold) < 1e-3
    assert is_still(frames)


def test_a_scrolling_picture_has_no_background():
    frames = np.stack([np.roll(GRADIENT, shift, axis=1) for shift in range(32)])
    assert not is_still(frames)


def test_blurred_edges_are_scenery_and_a_resting_object_is_not():
    sharp = np.repeat(np.float32([0.1, 0.5]), [4, 28])[:, None] * np.ones((24, 1, 1), np.float32)
    blurred = sharp.copy()
    blurred[:, 3:5] = [[0.2], [0.4]]
    found = matching_background(film(blurred, [15] * 5), [sharp], FAINTEST_CONTRAST)
    np.testing.assert_allclose(found, blurred, atol=0.01)
