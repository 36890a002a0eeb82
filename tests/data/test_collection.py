import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.data.domain import LoggedDomain, SimulatedDomain, as_sources, simulated
from shiftrl.data.spaces import read_action_space, read_observation_space


class Counter(gymnasium.Env):
    """Counts to three. It may hand out one array again and again, as some environments do."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, reuses=False):
        self.reuses, self.count = reuses, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = self.count if self.reuses else self.count.copy()
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        assert action in self.action_space
        self.count += 1
        return self.count, 1.0, bool(self.count[0] == 3), False, {}


def log(rows=4, **changes):
    columns = {
        "observations": np.arange(rows)[:, None],
        "actions": np.zeros(rows, int),
        "rewards": np.ones(rows),
        "next_observations": np.arange(rows)[:, None] + 1,
    }
    return shiftrl.Trajectories(**columns | changes)


def test_a_reused_observation_array_is_copied():
    data = shiftrl.collect(Counter(reuses=True), steps=7)
    assert data.observations[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert data.next_observations[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1]
    assert data.terminations.tolist() == [False, False, True] * 2 + [False]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_no_transition_spans_two_episodes(mode):
    env = SyncVectorEnv([Counter] * 3, autoreset_mode=mode)
    data = shiftrl.collect(env, steps=40)
    assert len(data) == 40
    assert (data.next_observations == data.observations + 1).all()
    assert (data.terminations == (data.next_observations[:, 0] == 3)).all()
    assert (data.episode_starts == (data.observations[:, 0] == 0)).all()


def test_the_seed_fixes_the_data_and_a_policy_is_followed():
    first, again, other = (shiftrl.collect(gymnasium.make("CartPole-v1"), 30, s) for s in (1, 1, 2))
    assert np.array_equal(first.observations, again.observations)
    assert not np.array_equal(first.observations, other.observations)
    led = shiftrl.collect(Counter(), 6, policy=lambda seen: int(seen[0]) - 1)
    assert led.actions.tolist() == [-1, 0, 1] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, np.nan, 0, 0]}, "rewards holds NaN or infinity, first in row 1"),
        ({"actions": [0, 0, 0]}, "actions has 3 rows"),
        ({"observations": list("abcd")}, "observations must be an array of numbers"),
        ({"next_observations": np.zeros((4, 2))}, "next_observations has shape"),
        ({"state_names": ["a", "b"]}, "state_names needs 1"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(shiftrl.InputError, match=message):
        log(**changes)


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_skipping_rows_never_joins_them(kept):
    data = log(len(kept))[np.array(kept)]
    joined = ~data.episode_starts[1:]
    assert (joined == (data.observations[1:, 0] == data.next_observations[:-1, 0])).all()


def test_a_domain_counts_its_samples_and_keeps_its_budget():
    domain = SimulatedDomain(Counter, budget=10)
    domain.collect(7, seed=0)
    assert (domain.samples, domain.allowance) == (7, 3)
    with pytest.raises(shiftrl.InputError, match="budget is 10"):
        domain.collect(4, seed=0)
    with pytest.raises(shiftrl.InputError, match="empty"):
        LoggedDomain(log(0))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"a": Counter}, "at least two domains"),
        ({"a": Counter, "b": lambda: gymnasium.make("CartPole-v1")}, "spaces do not match"),
        ({"a": Counter, "b": Counter()}, "'b': a domain is Trajectories or a function"),
        ({"a": Counter, "b": lambda: gymnasium.make("FrozenLake-v1")}, "unsupported observation"),
        ({"a": log(), "b": log()}, "at least one environment"),
    ],
)
def test_bad_sources_are_named(sources, message):
    with pytest.raises(shiftrl.InputError, match=message):
        simulated(as_sources(sources))


def test_nested_observations_flatten_with_their_names():
    inner = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (1,))])
    layout = read_observation_space(spaces.Dict(arm=spaces.Box(0, 1, (2,)), tool=inner))
    assert layout.names == ("arm_0", "arm_1", "tool.0", "tool.1")
    assert layout.encode({"arm": [0.1, 0.2], "tool": (2, [0.5])}).tolist() == [0.1, 0.2, 2, 0.5]


@given(st.floats(-100, 100), st.floats(0.01, 100), st.floats(-1, 1))
def test_continuous_actions_stay_in_bounds_and_round_trip(low, width, inside):
    space = spaces.Box(low, low + width, (1,), np.float64)
    actions = read_action_space(space)
    command = actions.decode(np.array([[inside]]))
    assert command[0] in space
    assert actions.encode(command)[0, 0] == pytest.approx(inside, abs=1e-5)
