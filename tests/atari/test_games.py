import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import shiftrl
from shiftrl._errors import InputError
from shiftrl.envs import atari

pytest.importorskip("ale_py")

THREE = ["noop", "right", "left"]


def played(steps=150, seed=0, **settings):
    with closing(atari.make_pong(actions=THREE, **settings)) as env:
        return shiftrl.collect(env, steps, seed)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_modified_pong_passes_gymnasiums_checks():
    changes = {"orientation": 90, "size": 3, "colour": "red", "noise": 1.0, "bonus": 0.5}
    with closing(gymnasium.make("shiftrl/Pong-v0", sticky=0.25, **changes)) as env:
        check_env(env, skip_render_check=True)
        assert env.observation_space.shape == (92, 121, 3)


def test_steps_match_the_emulators_own_environment():
    import ale_py

    theirs = ale_py.AtariEnv("pong", frameskip=4, repeat_action_probability=0.0)
    with closing(atari.make_pong()) as ours:
        ours.reset(seed=3)
        theirs.reset()
        theirs.ale.restoreState(ours.ale.cloneState())
        for action in np.random.default_rng(0).integers(6, size=100):
            (frame, *outcome, _), (expected, *usual, _) = ours.step(action), theirs.step(action)
            assert outcome == usual
        np.testing.assert_array_equal(frame, expected)


def test_a_step_lasts_a_random_number_of_frames_within_its_range():
    with closing(atari.make_pong(frame_skip=[2, 4])) as env:
        env.reset(seed=0)
        frames = [env.step(0) and env.ale.getFrameNumber() for _ in range(60)]
    assert set(np.diff(frames)) == {2, 3, 4}


def test_a_sprite_that_flickers_shows_in_every_frame():
    def ship_seen(max_pool):
        with closing(atari.Atari("asteroids", ["noop"], frame_skip=3, max_pool=max_pool)) as env:
            env.reset(seed=0)
            return np.mean([env.step(0)[0][95:115, 78:92].any() for _ in range(20)])

    assert ship_seen(max_pool=False) < 0.7 < ship_seen(max_pool=True)


def test_a_seed_fixes_the_game_even_on_a_reused_emulator():
    first, other, again = played(seed=0), played(seed=1), played(seed=0)
    np.testing.assert_array_equal(first.observations, again.observations)
    assert not np.array_equal(first.observations[0], other.observations[0])


def test_sticky_actions_change_the_game():
    assert not np.array_equal(played(50).observations, played(50, sticky=0.5).observations)


def test_the_bonus_grows_with_the_distance_from_the_paddles_middle():
    plain, paid = played(900), played(900, bonus=0.5)
    bonuses = paid.rewards - plain.rewards
    hits = np.flatnonzero(bonuses)
    assert len(hits) >= 3
    assert np.all((bonuses[hits] > 0) & (bonuses[hits] <= 0.5))
    for hit in hits:
        court = np.array([plain.observations[hit], plain.next_observations[hit]])[:, 34:194, :, 0]
        (_, ball_rows, ball_columns), paddle_rows = (
            np.nonzero(court == 236),
            np.nonzero(court == 92),
        )
        assert 130 < ball_columns.mean() < 145
        offset = abs(ball_rows.mean() - paddle_rows[1].mean())
        assert bonuses[hit] == pytest.approx(0.5 * min(offset / 10, 1), abs=0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"game": "pongg"}, "unknown Atari game 'pongg'"),
        ({"game": "pong", "actions": ["up"]}, "pong's actions are noop, fire"),
        ({"game": "pong", "colour": "mauve"}, "unknown colour 'mauve'"),
        ({"game": "pong", "sticky": 1.0}, "sticky is a chance"),
        ({"game": "pong", "frame_skip": [4, 2]}, "frame_skip is a count"),
        ({"game": "boxing", "bonus": 1.0}, "for pong, not boxing"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        atari.make(**settings)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(InputError, match=r"pip install 'shiftrl\[atari\]'"):
        gymnasium.make("shiftrl/Atari-v0", game="tennis")
