from functools import partial

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.data.domain import SimulatedDomain
from shiftrl.methods.budget import Budget

SAMPLES = 10_000


def pendulum(gain, **signals):
    family = "shiftrl/DistractedPendulum-v0"
    return partial(gymnasium.make, family, gain=gain, distractors=4, **signals)


@pytest.fixture(scope="module")
def fitted():
    drifts = {-1.5: 0.5, -0.7: -1.0, 0.7: 1.0, 1.5: 0.0}
    sources = {str(gain): SimulatedDomain(pendulum(gain, drift=d)) for gain, d in drifts.items()}
    return shiftrl.AdaRL(samples=SAMPLES).fit(sources), sources


def test_the_model_makes_up_for_few_samples(fitted):
    agent, sources = fitted
    assert 0.9 * SAMPLES < sum(source.samples for source in sources.values()) <= SAMPLES
    policy = agent.adapt(pendulum(-1.0))
    low, high = policy.expected_return
    # Optimal control earns about −150, and random actions −1,250.
    assert max(low, -300) < shiftrl.evaluate(policy, pendulum(-1.0), 100).mean < high <= 0


def test_a_new_change_in_irrelevant_signals_is_named_and_costs_nothing(fitted):
    usual, strange = pendulum(1.0), pendulum(1.0, offset=2.0)
    plain, policy = (fitted[0].adapt(make) for make in (usual, strange))
    assert policy.verdict == plain.verdict != "unexplained"
    assert "does not need" in policy.reason
    assert "distractor_3" in policy.reason
    expected = shiftrl.evaluate(plain, usual).mean
    assert shiftrl.evaluate(policy, strange).mean == pytest.approx(expected, rel=0.05)


def test_too_few_samples_are_refused_before_any_is_drawn():
    sources = {str(gain): SimulatedDomain(pendulum(gain)) for gain in (-1, 1)}
    with pytest.raises(shiftrl.InputError, match="at least 500 for each simulator, which is 1,000"):
        shiftrl.AdaRL(samples=999).fit(sources)
    assert not any(source.samples for source in sources.values())


@given(st.integers(1, 30), st.integers(1000, 3_000_000), st.sampled_from(["DQN", "SAC"]))
def test_a_learner_treats_all_domains_alike_and_keeps_the_replay_ratio(domains, steps, name):
    learner = Budget(steps, [None] * domains, 0, 0.1).learner(getattr(shiftrl, name)(), steps)
    assert learner.envs % domains == 0
    assert 1 <= learner.updates <= learner.envs * learner.rollout_length
