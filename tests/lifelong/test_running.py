import dataclasses
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import shiftrl
from shiftrl import InputError, lifelong
from shiftrl.envs.grids import GridEnv, tight
from shiftrl.lifelong import MDP, LRMax, LRMaxQInit, MaxQInit, RMax, SafeRMax, SignedRMax
from shiftrl.lifelong._spaces import Numbering

AGENTS = [
    RMax,
    SafeRMax,
    lambda: MaxQInit(p_min=0.7),
    lambda: LRMax(d_max=0.3),
    lambda: LRMaxQInit(d_max=0.1, p_min=0.5, delta=0.6, estimate_d_max=True),
    lambda: SignedRMax(max_gain=0.3),
]


class Corridor(gymnasium.Env):
    """No table, and spaces that do not start at 0. Walking right ends with `prize`."""

    observation_space, action_space = spaces.Discrete(4, start=10), spaces.Discrete(3, start=-1)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.position = 10
        return self.position, {}

    def step(self, action):
        assert action in self.action_space
        self.position = max(10, self.position + action)
        return self.position, self.prize * (self.position == 13), self.position == 13, False, {}


def test_returns_are_discounted_from_the_first_step_and_in_the_users_units():
    result = lifelong.run(RMax(gamma=0.5), [MDP([[[1]]], [[-8]])], episodes=2, steps=3)
    assert result.discounted_returns.tolist() == [[-14, -14]]
    assert result.returns.tolist() == [[-24, -24]]


def test_simulation_draws_starts_and_outcomes_with_their_probabilities():
    transitions = np.tile([0.2, 0.3, 0.5], (3, 1, 1))
    rewards = 10 * np.arange(3)[:, None, None] + np.arange(3)
    task = MDP(transitions, rewards, [0.25, 0, 0.75])
    seen, counts = np.unique(lifelong.run(RMax(), [task], 40_000, 1).returns, return_counts=True)
    assert seen.tolist() == [0, 1, 2, 20, 21, 22]
    expected = np.outer([0.25, 0.75], [0.2, 0.3, 0.5]).ravel()
    np.testing.assert_allclose(counts / 40_000, expected, atol=0.01)


@pytest.mark.parametrize("make", AGENTS)
def test_an_environment_and_its_table_run_through_the_same_agent(make):
    envs = [
        GridEnv(["S..", ".H.", "..G"], rewards={"G": prize, ".": -0.1}) for prize in (1, 0.95, 1)
    ]
    stepped = lifelong.run(make(), envs, 60, 8)
    compiled = lifelong.run(make(), map(MDP.from_gymnasium, envs), 60, 8)
    np.testing.assert_allclose(stepped.discounted_returns, compiled.discounted_returns)


@pytest.mark.parametrize("make", AGENTS)
def test_a_saved_agent_goes_on_as_if_it_had_not_stopped(make, tmp_path):
    tasks = [MDP.from_gymnasium(tight(5, slip)) for slip in (0.1, 0.05, 0.1, 0.2)]
    whole = lifelong.run(make(), tasks, 150, seed=3)
    agent = make()
    lifelong.run(agent, tasks[:2], 150, seed=3)
    agent.save(tmp_path / "agent")
    rest = lifelong.run(lifelong.load(tmp_path / "agent"), tasks[2:], 150, seed=3)
    np.testing.assert_array_equal(rest.discounted_returns, whole.discounted_returns[2:])


@pytest.mark.parametrize("make", AGENTS)
def test_an_environment_without_a_table_is_learned(make):
    result = lifelong.run(make(), [Corridor(), Corridor()], 50, 10)
    assert result.discounted_returns[:, -1] == pytest.approx(0.81)
    # The prize ends the episode, so it is not collected for ever.
    assert result.final_q[0, :3].max() == pytest.approx(1)


def test_negative_rewards_with_terminations_are_learned_within_a_declared_range():
    task = MDP.from_gymnasium(gymnasium.make("CliffWalking-v1"))
    result = lifelong.run(SafeRMax(0.95, 1, reward_range=(-100, -1)), [task] * 2, 50, 100)
    assert result.returns[:, -1].tolist() == [-13, -13]


def test_wrappers_take_effect():
    doubled = gymnasium.wrappers.TransformReward(GridEnv("SG"), lambda reward: 2 * reward)
    assert lifelong.run(RMax(reward_range=(0, 2)), [doubled], 30).returns[0, -1] == 2


