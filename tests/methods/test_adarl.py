import copy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pandas as pd
import pytest

import shiftrl
from shiftrl.data.domain import SimulatedDomain, as_sources
from shiftrl.methods.dataset import gather
from shiftrl.perception.base import Perception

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


def fit(**settings):
    sources = {f"goal {goal}": goal_at(goal) for goal in (-2, -1, 0, 1, 2)}
    return shiftrl.AdaRL(seed=0, steps=STEPS, **settings).fit(sources)


def score(policy, make):
    return shiftrl.evaluate(policy, make).mean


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


@pytest.mark.parametrize("goal", [-1.5, 0.5])
def test_the_expected_return_is_near_what_the_policy_earns(agent, goal):
    policy = agent.adapt(goal_at(goal))
    (low, high), measured = policy.expected_return, shiftrl.evaluate(policy, goal_at(goal), 400)
    assert low < measured.mean < high
    assert high - low < 40  # Random actions earn about 300 less.
    assert 0 < policy.value_at_risk < high - low


def test_the_network_is_given_only_change_factors_that_it_trained_on(agent):
    policy = agent.adapt(goal_at(3.9), practice=False)
    covered = agent.policies[-1].coverage.points[:, 0]
    assert policy.change_factors[0] > 2.5
    assert policy.context.change_factors[0] <= covered.max() + agent.policies[-1].coverage.spacing
    assert np.diff(np.sort(covered)).max() < 0.15


def test_a_goal_past_all_that_was_imagined_is_practised_in_the_model(agent):
    target, before = SimulatedDomain(goal_at(-4.0), budget=50), agent.policies[-1]
    narrow = replace(before.coverage, points=before.coverage.points.clip(-1.5, 1.5))
    limited = copy.copy(agent)
    limited.policies = [replace(before, coverage=narrow)]
    plain, practised = limited.adapt(goal_at(-4.0), practice=False), limited.adapt(target)
    assert practised.verdict == "extrapolating"
    assert score(practised, goal_at(-4.0)) > score(plain, goal_at(-4.0)) + 100
    assert limited.policies[-1].network is before.network


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda log: replace(log, rewards=None), "the reward went unchecked"),
        (lambda log: log[:1], "Log at least 10"),
        (lambda _: shiftrl.collect(goal_at(0.5)(), policy=lambda _: 1), "what action does"),
    ],
)
def test_a_log_without_evidence_is_never_trusted(agent, log, spoil, advice):
    policy = agent.adapt(spoil(log))
    assert policy.verdict == "uncertain"
    assert advice in policy.reason


@pytest.mark.parametrize("column", ["observations", "rewards"])
def test_an_overflowed_cell_hides_no_change_and_makes_none(agent, log, column):
    for clean, verdict in ((log, "interpolating"), (shiftrl.collect(Reversed()), "unexplained")):
        cells = np.array(getattr(clean, column), float)
        cells[7] = 3.4e38
        policy = agent.adapt(replace(clean, **{column: cells}))
        assert policy.verdict == verdict
        assert "wild reading" in policy.reason
        np.testing.assert_allclose(
            policy.change_factors, agent.adapt(clean).change_factors, atol=0.05
        )


