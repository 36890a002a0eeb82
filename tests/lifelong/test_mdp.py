import gymnasium
import numpy as np
import pytest
from scipy import sparse

from shiftrl import InputError
from shiftrl.lifelong import MDP, optimal_return, solve

STAY_OR_SWAP = np.array([[[1.0, 0], [0, 1]], [[0, 1], [1, 0]]])
NOTHING = np.zeros((2, 2))
TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"  # Gymnasium 1.3 renamed it.


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("FrozenLake-v1", {}),
        ("FrozenLake8x8-v1", {}),
        (TAXI, {}),
        ("CliffWalking-v1", {"is_slippery": True}),
    ],
)
def test_solve_matches_value_iteration_on_gymnasiums_own_table(name, settings):
    env, gamma = gymnasium.make(name, **settings), 0.95
    n_states, n_actions = env.observation_space.n, env.action_space.n
    state, action, probability, successor, reward, ended = map(
        np.array,
        zip(
            *(
                (state, action, *outcome)
                for state, actions in env.unwrapped.P.items()
                for action, outcomes in actions.items()
                for outcome in outcomes
            ),
            strict=True,
        ),
    )
    expected = np.zeros((n_states, n_actions))
    for _ in range(600):
        target = reward + gamma * ~ended * expected.max(axis=1)[successor]
        expected = np.zeros_like(expected)
        np.add.at(expected, (state, action), probability * target)

    q = solve(MDP.from_gymnasium(env), gamma)
    np.testing.assert_allclose(q[:-1], expected, atol=1e-7, rtol=0)
    np.testing.assert_allclose(q[-1], 0, atol=1e-7)


@pytest.mark.parametrize("gamma", [0.0, 0.5, 0.999])
def test_solve_by_hand(gamma):
    q = solve(MDP(STAY_OR_SWAP, [[0, -1], [2, 0]], 0), gamma)
    good = 2 / (1 - gamma)
    poor = max(0, -1 + gamma * good)
    expected = [[gamma * poor, -1 + gamma * good], [good, gamma * poor]]
    np.testing.assert_allclose(q, expected, atol=1e-7, rtol=0)


def test_optimal_return_counts_the_steps_left():
    task = MDP(STAY_OR_SWAP, [[0, -1], [2, 0]], 0)
    returns = [optimal_return(task, 0.9, steps) for steps in (1, 2, 3)]
    assert returns == pytest.approx([0, -1 + 1.8, -1 + 1.8 + 1.62])


@pytest.mark.parametrize(
    "layout",
    [
        np.ndarray.tolist,
        sparse.coo_array,
        lambda cube: sparse.csr_matrix(cube.reshape(-1, 5)),
        lambda cube: [sparse.csc_array(cube[:, action]) for action in range(3)],
    ],
)
def test_every_layout_gives_the_same_values(layout, random_tables, value_iteration):
    random = np.random.default_rng(0)
    transitions, _ = random_tables(random, 5, 3)
    rewards = random.normal(size=transitions.shape)
    expected = value_iteration(transitions, (transitions * rewards).sum(axis=2), 0.9)
    for given in (rewards, layout(rewards), (transitions * rewards).sum(axis=2)):
        np.testing.assert_allclose(solve(MDP(layout(transitions), given), 0.9), expected, atol=1e-7)


def test_a_task_does_not_change_with_the_arrays_it_was_made_from():
    table = sparse.csr_array(STAY_OR_SWAP.reshape(4, 2))
    task = MDP(table, NOTHING)
    table.indices[:] = 99
    assert task.successors.tolist() == [0, 1, 1, 0]
    with pytest.raises(ValueError, match="read-only"):
        task.successors[0] = 99


def _with_row(row):
    transitions = STAY_OR_SWAP.copy()
    transitions[1, 0] = row
    return transitions


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((_with_row([0.5, 0.4]), NOTHING, 0), "state 1, action 0 sum to 0.9"),
        ((_with_row([0, 0]), NOTHING, 0), "sum to 0"),
        ((_with_row([1.5, -0.5]), NOTHING, 0), "negative or NaN, but state 1, action 0"),
        ((_with_row([np.nan, 1]), NOTHING, 0), "negative or NaN"),
        ((_with_row([np.inf, 1]), NOTHING, 0), "sum to inf"),
        ((STAY_OR_SWAP, NOTHING + np.nan, 0), "rewards must be finite"),
        ((STAY_OR_SWAP, np.zeros(2), 0), "rewards must have shape"),
        ((np.ones((2, 2, 3)) / 3, NOTHING, 0), "must have shape"),
        (([[[1], [1, 0]]], NOTHING, 0), "rectangular"),
        ((np.zeros((0, 2, 0)), NOTHING, 0), "at least one state"),
        ((STAY_OR_SWAP, NOTHING, 2), "from 0 to 1"),
        ((STAY_OR_SWAP, NOTHING, -1), "from 0 to 1"),
        ((STAY_OR_SWAP, NOTHING, 0.5), "from 0 to 1"),
        ((STAY_OR_SWAP, NOTHING, [0.5, 0.6]), "sum to 1"),
        ((sparse.coo_array((10**8, 4, 10**8)), NOTHING, 0), "past the limit"),
    ],
)
def test_bad_tables_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        MDP(*arguments)


@pytest.mark.parametrize("gamma", [1, -0.1, np.nan, "0.9"])
def test_bad_gamma_is_refused(gamma):
    with pytest.raises(InputError, match="gamma"):
        solve(MDP(STAY_OR_SWAP, NOTHING), gamma)


def test_tables_that_would_mislead_are_refused():
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: 2 * r)
    broken = gymnasium.make("FrozenLake-v1")
    broken.unwrapped.P[0][0] = [(1.0, 16, 0.0, False)]
    for env, message in [
        (doubled, "TransformReward"),
        (broken, r"P\[0\]\[0\]"),
        (gymnasium.make(TAXI, fickle_passenger=True), "fickle"),
        (gymnasium.make("CartPole-v1"), "Discrete observation"),
    ]:
        with pytest.raises(InputError, match=message):
            MDP.from_gymnasium(env)


@pytest.mark.parametrize("gamma", [1 - 1e-6, 1 - 1e-8])
def test_values_stay_exact_as_the_discount_nears_one(gamma):
    cliff = MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    thirteen_steps = -sum(gamma**step for step in range(13))
    assert solve(cliff, gamma)[36].max() == pytest.approx(thirteen_steps, abs=1e-6)
