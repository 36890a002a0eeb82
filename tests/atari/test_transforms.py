"""The sprite encoder and theta_o, on frames from the real emulator."""

from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest

import shiftrl
from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl.control.sensors import sensed
from shiftrl.data.spaces import read_action_space
from shiftrl.envs import atari
from shiftrl.perception.encoders.search import Search
from shiftrl.perception.encoders.sprites import discover
from shiftrl.perception.placement import likely_placements, regions_of
from shiftrl.perception.record import Record

pytest.importorskip("ale_py")

PLAYER, OPPONENT, BALL = 92, 213, 236
"""The red of each sprite, by which the tests find it for themselves."""


def played(steps, seed=7, game="pong", **settings):
    with closing(atari.make(game, **settings)) as env:
        return shiftrl.collect(env, steps, seed)


def discovered(*sources):
    records, actions = list(map(Record.of, sources)), read_action_space(sources[0].action_space)
    found = discover(Search(records, actions, None, 64, 6, 1, 1, insist=True))
    return found and found.encoder


def transform_of(encoder, data):
    return encoder.appearance_of(Record.of(data), read_action_space(data.action_space))


def sprites_in(data, transform):
    return sensed(data, transform).observations.reshape(len(data), -1, 3)


def edited(data, change):
    seen, reached = change(data.observations), change(data.next_observations)
    return replace(data, observations=seen, next_observations=reached)


@pytest.fixture(scope="module")
def pong():
    # The blurred source comes first, so the sharp one has to be picked as the reference.
    return discovered(played(100, seed=1, size=6, orientation=180), played(350, seed=0))


@pytest.fixture(scope="module")
def upright():
    return played(120)


def test_the_ball_and_paddles_are_found_and_the_score_is_not(pong, upright):
    assert pong.scene.areas.tolist() == [64, 64, 8]
    assert {"sprite0_y", "sprite1_y", "sprite2_x", "sprite2_y"} <= set(pong.names)
    assert upright.rewards.any()
    sprites = sprites_in(upright, pong.scene.transforms[1])
    for sprite, colour in zip(sprites.swapaxes(0, 1), pong.scene.palette, strict=True):
        for (row, column, area), frame in zip(sprite, upright.observations, strict=True):
            pixels = np.argwhere(frame[34:194, :, 0] == colour[0]) + np.array([34 - 104.5, -79.5])
            assert area == pytest.approx(len(pixels))
            if len(pixels):
                assert (row, column) == pytest.approx(pixels.mean(0), abs=1e-3)
    assert sorted(pong.scene.palette[:, 0]) == [PLAYER, OPPONENT, BALL]


def test_gaps_are_from_each_paddle_to_the_ball_in_units_of_touching(pong, upright):
    assert pong.scene.crossing.tolist() == [[0, 2], [1, 2]]
    readings = sensed(upright, pong.scene.transforms[1]).observations
    shown = readings[np.all(readings[:, 2::3] > 0, axis=1)]
    codes = jax.vmap(lambda reading: pong.encode(pong.see(reading, None))[0])(shown)
    places = shown.reshape(len(shown), 3, 3)[..., [1, 0]] * [1, -1]
    # A paddle is 16 pixels high and the ball 4, so they touch at 10.
    expected = 2 * np.tanh((places[:, :2] - places[:, 2:]) / 10).reshape(len(shown), 4)
    np.testing.assert_allclose(pong.gaps(np.asarray(codes)), expected, atol=0.04)
    assert np.abs(expected).min(0).max() < 1


def test_sprites_are_followed_to_every_edge_but_the_scores(pong):
    (top, left), (bottom, right) = pong.scene.arena + np.array([105, 80])
    assert (left, bottom, right) == (0, 210, 160)
    assert 21 <= top <= 34  # Between the digits and the court.


def test_blended_edges_do_not_pass_for_a_tilt():
    # Halving puts the middle of every new pixel on a border between old ones.
    sharp, halved = (played(1, size=size).observations[0] for size in (2, 8))
    (_, placement), *_ = likely_placements(regions_of(sharp), halved)
    assert placement.degrees == 0


