"""From measures to a state: the choice of coordinates, and the filter for their velocities."""

import jax
import numpy as np
import pytest

from shiftrl import Trajectories
from shiftrl.perception.encoders.object_coordinates import MEASURES, choose_coordinates
from shiftrl.perception.frames import shrink
from shiftrl.perception.objective import infer
from shiftrl.perception.posterior import Evidence, window_posterior
from shiftrl.perception.prior import untrained_prior
from shiftrl.perception.record import Record

TIME = np.arange(2000)


def chosen(*objects):
    measures = np.zeros((len(TIME), len(objects), len(MEASURES)))
    measures[..., MEASURES.index("size")] = 3
    for index, values in enumerate(objects):
        for name, value in values.items():
            measures[:, index, MEASURES.index(name)] = value
    visible = np.ones(measures.shape[:2], bool)
    return [one.name for one in choose_coordinates(measures, visible, [TIME == 0])]


def test_a_limb_is_measured_from_its_body_and_its_height_follows():
    x, angle = 9 * np.sin(TIME / 31), 0.7 * np.sin(TIME / 7)
    limb = {"x": x + 5 * np.sin(angle), "y": 5 * np.cos(angle)}
    assert chosen({"x": x}, limb) == ["object0_x", "object1_x_from_0"]


def test_a_full_circle_needs_both_axes():
    circle = {"x": 6 * np.sin(TIME / 9), "y": 5 * np.cos(TIME / 9)}
    assert chosen(circle) == ["object0_x", "object0_y"]


def test_jitter_is_dropped_and_growth_is_kept():
    jitter = np.random.default_rng(0).normal(0, 0.5, len(TIME))
    assert chosen({"x": jitter, "size": 4 + np.sin(TIME / 20)}) == ["object0_size"]


@pytest.fixture(scope="module")
def pushed():
    """x' = x + v and v' = v + a / 100, beside a dimension that never moves."""
    accelerations = np.random.default_rng(0).choice([-1.0, 1.0], (40, 30))
    accelerations[:, 0] = 0
    velocity = np.cumsum(accelerations, axis=1) / 100 + np.linspace(-0.1, 0.1, 40)[:, None]
    position = np.cumsum(velocity, axis=1) - velocity
    code = np.column_stack([position.ravel(), np.ones(1200)]).astype(np.float32)
    action, first = np.float32(accelerations.reshape(-1, 1)), np.arange(1200) % 30 == 0
    evidence = Evidence(code, np.ones_like(code), action, np.zeros(1200, np.float32), first)
    return evidence, velocity.ravel(), window_posterior(evidence, np.ones(2, np.float32), lags=2)


def states_of(posterior, evidence):
    return np.asarray(jax.jit(infer)(posterior, evidence, np.zeros(1200), jax.random.key(0)).mean)


def test_the_filter_knows_the_push_that_no_frame_has_shown_yet(pushed):
    evidence, velocity, posterior = pushed
    assert posterior.moving == (0,)
    found = states_of(posterior, evidence)[:, 2] * np.asarray(posterior.rate)
    np.testing.assert_allclose(found[~evidence.first], velocity[~evidence.first], atol=1e-4)
    assert not found[evidence.first].any()


def test_a_hidden_object_stays_where_it_was_last_seen(pushed):
    evidence, _, posterior = pushed
    hidden = (np.arange(1200) >= 10) & (np.arange(1200) < 15)
    in_view = evidence.in_view * ~hidden[:, None]
    found = states_of(posterior, evidence._replace(in_view=in_view))[:, 0]
    np.testing.assert_allclose(found[hidden], evidence.code[9, 0], atol=1e-6)
    np.testing.assert_allclose(found[~hidden], evidence.code[~hidden, 0], atol=1e-5)


def test_something_that_moves_only_when_pushed_has_no_velocity(pushed):
    evidence = pushed[0]
    code = np.cumsum(evidence.action, axis=0) / 10
    evidence = evidence._replace(code=code, in_view=np.ones_like(code))
    posterior = window_posterior(evidence, np.ones(1, np.float32), lags=2)
    np.testing.assert_allclose(states_of(posterior, evidence), code, atol=1e-5)
    prior = untrained_prior(posterior, codes=1, actions=1, factors=1, key=jax.random.key(0))
    reached = jax.jit(type(prior).next_state)(prior, code[0], np.zeros((2, 1)), np.zeros(1))
    np.testing.assert_allclose(reached, code[0], atol=0.05)


def test_a_record_shows_each_frame_once_and_finds_an_unflagged_gap():
    def frames(levels):
        return np.uint8(levels)[:, None, None] * np.ones((12, 12), np.uint8)

    data = Trajectories(
        frames([0, 1, 5, 8]), [0] * 4, [1, 2, 3, 4], frames([1, 2, 6, 9]), [0, 1, 0, 0]
    )
    record = Record.of(data)
    assert record.frames(np.arange(len(record)))[:, 0, 0].tolist() == [0, 1, 2, 5, 6, 8, 9]
    assert record.first.tolist() == [1, 0, 0, 1, 0, 1, 0]
    assert record.rewards.tolist() == [0, 1, 2, 0, 3, 0, 4]
    assert record.terminations.tolist() == [0, 0, 1, 0, 0, 0, 0]


def test_large_frames_are_averaged_in_blocks():
    frame = np.random.default_rng(0).integers(256, size=(39, 28, 3), dtype=np.uint8)
    small = np.asarray(jax.jit(shrink, static_argnums=1)(frame, 16))
    assert small.shape == (13, 10, 3)
    np.testing.assert_allclose(small[4, 2], frame[12:15, 6:9].mean((0, 1)) / 255, atol=1e-6)
