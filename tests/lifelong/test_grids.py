from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS
from gymnasium.utils.env_checker import check_env

from shiftrl import InputError, lifelong
from shiftrl.envs.grids import GridEnv, four_rooms, tight
from shiftrl.lifelong import MDP


@pytest.mark.parametrize("name", ["Tight", "FourRooms", "Grid", "Bandit"])
def test_registered_environments_pass_gymnasiums_checks_and_have_tables(name):
    env = gymnasium.make(f"shiftrl/{name}-v0")
    check_env(env.unwrapped)
    assert MDP.from_gymnasium(env).n_states == env.observation_space.n + 1


def test_a_frozen_lake_map_has_frozen_lakes_dynamics():
    ours = MDP.from_gymnasium(GridEnv(MAPS["8x8"], slip=2 / 3))
    theirs = MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    np.testing.assert_allclose(ours.transitions.toarray(), theirs.transitions.toarray())
    np.testing.assert_allclose(ours.rewards, theirs.rewards)


def test_steps_follow_the_table():
    env = tight(3, slip=0.4, rewards=(1.0, 0.5, 0.25))
    env.reset(seed=0)
    seen = Counter((env.reset()[0], *env.step(3)[:3]) for _ in range(2000))
    expected = {(4, 1, 0.5, False): 0.6, (4, 5, 0.25, False): 0.2, (4, 3, 0.0, False): 0.2}
    assert {key: count / 2000 for key, count in seen.items()} == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(
    ("env", "steps", "expected"),
    [
        (tight(11, 0.0, (1.0, 0.5, 0.25)), 10, 0.9**8 * 0.5 + 0.9**9),
        (four_rooms(), 100, 0.9**19),
        (GridEnv("\ufeff\r\n  S#G \r\n  ...\r\n"), 100, 0.9**3),
    ],
)
def test_shortest_paths(env, steps, expected):
    assert lifelong.optimal_return(MDP.from_gymnasium(env), 0.9, steps) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GridEnv("S..\n.G"), "row 2 of the map has 2 cells"),
        (lambda: GridEnv("S . G"), "unknown symbol ' '"),
        (lambda: GridEnv("..G"), "needs a start"),
        (lambda: GridEnv("SG", slip=1.5), "slip"),
        (lambda: tight(10**6), "past the limit"),
        (lambda: four_rooms((0, 5)), "not a free"),
    ],
)
def test_bad_grids_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