@pytest.mark.parametrize(
    "change",
    [
        {"orientation": 90},
        {"orientation": 270},
        {"orientation": 37},
        {"colour": "red"},
        {"colour": "white"},
        {"size": 9},
        {"orientation": 90, "colour": "yellow", "noise": 2.75},
    ],
    ids=str,
)
def test_theta_o_is_recovered_from_fifty_transitions(pong, upright, change):
    data = played(120, **change)
    transform = transform_of(pong, data[:50])
    assert transform.degrees == pytest.approx(change.get("orientation", 0), abs=0.5)
    assert transform.scale**-2 == pytest.approx(change.get("size", 1), rel=0.02)
    assert transform.noise == pytest.approx(change.get("noise", 0), abs=0.1)
    assert pong.doubt(transform) is None

    seen, expected = sprites_in(data, transform), sprites_in(upright, pong.scene.transforms[1])
    shown = expected[..., 2] > 4
    assert np.all(seen[shown][:, 2] > 1)
    assert np.all(seen[expected[..., 2] == 0][:, 2] < 0.5)
    assert np.abs(seen - expected)[shown][:, :2].max() < 2


@pytest.mark.parametrize(
    "change",
    [lambda f: np.roll(f, 40, axis=1), lambda f: f[:, 60:], lambda f: np.tile(f, (1, 2, 1, 1))],
    ids=["shifted", "cropped", "doubled"],
)
def test_a_change_outside_the_transforms_is_unexplained(pong, upright, change):
    assert pong.doubt(transform_of(pong, edited(upright[:50], change))).unexplained


def test_another_game_is_unexplained(pong):
    boxing = played(50, game="boxing", actions=["noop", "up", "down", "left", "right", "fire"])
    assert pong.doubt(transform_of(pong, boxing)).unexplained


def test_a_sprite_that_was_never_seen_leaves_doubt_only_in_new_colours(pong):
    assert pong.doubt(transform_of(pong, played(1, orientation=90))) is None
    doubt = pong.doubt(transform_of(pong, played(1, colour="yellow")))
    assert not doubt.unexplained
    assert "sprite2 was not seen" in doubt.reason


def test_actions_settle_the_turn_where_the_background_is_symmetric():
    def ring_only(data):
        return edited(data, lambda frames: frames[:, 42:168, 34:126])

    def turned(data, quarters):
        return edited(data, lambda frames: np.rot90(frames, -quarters, (1, 2)))

    boxing = discovered(ring_only(played(250, seed=0, game="boxing")))
    target = ring_only(played(50, game="boxing"))
    degrees = [transform_of(boxing, turned(target, quarters)).degrees for quarters in range(4)]
    assert degrees == [0, 90, 180, 270]


def test_pooled_perception_reads_every_source_and_no_new_turn(pong, upright):
    common = pong.common_appearance(pong.scene.transforms)
    blurred, sharp = pong.scene.transforms
    small, turned = played(30, size=6, orientation=180), played(30, orientation=90)
    np.testing.assert_array_equal(sprites_in(upright, common), sprites_in(upright, sharp))
    np.testing.assert_array_equal(sprites_in(small, common), sprites_in(small, blurred))
    assert np.abs(sprites_in(turned, common) - sprites_in(upright[:30], sharp)).max() > 20


def test_pooled_perception_follows_the_sprites_at_a_new_size(pong, upright):
    sharp = pong.scene.transforms[1]
    seen = sprites_in(played(120, size=2), pong.common_appearance([sharp]))
    expected = sprites_in(upright, sharp)
    shown = expected[..., 2] > 4
    assert np.median(np.abs(seen - expected)[shown][:, :2].max(1)) < 0.5
    assert np.all(seen[expected[..., 2] == 0][:, 2] < 0.5)


def test_a_look_refuses_frames_of_another_shape(pong):
    with pytest.raises(InputError, match="adapt to the new frames first"):
        sensed(played(2, orientation=90), pong.scene.transforms[1])


def test_a_reloaded_encoder_finds_the_same_look(pong, upright, tmp_path):
    _storage.save(pong, tmp_path / "encoder")
    transforms = [
        transform_of(one, upright[:50]) for one in (pong, _storage.load(tmp_path / "encoder"))
    ]
    np.testing.assert_array_equal(*(sprites_in(upright, transform) for transform in transforms))


def test_still_frames_hold_no_sprites(upright):
    still = edited(upright, lambda frames: np.broadcast_to(upright.observations[0], frames.shape))
    assert discovered(still) is None
