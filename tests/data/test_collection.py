from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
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


def observing(space, **attributes):
    env = Counter()
    vars(env).update(attributes, observation_space=space)
    return env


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
        ({"a": Counter, "b": Counter()}, "'b' is one environment"),
        ({"a": Counter, "b": 3}, "'b': a domain is a log, an environment, or a function"),
        ({"a": Counter, "b": lambda: observing(spaces.Text(3))}, "unsupported observation"),
        ({"a": Counter, "b": lambda: observing(spaces.Discrete(5000))}, "over 1024 values"),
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


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1, dtype=np.int32),
        spaces.MultiBinary(4),
        spaces.MultiBinary([2, 3]),
        spaces.MultiDiscrete([3, 2, 5], start=[-1, 0, 2], dtype=np.int16),
        spaces.MultiDiscrete([11] * 8),
    ],
    ids=str,
)
def test_discrete_actions_round_trip_in_their_own_space(space):
    space.seed(0)
    actions, taken = read_action_space(space), np.array([space.sample() for _ in range(50)])
    numbers = actions.encode(taken)
    assert 0 <= numbers.min() <= numbers.max() < actions.count
    decoded = actions.decode(numbers)
    assert decoded.dtype == space.dtype
    assert np.array_equal(decoded, taken)
    with pytest.raises(shiftrl.InputError, match="not among"):
        actions.encode(taken + 20)


def test_what_was_commanded_is_logged_even_if_the_environment_alters_it():
    class Geared(Counter):
        action_space = spaces.Box(-1, 1, (1,))

        def step(self, action):
            action *= 10
            return self.count, 0.0, False, False, {}

    for env in (Geared(), SyncVectorEnv([Geared] * 2)):
        assert np.abs(shiftrl.collect(env, 20).actions).max() <= 1


def test_a_last_observation_that_was_overwritten_is_refused():
    env = SyncVectorEnv([lambda: Counter(reuses=True)] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(shiftrl.InputError, match="reuse one array"):
        shiftrl.collect(env, 20)


@pytest.mark.parametrize(
    ("make", "horizon"),
    [
        (lambda: TimeLimit(Counter(), 3000), 3000),
        (lambda: TimeLimit(gymnasium.make("Pendulum-v1"), 1000), 200),
        (lambda: TimeLimit(gymnasium.make("Pendulum-v1"), 50), 50),
        (Counter, 2000),
    ],
)
def test_the_shortest_time_limit_holds(make, horizon):
    assert SimulatedDomain(make).horizon == horizon


@pytest.mark.parametrize(
    ("declared", "names"),
    [(["a", "b"], ("a", "b", "s1")), (["a", "b", "c", "d"], ("s0_0", "s0_1", "s1"))],
)
def test_names_of_another_length_are_used_only_where_they_fit(declared, names):
    space = spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (1,))])
    domain = SimulatedDomain(lambda: observing(space, state_names=declared))
    assert domain.interface.observations.names == names


def test_the_order_of_keys_is_no_difference():
    parts = [("b", spaces.Box(0, 1, (1,))), ("a", spaces.Discrete(3))]
    makers = {str(way): partial(observing, spaces.Dict(parts[::way])) for way in (1, -1)}
    for domain in simulated(as_sources(makers)).values():
        assert domain.interface.observations.encode({"a": 2, "b": [0.5]}).tolist() == [0.5, 2]
