import math
from itertools import pairwise

import numpy as np
import pytest

from shiftrl import InputError, lifelong
from shiftrl.envs.bandit import BanditEnv
from shiftrl.envs.grids import GridEnv, tight
from shiftrl.lifelong import MDP, LRMax, LRMaxQInit, MaxQInit, RMax, SafeRMax, SignedRMax
from shiftrl.lifelong._kernel import BORROWED, KNOWN


def last_return(agent, tasks, episodes, steps, seeds):
    results = lifelong.run_seeds(agent, tasks, episodes, steps, seeds)
    return np.mean([result.discounted_returns[-1].mean() for result in results])


def corners(near, far):
    rows = [".....AA", "......A", ".B.....", "...S...", *["......."] * 3]
    return MDP.from_gymnasium(GridEnv(rows, 0.05, {"A": far, "B": near}))


def bandit(*chances):
    return MDP.from_gymnasium(BanditEnv(chances))


def ledge(slip):
    return MDP.from_gymnasium(GridEnv(["......", "......", ".HHHH.", "S....G", ".HHHH."], slip))


@pytest.fixture(scope="module")
def on_tight(tight_tasks):
    families = [tight_tasks(seed) for seed in range(4)]

    def mean_return(agent):
        results = lifelong.run_seeds(agent, families.__getitem__, seeds=4)
        return np.mean([result.discounted_returns[1:] for result in results])

    optimal = [lifelong.optimal_return(task, 0.9, 10) for tasks in families for task in tasks[1:]]
    return mean_return, mean_return(RMax()), np.mean(optimal)


@pytest.mark.parametrize(
    ("agent", "published"),
    [
        (LRMax(d_max=0.2, memory=1, refute=False), 1.49),
        (LRMax(d_max=0.1, memory=1, refute=False), 2.23),
        (MaxQInit(), 1.44),
        (LRMaxQInit(d_max=0.1, memory=1, refute=False), 2.39),
    ],
)
def test_the_papers_agents_gain_what_was_published(on_tight, agent, published):
    mean_return, rmax, _ = on_tight
    assert mean_return(agent) / rmax == pytest.approx(published, rel=0.1)


@pytest.mark.parametrize("agent", [SafeRMax(), SignedRMax(max_gain=0.33)])
def test_regret_on_tight_is_a_quarter_of_rmaxs_at_most(on_tight, agent):
    mean_return, rmax, optimal = on_tight
    assert optimal - mean_return(agent) <= 0.25 * (optimal - rmax)


def test_lrmax_without_a_prior_is_rmax_on_tight(tight_tasks):
    rmax, lrmax = (lifelong.run(agent, tight_tasks(0, 3)) for agent in (RMax(), LRMax()))
    np.testing.assert_array_equal(lrmax.returns, rmax.returns)


@pytest.mark.parametrize(
    ("old", "new", "episodes", "steps"),
    [
        pytest.param(corners(0, 0.7), corners(0.7, 0), 500, 20, id="goal moved"),
        pytest.param(corners(0, 0.7), corners(1, 0.7), 500, 20, id="goal added"),
        pytest.param(*(MDP.from_gymnasium(tight(7, p)) for p in (0.05, 0.4)), 500, 20, id="slip"),
        pytest.param(ledge(0.4), ledge(0.02), 500, 20, id="quiet change"),
        pytest.param(bandit(0.1, 0.5, 0.3), bandit(0.8, 0.5, 0.3), 100, 10, id="quiet bandit"),
        pytest.param(bandit(0.0, 0.2, 0.1), bandit(0.4, 0.2, 0.1), 100, 10, id="unseen outcome"),
    ],
)
def test_safe_rmax_is_not_harmed_by_what_it_knew(old, new, episodes, steps):
    safe, plain = (
        last_return(agent, [old, old, new], episodes, steps, 8) for agent in (SafeRMax(), RMax())
    )
    assert safe >= 0.95 * plain


