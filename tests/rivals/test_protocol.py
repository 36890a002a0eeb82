"""What all six rival methods promise."""

from dataclasses import replace
from functools import partial

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import shiftrl
from shiftrl.data.domain import SimulatedDomain
from shiftrl.methods import load, make_method
from shiftrl.perception.base import Perception

ADAPTING = ["cavia", "pearl", "mql", "pnn"]
RIVALS = [*ADAPTING, "psm", "history"]


def same(one, other):
    return jax.tree.all(jax.tree.map(np.array_equal, one, other))


@pytest.mark.parametrize("name", RIVALS)
def test_adapts_alike_after_reloading(name, fitted, bandit, tmp_path):
    policy = fitted(name).adapt(bandit(1))
    fitted(name).save(tmp_path / "agent")
    policy.save(tmp_path / "policy")
    assert same(load(tmp_path / "agent").adapt(bandit(1)), policy)
    assert same(load(tmp_path / "policy"), policy)


@pytest.mark.parametrize("name", [*RIVALS, "pooled"])
def test_the_seed_decides_the_fit_and_the_sources_keep_their_budget(name, bandits, fit_counting):
    def policy(seed):
        samples = 5000 if name == "cavia" else 1500  # One step of CAVIA takes 3,360.
        method, drawn = fit_counting(name, seed=seed, samples=samples)
        assert 0.75 * samples < drawn <= samples
        return method.adapt(bandits["left"]).network

    first = policy(1)
    assert same(first, policy(1))
    assert not same(first, policy(2))


@pytest.mark.parametrize("budget", [1, 5, 57, 320])
@pytest.mark.parametrize("name", RIVALS)
def test_keeps_to_the_budget_and_emits_valid_actions(name, budget, fitted, bandit):
    target = SimulatedDomain(bandit(1), budget)
    policy = fitted(name).adapt(target)
    assert target.samples <= budget
    assert (target.samples > budget / 2) == (name in ADAPTING)
    action, state = policy.predict(np.zeros(1))
    assert action in (-1, 0, 1)
    assert policy.predict(np.ones(1), state, reward=1.0)[0] in (-1, 0, 1)


@pytest.mark.parametrize("name", ["cavia", "pearl", "mql", "history"])
@pytest.mark.parametrize("best", [-1, 1])
def test_solves_both_bandits_from_a_log_or_by_acting(name, best, fitted, bandit, score):
    for target in (bandit(best), shiftrl.collect(bandit(best)(), 50)):
        assert score(fitted(name).adapt(target), bandit(best)) >= 8


@pytest.mark.parametrize("name", ADAPTING)
def test_an_unusable_target_is_refused(name, fitted, bandit):
    log = shiftrl.collect(bandit(1)(), 20)
    with pytest.raises(shiftrl.InputError, match="no rewards"):
        fitted(name).adapt(replace(log, rewards=None))
    with pytest.raises(shiftrl.InputError, match="next observation"):
        fitted(name).adapt(replace(log, has_next=np.zeros(20, bool)))
    with pytest.raises(shiftrl.InputError, match="budget is spent"):
        fitted(name).adapt(SimulatedDomain(bandit(1), budget=0))


@pytest.mark.parametrize("name", RIVALS)
def test_continuous_actions_are_refused(name):
    make = partial(gymnasium.make, "Pendulum-v1")
    with pytest.raises(shiftrl.InputError, match="needs discrete actions"):
        make_method(name).fit({"one": make, "other": make})


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("cavia", "exploration", 1.5),
        ("pearl", "code_size", 0),
        ("mql", "window", 0),
        ("mql", "learner", shiftrl.PQN()),
        ("pnn", "adaptation_rate", -1.0),
        ("psm", "metric_discount", 1.0),
        ("history", "window", -2),
    ],
)
def test_a_bad_setting_is_named(name, setting, value, bandits):
    with pytest.raises(shiftrl.InputError, match=setting):
        make_method(name, **{setting: value}).fit(bandits)


def test_psm_adds_its_loss_to_a_given_learner(bandits):
    def policy(weight):
        learner = shiftrl.DQN(envs=4, hidden=(8,), updates=1, capacity=500)
        method = make_method("psm", steps=1, learner=learner, contrastive_weight=weight)
        return method.fit(bandits).adapt(bandits["left"]).network

    plain = policy(0.0)
    assert len(plain.body.head.weights[0]) == 8
    assert not same(plain, policy(1.0))


class Brightness(Perception):
    """The state is the change in brightness since the last frame, over the domain's darkest."""

    names: tuple[str, ...] = eqx.field(static=True, default=("change",))

    def fit(self, data, seed):
        return self

    def blank(self):
        return np.zeros(1, np.float32)

    def __call__(self, memory, step, darkest):
        level = step.observation.mean()[None] - darkest
        return level, jnp.where(step.first, 0, level - memory)

    def calibrate(self, data):
        return np.float32(data.observations.min())

    def infer(self, data, darkest):
        change = data.next_observations.mean((1, 2)) - data.observations.mean((1, 2))
        seen, reached = np.roll(change, 1)[:, None], change[:, None]
        return replace(data, observations=seen, next_observations=reached, observation_space=None)


def pictured(make, darkest):
    def paint(seen):
        return np.full((12, 12), darkest + 10 * (seen[0] > 0.5), np.uint8)

    space = spaces.Box(0, 255, (12, 12), np.uint8)
    return lambda: wrappers.TransformObservation(make(), paint, space)


# One method that calibrates and one that does not: the others share their code for it.
@pytest.mark.parametrize("name", ["pearl", "history"])
def test_works_through_a_frozen_perception(name, bandit):
    sources = {"dark": pictured(bandit(-1), 20), "bright": pictured(bandit(1), 80)}
    method = make_method(name, steps=1, perception=Brightness()).fit(sources)
    policy = method.adapt(pictured(bandit(1), 200))
    assert policy.context.observation_factors == (200 if name in ADAPTING else 20)
    assert policy.predict(np.zeros((12, 12), np.uint8))[0] in (-1, 0, 1)
