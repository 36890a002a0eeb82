"""The expected return and the verdict on a policy, from made-up trials with known answers."""

from dataclasses import replace

import numpy as np
import pytest

from shiftrl import Verdict
from shiftrl.model.trials import Trials
from shiftrl.model.verdict import Criteria, Reading, judge_policy

SOURCES = np.array([[-1.5], [-0.5], [0.5], [1.5]])
EPISODES, NOISE = 40, 8.0


UNSETTLED = {"brief": True, "ceiling": np.full(4, 900.0)}


def truth(theta):
    return 100 + 10 * theta


def trials(seed=0, model=truth, cost=30.0, **changes):
    """A θ that is off by e costs `cost` × e². Random actions earn nothing."""
    rng = np.random.default_rng(seed)
    shape = len(SOURCES), EPISODES
    returns, errors = rng.normal(truth(SOURCES), NOISE, shape), rng.uniform(0, 2, shape)
    imagined = rng.uniform(-2, 2, (512 if model else 0, 1))
    made = Trials(
        factors=SOURCES,
        returns=returns,
        mistaken=returns - cost * errors**2,
        errors=errors,
        random=rng.normal(0, NOISE, shape),
        ceiling=np.full(4, 130.0),
        survival=returns.mean(1),
        idle=np.full((4, 10), 20.0),
        improving=False,
        brief=False,
        imagined_factors=imagined,
        imagined_returns=rng.normal((model or truth)(imagined[:, 0]), NOISE),
        steps=100,
    )
    return replace(made, **changes)


def forecast(made, theta, error=0.01):
    return made.forecast(np.array([theta]), np.array([error]), np.array([theta]))


def test_the_interval_holds_a_measured_mean_about_nine_times_in_ten():
    rng, held = np.random.default_rng(0), []
    for seed in range(300):
        theta = rng.uniform(-1.5, 1.5)
        expected = forecast(trials(seed), theta)
        held.append(expected.low < rng.normal(truth(theta), NOISE / 30**0.5) < expected.high)
    assert 0.84 < np.mean(held) < 0.98


def test_an_error_in_theta_costs_what_it_did_in_the_trials():
    assert forecast(trials(), 0.0, error=0.5).error_cost == pytest.approx(30 * 0.5**2, rel=0.2)


def test_without_a_model_that_agrees_the_policy_may_act_as_in_a_source():
    for model in (None, lambda theta: truth(theta) - 60):
        wary = forecast(trials(model=model, cost=300), 0.0)
        trusting = forecast(trials(cost=300), 0.0)
        # Half of the draws are off by up to the distance to a source.
        assert wary.mean == pytest.approx(100 - 300 * 0.5**2 / 3 / 2, abs=3)
        assert wary.low < trusting.low - 20


def dip(theta):
    return truth(theta) - 90 * (np.abs(theta) < 0.3)


def test_a_dip_in_a_model_that_is_off_on_the_sources_still_counts():
    assert forecast(trials(model=lambda theta: dip(theta) / 2), 0.0).poor < 50


@pytest.mark.parametrize(
    ("made", "error", "verdict", "reason"),
    [
        (trials(), 0.01, "interpolating", "earns"),
        (trials(random=trials(1).returns + 1), 0.01, "unlearned", "learned nothing"),
        (trials(survival=np.full(4, 1000.0)), 0.01, "unlearned", "end early"),
        (trials(returns=trials().returns * [[1], [0.2], [1], [1]]), 0.01, "unlearned", "end early"),
        (trials(improving=True), 0.01, "interpolating", "earns"),
        (trials(improving=True, ceiling=np.full(4, 900.0)), 0.01, "unlearned", "still improving"),
        (trials(idle=trials().returns), 0.01, "unlearned", "holding one action"),
        (trials(**UNSETTLED), 0.01, "interpolating", "earns"),
        (trials(**UNSETTLED, random=np.tile([-40.0, 40.0], (4, 20))), 0.01, "unlearned", "brief"),
        (trials(cost=300.0), 0.3, "uncertain", "longer log"),
        (trials(cost=1.0), 0.3, "interpolating", "earns"),
        (trials(model=dip), 0.01, "uncertain", "between them"),
    ],
)
def test_the_trials_overrule_a_model_that_fits(made, error, verdict, reason):
    reading = Reading(np.zeros(1), np.array([error]), Verdict.INTERPOLATING, "It fits.")
    judged = judge_policy(reading, forecast(made, 0.0, error), made, Criteria())
    assert judged.verdict == verdict
    assert reason in judged.reason