@pytest.mark.parametrize("chance", [0.1, 0.3])
def test_safe_rmax_finds_a_rare_prize_where_the_known_rewards_are_poor(chance):
    def floor(chance):
        env = GridEnv(["S" + "." * 7] + ["." * 8] * 7, rewards={".": 0.02, "S": 0.02})
        env.P[1][3] = [(chance, 1, 1.0, False), (1 - chance, 1, 0.02, False)]
        return MDP.from_gymnasium(env)

    tasks = [floor(0.0), floor(chance)]
    safe, plain = (last_return(agent, tasks, 300, 30, 100) for agent in (SafeRMax(), RMax()))
    assert safe >= 0.85 * plain
    assert plain > 0.4  # Without the prize, an episode earns 0.19.


@pytest.mark.parametrize("make", [RMax, SafeRMax, LRMax, MaxQInit])
@pytest.mark.parametrize("compiled", [True, False])
def test_states_that_only_the_last_step_reaches_do_not_lure_for_ever(make, compiled):
    env = GridEnv(["G..S......"])
    task = MDP.from_gymnasium(env) if compiled else env
    result = lifelong.run(make(), [task] * 2, 200, 4)
    np.testing.assert_allclose(result.discounted_returns[:, -20:], 0.9**2)


def test_a_state_that_was_out_of_reach_is_tried_once_a_shorter_way_shows():
    agent = RMax(n_known=1)
    agent.begin_task((5, 2))
    for path in ([0, 1, 2, 3], [0, 1, 2, 3]):
        for state, successor in pairwise(path):
            agent.observe(state, 0, 0.0, successor)
    assert agent.q_values[3].max() == 0
    agent.observe(0, 1, 0.0, 2)
    assert agent.q_values[3] == pytest.approx(10)


def test_a_task_that_maxqinit_missed_is_solved_later():
    usual, rare = (MDP([[[1], [1]]], [[0.5, reward]]) for reward in (0.1, 1.0))
    returns = lifelong.run(MaxQInit(), [usual] * 12 + [rare] * 7, 20).returns[:, -1]
    assert (returns[12], returns[-1]) == (5, 10)


def test_safe_rmax_transfers_through_noisy_rewards():
    def play(agent):
        random, total = np.random.default_rng(0), 0.0
        for task in range(2):
            agent.begin_task((12, 3))
            for _ in range(15 if task else 60):
                state = 0
                for _ in range(15):
                    action = agent.act(state)
                    successor = min(state + 1, 11) if action == 0 else max(state - 1, 0)
                    reward = 0.7 * (successor == 11) + random.uniform(0, 0.3)
                    agent.observe(state, action, reward, successor)
                    state, total = successor, total + task * (successor == 11)
        return total

    assert play(SafeRMax()) > play(RMax()) + 30


def test_safe_rmax_replaces_every_borrowed_sample_in_the_end():
    task, agent = MDP.from_gymnasium(tight(3, 0.0, (0.3, 0.3, 0.3))), SafeRMax()
    lifelong.run(agent, [task], 100)
    statuses = []
    remember = agent._remember
    agent._remember = lambda learner: (statuses.append(learner.pairs["status"]), remember(learner))
    lifelong.run(agent, [task], 20)
    lifelong.run(agent, [task], 3000)
    assert (statuses[0] == BORROWED).any()
    assert (statuses[1] == KNOWN).all()