def test_the_readmes_kilns_are_explained_and_far_too_few_steps_are_unlearned(
    blocks, example, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    brief = {"learner": shiftrl.PQN(steps=2000), "imagination": 0.0, "members": 1}
    monkeypatch.setattr(shiftrl, "AdaRL", partial(shiftrl.AdaRL, **brief))
    names = example(blocks("../README.md")[1])
    assert names["agent"].explanation.changed == {"element", "reward"}
    assert "humidity" not in names["agent"].explanation.minimal_states
    assert names["policy"].verdict == "unlearned"
    assert "more `steps`" in names["policy"].reason


def test_an_environment_may_be_lent_and_is_not_closed(agent):
    class Lent(Reversed):
        def close(self):
            raise AssertionError("closed")

    policy = agent.adapt(Lent())
    assert np.array_equal(policy.change_factors, agent.adapt(Reversed).change_factors)
    alone, side_by_side = (shiftrl.evaluate(policy, env, 3) for env in (Lent(), Reversed))
    np.testing.assert_allclose(alone.returns, side_by_side.returns, rtol=0.02)
    with pytest.raises(shiftrl.InputError, match="function that makes it"):
        agent.extend("lent", Lent())


def test_double_precision_in_the_callers_program_changes_nothing(agent, log, observations):
    usual = agent.adapt(log)
    with jax.enable_x64(True):
        policy = agent.adapt(goal_at(0.5))
        assert np.array_equal(policy.predict(observations)[0], usual.predict(observations)[0])
        assert shiftrl.evaluate(policy, goal_at(0.5)).mean == score(usual, goal_at(0.5))


def test_a_new_kind_of_change_is_unexplained(agent, log):
    policy = agent.adapt(Reversed)
    assert policy.verdict == "unexplained"
    assert "velocity" in policy.reason
    assert policy.value_at_risk > 3 * agent.adapt(log).value_at_risk


def test_an_agent_of_version_1_learns_a_new_kind_of_change_and_forgets_nothing(
    log, observations, tmp_path
):
    agent = shiftrl.load(Path(__file__).parents[1] / "stored" / "version-1" / "discrete" / "agent")
    before = agent.adapt(log)
    assert agent.adapt(Reversed).verdict == "unexplained"
    policy = agent.extend("reversed", Reversed, steps=100_000)
    assert score(policy, Reversed) > -90 > -500 > score(before, Reversed)
    assert np.isfinite(policy.expected_return).all()

    agent.save(tmp_path)
    agent = shiftrl.load(tmp_path)
    assert agent.explanation.changed == {"reward", "velocity"}
    assert agent.adapt(Reversed).verdict == "interpolating"
    after = agent.adapt(log)
    assert np.array_equal(after.predict(observations)[0], before.predict(observations)[0])


def test_without_masks_every_cause_reaches_every_effect_and_a_goal_is_still_found():
    agent = fit(masks=False)
    causes, effects = ("position", "velocity", "action"), ("position", "velocity", "reward")
    assert agent.explanation.edges == set(product(causes, effects))
    assert score(agent.adapt(goal_at(-1.5)), goal_at(-1.5)) > -90


def test_the_same_seed_and_a_reload_give_the_same_actions(agent, log, observations, tmp_path):
    policy = agent.adapt(log)
    agent.save(tmp_path / "agent")
    policy.save(tmp_path / "policy")
    reloaded = shiftrl.load(tmp_path / "policy")
    assert (reloaded.verdict, reloaded.expected_return) == (policy.verdict, policy.expected_return)
    for value, folder in ((policy, "agent"), (agent, "policy")):
        with pytest.raises(shiftrl.InputError, match="would replace"):
            value.save(tmp_path / folder)
    for other in (reloaded, shiftrl.load(tmp_path / "agent").adapt(log), fit().adapt(log)):
        assert np.array_equal(other.change_factors, policy.change_factors)
        assert np.array_equal(other.predict(observations)[0], policy.predict(observations)[0])


def test_predict_takes_one_observation_or_a_batch(agent, log, observations):
    policy = agent.adapt(log)
    actions, state = policy.predict(observations)
    assert len(policy.belief(state)) == len(observations)
    assert [policy.predict(one)[0] for one in observations] == actions.tolist()
    assert set(policy.predict(observations, deterministic=False)[0]) == {0, 1, 2}
    table = pd.DataFrame(observations[:, ::-1], columns=["Velocity", "position"])
    assert policy.predict(table)[0].tolist() == actions.tolist()
    assert [policy.predict(row)[0] for _, row in table[:20].iterrows()] == actions[:20].tolist()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.zeros(3), r"shape \(2,\), got \(3,\)"),
        (np.zeros((0, 2)), "empty"),
        (pd.Series({"position": 1.0, "speed": 0.0}), "has no 'velocity'"),
    ],
)
def test_predict_names_what_is_wrong_with_an_observation(agent, log, observation, message):
    with pytest.raises(shiftrl.InputError, match=message):
        agent.adapt(log).predict(observation)


def test_without_target_data_the_goal_is_found_from_the_rewards(agent):
    policy = agent.adapt()
    low, high = policy.expected_return
    assert policy.verdict == "uncertain"
    # The interval is for any domain near a source, so a tenth of them may fall outside it.
    scores = [score(policy, goal_at(goal)) for goal in (-1.5, -0.5, 0.5, 1.5)]
    assert low < np.median(scores) < high < low + 100
    assert min(scores) > -90

    env, state = goal_at(1)(), None
    observation, _ = env.reset(seed=0)
    for _ in range(20):
        action, state = policy.predict(observation, state)
        observation, *_ = env.step(action)
    assert "pass `reward=`" in policy.belief(state).reason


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


def test_a_perception_of_ones_own_is_used_for_vectors_too():
    class Doubled(Perception):
        names = ("twice the position", "twice the velocity")

        def fit(self, data, seed):
            return self

        def blank(self):
            return None

        def __call__(self, memory, step, context):
            return None, 2 * step.observation

        def calibrate(self, data):
            return None

        def infer(self, readings, observation_factors):
            seen, reached = 2 * readings.observations, 2 * readings.next_observations
            return replace(
                readings, observations=seen, next_observations=reached, state_names=self.names
            )

    sources = as_sources({"left": goal_at(-1), "right": goal_at(1)})
    states = gather(sources, SimpleNamespace(fit=Doubled().fit), seed=0).states["left"]
    assert states.names == Doubled.names
    assert np.abs(states.observations[:, 0]).max() == 8  # The walls are at ±4.
