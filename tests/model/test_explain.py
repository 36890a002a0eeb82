import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import shiftrl
from shiftrl.model.changes import Findings
from shiftrl.model.discovery import Structure
from shiftrl.model.graph import needed_states
from shiftrl.model.model import fit_model
from shiftrl.model.sparse_rewards import find_changed_sparse_reward
from shiftrl.model.verdict import Criteria, read_domain
from shiftrl.model.window import Window

WINDOW = Window(((),) * 3, ((0, 1),))
EDGES = {("action", "s0"), ("s0", "s1"), ("s1", "s2"), ("s1", "reward")}


def chain(seed, push=1.0, link=1.0, noise=0.2, lean=0.0, start=0.0, rows=2000, unit=1.0):
    """action → s0 → s1 → s2, and the reward reads s1."""
    rng = np.random.default_rng(seed)
    state, steps = rng.normal(start, 1, (rows // 20, 3)), []
    for _ in range(20):
        action = (rng.normal(lean, 1, len(state)) > lean * state[:, 2]).astype(int)
        drive = [push * (action - 0.5), link * np.tanh(state[:, 0]), np.sin(state[:, 1])]
        reached = (
            0.5 * state + np.column_stack(drive) + rng.normal(0, [0.2, 0.2, noise], state.shape)
        )
        steps.append((unit * state, action, -(state[:, 1] ** 2), unit * reached))
        state = reached
    columns = [np.concatenate(np.swapaxes(part, 0, 1)) for part in zip(*steps, strict=True)]
    return shiftrl.Trajectories(*columns, truncations=np.arange(rows) % 20 == 19)


@pytest.mark.parametrize(("seed", "unit"), [(0, 1.0), (1, 1e4)])
def test_changed_mechanisms_are_found_and_what_lies_downstream_is_not(seed, unit):
    data = {"old": chain(0, unit=unit), "new": chain(1, push=2.0, link=0.5, unit=unit)}
    found = shiftrl.explain(data, seed=seed)
    assert {edge for edge in found.edges if edge[0] != edge[1]} == EDGES
    assert found.changed == {"s0", "s1"}
    assert found.minimal_states == {"s0", "s1"}
    assert found.history == (0, 0)
    # The push is ±0.5 in one domain and ±1 in the other.
    assert found.changes["s0"].differences[0].size == pytest.approx(0.5 * unit, rel=0.15)
    assert json.loads(json.dumps(found.to_dict()))["changed"] == ["s0", "s1"]


def test_another_policy_and_start_are_no_change():
    found = shiftrl.explain({"a": chain(0), "b": chain(1, lean=1.0, start=1.0)})
    assert found.changed == set()
    assert "do not differ" in str(found)


def test_a_noise_level_is_a_change():
    found = shiftrl.explain({"quiet": chain(0), "loud": chain(1, noise=0.4)})
    assert found.changed == {"s2"}
    change = found.changes["s2"]
    assert change.in_noise
    assert change.noise == pytest.approx({"quiet": 0.2, "loud": 0.4}, rel=0.15)


def lottery(seed, prize):
    """Nothing foretells the one step in 25 that pays: a prize if s0 is positive, or else a fine."""
    data = chain(seed, rows=4000)
    paid = np.random.default_rng(seed).random(len(data)) < 0.04
    return replace(data, rewards=paid * np.where(data.observations[:, 0] > 0, prize, -5.0))


@pytest.mark.parametrize(("prize", "changed"), [(1.0, set()), (2.0, {"reward"})])
def test_a_rare_reward_is_compared_on_the_steps_that_pay(prize, changed):
    found = shiftrl.explain({"old": lottery(0, 1.0), "new": lottery(1, prize)})
    assert found.changed == changed
    if changed:
        assert ("s0", "reward") in found.edges
        # The gap is 1 on half of the paid steps, and nothing on the others.
        assert found.changes["reward"].differences[0].shift == pytest.approx(0.5, abs=0.2)


def test_one_burst_of_rewards_is_too_little_to_compare():
    rewards = np.where(np.arange(2000) < 30, np.arange(2000) + 1.0, 0.0)
    data = {name: replace(chain(seed), rewards=rewards) for seed, name in enumerate("ab")}
    unchanged = Structure(None, None, Findings({}, []), None, None)
    assert (
        find_changed_sparse_reward(data, WINDOW, unchanged, 0.01, np.random.default_rng(0)) is None
    )


def blurred(data, noise):
    data.next_observations[:, 1] += np.random.default_rng(0).normal(0, noise, len(data))
    return data


@pytest.mark.parametrize(
    ("inferred", "push", "needed"), [(True, 1.0, False), (True, 3.0, True), (False, 1.0, True)]
)
def test_a_noisier_view_of_inferred_states_is_no_concern_of_the_policy(inferred, push, needed):
    noisy = blurred(chain(1, push=push), 0.3)
    model = fit_model({"clear": chain(0), "noisy": noisy}, WINDOW, seed=0, inferred=inferred)
    assert "s1" in model.explanation.changed
    assert any(model.explanation.minimal_factors) == needed
    if not needed:
        assert read_domain(model, noisy[:200], Criteria()).verdict == "interpolating"
        assert (
            read_domain(model, blurred(chain(2), 0.6)[:200], Criteria()).verdict == "extrapolating"
        )


def test_one_wild_reading_changes_nothing_and_is_counted():
    faulty = chain(1)
    faulty.observations[505, 0] = faulty.next_observations[504, 0] = 9999
    found = shiftrl.explain({"a": chain(0), "b": faulty})
    assert (found.changed, found.minimal_states) == (set(), {"s0", "s1"})
    assert any("Left out of b: 2 transitions" in line for line in found.cautions)


def earning(seed, push, bonus):
    data = chain(seed, push=push)
    return replace(data, rewards=data.rewards + bonus * data.actions)


@pytest.mark.parametrize(
    ("bonuses", "names"),
    [((1, 2, 3, 4), ("dynamics_1",)), ((2, 4, 1, 3), ("dynamics_1", "reward_1"))],
)
def test_mechanisms_that_change_together_share_one_factor(bonuses, names):
    pairs = zip((1.0, 1.5, 2.0, 2.5), bonuses, strict=True)
    found = shiftrl.explain({str(seed): earning(seed, *pair) for seed, pair in enumerate(pairs)})
    assert found.changed == {"s0", "reward"}
    assert found.factor_names == names
    np.testing.assert_allclose(found.factor_table[:, 0], np.arange(-1.5, 2) / 1.25**0.5, atol=0.15)


def test_an_action_that_never_varies_is_said_to_be_unknown():
    stuck = chain(1)
    stuck.actions[:] = 1
    found = shiftrl.explain({"a": chain(0), "b": stuck})
    assert any("action" in line and "never varies within b" in line for line in found.cautions)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": chain(0)[:40]}, "at least two domains"),
        ({"a": chain(0), "b": chain(1)[:5]}, "'b' has 5 transitions"),
        ({"a": chain(0), "b": shiftrl.Trajectories(*[np.ones(30)] * 4)}, "states do not match"),
    ],
)
def test_bad_domains_are_named(data, message):
    with pytest.raises(shiftrl.InputError, match=message):
        shiftrl.explain(data)


@given(st.integers(1, 6).flatmap(lambda states: arrays(bool, (states + 2, states + 1))))
def test_needed_states_are_those_with_a_path_to_the_reward_or_termination(parents):
    states = len(parents) - 2
    paths = np.linalg.matrix_power(np.eye(states) + parents[:states, :states], states)
    assert (needed_states(parents) == (parents[states:, :states] @ paths).any(0)).all()
