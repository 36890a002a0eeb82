from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import shiftrl
from shiftrl.control.episodes import evaluate
from shiftrl.data.domain import SimulatedDomain
from shiftrl.methods.planning import reach_of
from shiftrl.methods.rounds import Plan
from shiftrl.model.factors import DYNAMICS, TASK
from shiftrl.model.verdict import Reading

STEPS = 400_000


def goal_at(goal):
    return lambda: gymnasium.make("shiftrl/MovingGoal-v0", goal=goal)


class Reversed(gymnasium.Env):
    """The moving goal at 1, in plain Python and with left and right exchanged."""

    state_names = ("position", "velocity")
    observation_space = goal_at(1)().observation_space
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = (self.np_random.uniform(-3, 3), 0.0), 0
        return self.state, {}

    def step(self, action):
        (x, v), self.time = self.state, self.time + 1
        self.state = (max(-4, min(4, x + 0.1 * v)), 0.9 * v - 0.2 * (action - 1))
        return self.state, -abs(x - 1), False, self.time == 200, {}


def fit():
    sources = {f"goal {goal}": goal_at(goal) for goal in (-2, -1, 0, 1, 2)}
    return shiftrl.AdaRL(seed=0, steps=STEPS).fit(sources)


def score(policy, make):
    return evaluate(policy, SimulatedDomain(make)).mean()


@pytest.fixture(scope="module")
def agent():
    return fit()


@pytest.fixture(scope="module")
def log():
    return shiftrl.collect(goal_at(0.5)())


@pytest.fixture(scope="module")
def observations():
    return np.random.default_rng(0).uniform(-2, 2, (200, 2))


def test_the_explanation_is_the_true_one(agent):
    found = agent.explanation
    edges = {("action", "velocity"), ("velocity", "position"), ("position", "reward")}
    assert {edge for edge in found.edges if edge[0] != edge[1]} == edges
    assert found.changed == {"reward"}
    assert found.factor_names == ("reward_1",)
    theta = np.ravel(list(found.change_factors.values()))
    np.testing.assert_allclose(theta, np.array([-2, -1, 0, 1, 2]) / 2**0.5, atol=0.05)


@pytest.mark.parametrize(("goal", "verdict"), [(-1.5, "interpolating"), (2.5, "extrapolating")])
def test_fifty_transitions_find_a_new_goal(agent, goal, verdict):
    target = SimulatedDomain(goal_at(goal), budget=50)
    policy = agent.adapt(target)
    assert target.samples == 50
    assert policy.verdict == verdict
    assert policy.change_factors[0] == pytest.approx(goal / 2**0.5, abs=0.1)
    # Standing at a source's goal, half a unit away, would alone cost 100.
    assert score(policy, goal_at(goal)) > -90


@pytest.mark.parametrize("block", [DYNAMICS, TASK])
def test_with_nothing_imagined_only_the_goal_may_leave_the_sources_range(agent, block):
    skill = agent.skills[-1]
    calibration = skill.model.calibration
    axes = replace(calibration.axes, block=np.array([block]))
    model = replace(skill.model, calibration=replace(calibration, axes=axes))
    least, greatest = reach_of(model, Plan(skill.view, {}))
    assert (least < model.explanation.factor_table.min()) == (block == TASK)
    assert (greatest > model.explanation.factor_table.max()) == (block == TASK)


@pytest.mark.parametrize(
    ("imagined", "error", "expected"), [(False, 0.3, 0.707), (False, 0.1, 0.5), (True, 0.3, 0.5)]
)
def test_a_network_that_saw_only_sources_gets_one_that_is_as_likely(
    agent, imagined, error, expected
):
    reading = Reading(np.array([0.5]), np.array([error]), shiftrl.Verdict.INTERPOLATING, "")
    slots = replace(agent.skills[-1], imagined=imagined).slots(reading)
    assert slots[0] == pytest.approx(expected, abs=0.05)


def test_a_log_without_rewards_cannot_place_the_goal(agent, log):
    silent = shiftrl.Trajectories(log.observations, log.actions, None, log.next_observations)
    assert agent.adapt(silent).verdict == "uncertain"


def test_a_new_kind_of_change_is_unexplained_until_it_is_learned(agent, log, tmp_path):
    make = Reversed
    policy = agent.adapt(make)
    assert policy.verdict == "unexplained"
    assert "velocity" in policy.reason
    assert policy.value_at_risk > 3 * agent.adapt(log).value_at_risk

    agent.save(tmp_path)
    grown = shiftrl.load(tmp_path)
    learned = grown.extend("reversed", make, steps=200_000)
    assert score(learned, make) > -90 > score(policy, make)
    assert grown.explanation.changed == {"velocity", "reward"}
    assert grown.adapt(make).verdict == "interpolating"
    assert score(grown.adapt(log), goal_at(0.5)) == score(agent.adapt(log), goal_at(0.5))


def test_the_same_seed_and_a_reload_give_the_same_actions(agent, log, observations, tmp_path):
    policy = agent.adapt(log)
    agent.save(tmp_path / "agent")
    policy.save(tmp_path / "policy")
    reloaded = shiftrl.load(tmp_path / "policy")
    assert reloaded.verdict == policy.verdict
    for other in (reloaded, shiftrl.load(tmp_path / "agent").adapt(log), fit().adapt(log)):
        assert np.array_equal(other.change_factors, policy.change_factors)
        assert np.array_equal(other.predict(observations)[0], policy.predict(observations)[0])


def test_predict_takes_one_observation_or_a_batch(agent, log, observations):
    policy = agent.adapt(log)
    actions, state = policy.predict(observations)
    assert state is None
    assert [policy.predict(one)[0] for one in observations] == actions.tolist()
    assert set(policy.predict(observations, deterministic=False)[0]) == {0, 1, 2}
    with pytest.raises(shiftrl.InputError, match=r"shape \(2,\), got \(3,\)"):
        policy.predict(np.zeros(3))


def test_bad_targets_are_named(agent, log):
    with pytest.raises(shiftrl.InputError, match="empty"):
        agent.adapt(log[:0])
    with pytest.raises(shiftrl.InputError, match="spaces do not match"):
        agent.adapt(lambda: gymnasium.make("CartPole-v1"))
    with pytest.raises(shiftrl.InputError, match="not fitted"):
        shiftrl.AdaRL().adapt(log)


def test_divergence_is_an_error():
    agent = shiftrl.AdaRL(steps=1000, learner=shiftrl.PQN(learning_rate=float("inf")))
    with pytest.raises(shiftrl.DivergedError, match="diverged"):
        agent.fit({f"goal {goal}": goal_at(goal) for goal in (-2, -1, 0, 1, 2)})
