import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftrl import InputError, lifelong
from shiftrl.lifelong import MDP
from shiftrl.lifelong._models import PartialModel
from shiftrl.lifelong.bounds import LipschitzBound, Scale, model_distance_bound

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
cases = given(
    seed=st.integers(0, 2**32),
    rewards=st.sampled_from([(0.0, 1.0), (-1.0, 0.0), (-20.0, 5.0), (3.0, 4.0)]),
    gamma=st.sampled_from([0.0, 0.5, 0.9]),
    change=st.sampled_from([0.01, 0.2, 1.0]),
)


def related_tables(random_tables, random, rewards, change):
    size = random.integers(1, 7), random.integers(1, 4)
    old, other = (random_tables(random, *size, *rewards) for _ in range(2))
    return [(1 - change) * a + change * b for a, b in zip(old, other, strict=True)], old


@seeded
@cases
def test_distances_follow_their_definitions_and_bound_the_value_gap(
    random_tables, value_iteration, seed, rewards, gamma, change
):
    new, old = related_tables(random_tables, np.random.default_rng(seed), rewards, change)
    m, m_bar = MDP(*new), MDP(*old)
    q, q_bar = value_iteration(*new, gamma), value_iteration(*old, gamma)
    weights = q_bar.max(axis=1) - min(0, new[1].min(), old[1].min()) / (1 - gamma)
    distance = np.abs(new[1] - old[1]) + gamma * np.abs(new[0] - old[0]) @ weights

    np.testing.assert_allclose(lifelong.model_distance(m, m_bar, gamma), distance, atol=1e-7)
    accumulated = value_iteration(new[0], distance, gamma)
    np.testing.assert_allclose(lifelong.dissimilarity(m, m_bar, gamma), accumulated, atol=1e-6)
    for declared in (None, rewards):
        bound = lifelong.value_gap_bound(m, m_bar, gamma, reward_range=declared)
        assert (np.abs(q - q_bar) <= bound + 1e-7).all()
    assert (
        lifelong.true_max_gain([m_bar, m], gamma) <= lifelong.true_d_max([m, m_bar], gamma) + 1e-7
    )


@seeded
@cases
def test_the_computable_bound_is_admissible_for_any_known_sets(
    random_tables, value_iteration, seed, rewards, gamma, change
):
    random = np.random.default_rng(seed)
    new, old = related_tables(random_tables, random, rewards, change)
    m, m_bar, q = MDP(*new), MDP(*old), value_iteration(*new, gamma)
    source = PartialModel.of(m_bar, random.random(q.shape) < random.uniform(0, 1.5))
    order = random.random(q.shape)
    for cap in (np.inf, lifelong.true_d_max([m, m_bar], gamma, reward_range=rewards)):
        bound = LipschitzBound(
            source, source.solve(gamma, rewards[1]), Scale(gamma, rewards, 0), cap
        )
        for share in (0, 0.4, 0.8, 0.95):
            model = PartialModel.of(m, order < share)
            bound.tighten(model, model.solve(gamma, rewards[1]))
            assert (bound.upper_bound >= q - 1e-7).all()


@seeded
@given(seed=st.integers(0, 2**32))
def test_the_model_distance_bound_matches_brute_force(random_tables, seed):
    random, rewards, gamma = np.random.default_rng(seed), (-2.0, 1.0), 0.8
    tables = [random_tables(random, 4, 2, *rewards) for _ in range(2)]
    known, weights = random.random((2, 4, 2)) < 0.5, random.uniform(0, 15, 4)
    # D is convex in each model, so its maximum is at a vertex.
    vertices = list(itertools.product(np.eye(4), rewards))
    expected = np.zeros((4, 2))
    for pair in np.ndindex(4, 2):
        options = [
            [(table[0][pair], table[1][pair])] if mask[pair] else vertices
            for table, mask in zip(tables, known, strict=True)
        ]
        expected[pair] = max(
            abs(r - r_bar) + gamma * np.abs(t - t_bar) @ weights
            for (t, r), (t_bar, r_bar) in itertools.product(*options)
        )
    models = [PartialModel.of(MDP(*table), mask) for table, mask in zip(tables, known, strict=True)]
    weights = np.append(weights, 0.0)
    exact = model_distance_bound(*models, weights, Scale(gamma, rewards, 0.0))
    np.testing.assert_allclose(exact, expected)
    padded = model_distance_bound(*models, weights, Scale(gamma, rewards, 0.01))
    np.testing.assert_allclose(padded - exact, known.sum(axis=0) * 0.01 * (3 + 0.8 * weights.max()))


def test_each_direction_weighs_with_its_own_values():
    old = MDP([[[1, 0]], [[0, 1]]], [[0], [0]])
    new = MDP([[[0, 1]], [[0, 1]]], [[0], [1]])
    assert lifelong.solve(new, 0.9)[0, 0] == pytest.approx(9)
    assert lifelong.dissimilarity(new, old, 0.9).ravel() == pytest.approx([9, 10])
    assert lifelong.dissimilarity(old, new, 0.9).ravel() == pytest.approx([171, 10])

    source = PartialModel.of(old, np.ones((2, 1)))
    bound = LipschitzBound(source, np.zeros((2, 1)), Scale(0.9, (0.0, 1.0), 0.0))
    model = PartialModel.of(new, np.array([[1], [0]]))
    bound.tighten(model, model.solve(0.9, 1.0))
    assert bound.upper_bound.ravel() == pytest.approx([9, 10], abs=0.01)
    assert bound.upper_bound[0, 0] >= 9 - 1e-9


def test_distances_refuse_tasks_that_do_not_compare():
    small, large = MDP([[[1]]], [[2]]), MDP([[[1, 0]], [[0, 1]]], [[0], [0]])
    with pytest.raises(InputError, match="same size"):
        lifelong.dissimilarity(small, large, 0.9)
    with pytest.raises(InputError, match="outside the declared"):
        lifelong.dissimilarity(small, small, 0.9, reward_range=(0, 1))