def test_blackjack_runs_on_its_tuple_of_observations():
    agent = RMax(gamma=0.99, n_known=1, reward_range=(-1, 1))
    returns = lifelong.run(agent, [gymnasium.make("Blackjack-v1")], 50).returns
    assert {-1, 1} <= set(returns.ravel()) <= {-1, 0, 1}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.MultiBinary([2, 2]),
        spaces.Box(1, 2, (3,), np.uint8),
        spaces.Dict({"a": spaces.Discrete(2), "b": spaces.Tuple([spaces.Discrete(3)] * 2)}),
    ],
)
def test_finite_spaces_are_numbered_one_to_one(space):
    numbering = Numbering(space, "observation")
    elements = [numbering.element(number) for number in range(numbering.size)]
    assert all(element in space for element in elements)
    assert [numbering.number(element) for element in elements] == list(range(numbering.size))
    space.seed(0)
    assert len({numbering.number(space.sample()) for _ in range(300)}) == numbering.size


def test_seeds_in_parallel_equal_seeds_in_turn():
    agent, tasks = SafeRMax(), [MDP.from_gymnasium(tight(5, 0.2))] * 2
    results = lifelong.run_seeds(agent, tasks, 100, seeds=[4, 5])
    alone = lifelong.run(SafeRMax(), tasks, 100, seed=5)
    np.testing.assert_array_equal(results[1].returns, alone.returns)
    assert not np.array_equal(results[0].returns, alone.returns)
    assert agent.tasks_seen == 0


def test_a_task_with_many_successors_outgrows_its_first_tables():
    task = MDP(np.full((30, 1, 30), 1 / 30), np.linspace(0, 1, 30)[:, None])
    result = lifelong.run(SafeRMax(), [task] * 2, 600)
    np.testing.assert_allclose(result.final_q[1], lifelong.solve(task, 0.9), atol=0.2)


def _with_spaces(observations):
    env = Corridor()
    env.observation_space = observations
    return env


@pytest.mark.parametrize(
    ("agent", "tasks", "message"),
    [
        (RMax(), [tight(3), tight(4)], "same size"),
        (RMax(reward_range=(0, 0.5)), [tight(3)], "outside the declared"),
        (RMax(), [Corridor(5.0)], "reward_range="),
        (RMax(), [Corridor(np.nan)], "reward nan"),
        (RMax(), [gymnasium.make("CartPole-v1")], "continuous"),
        (RMax(), [_with_spaces(spaces.Discrete(2, start=10))], "12 is not in Discrete"),
        (RMax(), [_with_spaces(spaces.Discrete(10**9))], "past the limit"),
        (RMax(), [_with_spaces(spaces.Box(0, 255, (84, 84), np.uint8))], "past the limit"),
        (RMax(), [], "number of tasks"),
        (RMax(), tight(3), "must be a list"),
        (RMax(), ["FrozenLake-v1"], "MDP or a gymnasium.Env"),
        (RMax, [tight(3)], "the agent must be"),
    ],
)
def test_bad_runs_are_refused(agent, tasks, message):
    with pytest.raises(InputError, match=message):
        lifelong.run(agent, tasks, 50)


def test_driving_an_agent_by_hand_is_checked(tmp_path):
    agent = SafeRMax()
    with pytest.raises(InputError, match="begin_task"):
        agent.act(0)
    agent.begin_task((2, 2))
    for step in [(2, 0, 0, 0), (-1, 0, 0, 0), (0, 2, 0, 0), (0, 0, 0, 2), (0.5, 0, 0, 0)]:
        with pytest.raises(InputError, match="is not in"):
            agent.observe(*step)
    with pytest.raises(InputError, match="end_task"):
        agent.save(tmp_path / "agent")
    with pytest.raises(InputError, match="same size"):
        agent.begin_task((3, 2))


def test_a_damaged_memory_never_reaches_compiled_code(tmp_path):
    agent = SafeRMax()
    lifelong.run(agent, [tight(3)], 5)
    agent._pool = dataclasses.replace(agent._pool, successors=agent._pool.successors + 100)
    agent.save(tmp_path / "agent")
    with pytest.raises(InputError, match="damaged"):
        lifelong.run(lifelong.load(tmp_path / "agent"), [tight(3)], 5)


def test_nothing_lifelong_imports_jax():
    code = "import sys, shiftrl.report.lifelong; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(shiftrl.__file__).parents[1], check=True)