@pytest.mark.parametrize(
    "make",
    [
        RMax,
        SafeRMax,
        lambda: MaxQInit(p_min=0.5, delta=0.3),
        lambda: LRMax(refresh=0),
        lambda: LRMax(d_max=0.5, epsilon=0),
        lambda: LRMaxQInit(d_max=0.5, p_min=0.5, delta=0.3, estimate_d_max=True),
        lambda: SignedRMax(max_gain=0.5),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_under_true_assumptions_agents_stay_optimistic_and_end_optimal(make, seed):
    random = np.random.default_rng(seed)
    transitions = np.eye(6)[random.integers(6, size=(6, 3))]
    rewards = random.uniform(-3, 1, (6, 3))
    family = [MDP(transitions, rewards + random.uniform(0, 0.5, (6, 3))) for _ in range(2)]
    tasks = family * 3
    result = lifelong.run(make(), tasks, 40, 100, seed)
    for task, initial, final in zip(tasks, result.initial_q, result.final_q, strict=True):
        q = lifelong.solve(task, 0.9)
        assert (initial >= q - 1e-9).all()
        assert (final >= q - 1e-9).all()
        assert final[0].max() == pytest.approx(q[0].max(), abs=0.01)
    assert not result.prior_refuted


@pytest.mark.parametrize(
    "make", [lambda **k: LRMax(d_max=0.1, **k), lambda **k: LRMaxQInit(d_max=0.1, **k)]
)
def test_a_refuted_prior_is_dropped_and_reported(make):
    tasks = [corners(0, 0.9)] * 2 + [corners(0.9, 0)] * 2
    result = lifelong.run(make(), tasks, 500, 20)
    assert result.refutation.task == 2
    assert 0.1 < result.refutation.at_least <= lifelong.true_d_max(tasks, 0.9)
    assert "prior 0.1 was dropped" in repr(result)
    assert result.initial_q[1].min() < 9
    np.testing.assert_allclose(result.initial_q[3], 10)
    assert not lifelong.run(make(refute=False), tasks, 500, 20).prior_refuted


def test_changed_transitions_alone_refute_a_prior():
    stay_or_swap, rewards = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]]]), [[0, 0], [1, 1]]
    tasks = [MDP(stay_or_swap, rewards), MDP(stay_or_swap[:, ::-1], rewards)]
    assert lifelong.run(LRMax(n_known=30, d_max=0.1), tasks, 100).prior_refuted


def test_a_refuted_gain_is_dropped():
    tasks = [corners(0, 0.9), corners(0.9, 0), corners(0.9, 0)]
    result = lifelong.run(SignedRMax(max_gain=0.33), tasks, 500, 20)
    assert result.refutation.task == 1
    np.testing.assert_allclose(result.initial_q[2], 10)


def test_a_true_prior_survives_noisy_rewards():
    results = lifelong.run_seeds(LRMax(d_max=0.1), [bandit(0.5, 0.4, 0.6)] * 5, 50, 10, seeds=10)
    assert not any(result.prior_refuted for result in results)


def test_the_bound_is_the_least_over_the_remembered_tasks():
    tasks = [MDP([[[1]]], [[reward]]) for reward in (0.5, 0.45, 0.5)]
    for memory, expected in [(None, 5.5), (1, 6.0), (0, 10.0)]:
        result = lifelong.run(LRMax(d_max=0.1, memory=memory), tasks, 5)
        assert result.initial_q[2].item() == pytest.approx(expected, abs=1e-3)


def test_maxqinit_and_the_online_estimate_wait_for_enough_tasks():
    tasks = [MDP([[[1]]], [[reward]]) for reward in (0.2, 0.3) * 8]
    # 0.8¹¹ is the first power below δ = 0.1, and 2·0.8ⁿ − 0.6ⁿ first falls below it at n = 14.
    largest = lifelong.run(MaxQInit(), tasks, 5).initial_q.ravel()
    assert largest == pytest.approx([10] * 11 + [3] * 5, abs=1e-3)
    estimated = lifelong.run(LRMax(estimate_d_max=True, epsilon=0), tasks, 5).initial_q.ravel()
    assert estimated == pytest.approx([10] * 14 + [2 + 0.1 / 0.1] * 2, abs=1e-3)


def test_a_pair_becomes_known_at_exactly_n_known_samples():
    agent = RMax(gamma=0.5, n_known=3)
    agent.begin_task((1, 1))
    values = []
    for reward in (0.0, 0.3, 0.6, 1.0):
        agent.observe(0, 0, reward, 0)
        values.append(agent.q_values.item())
    assert values == pytest.approx([2, 2, 0.6, 0.6], abs=1e-6)


def test_n_known_is_derived_from_epsilon_and_delta():
    derived = RMax(n_known=None, epsilon=0.5, delta=0.1).samples_to_know(3, 2)
    assert derived == math.ceil(2 * math.log(2**4 * 2 * 6 / 0.1) / 0.25)


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 1.0},
        {"n_known": 0},
        {"n_known": 2.5},
        {"d_max": -1},
        {"d_max": math.nan},
        {"delta": 0},
        {"p_min": 1.5},
        {"memory": -1},
        {"reward_range": (1, 0)},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        LRMax(**settings)
