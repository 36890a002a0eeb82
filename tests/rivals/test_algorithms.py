"""What defines each rival method: tests that a look-alike would fail."""

import copy
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.control.features import Step
from shiftrl.control.networks import MLP, QNetwork
from shiftrl.control.softmax import SoftmaxActor
from shiftrl.data.domain import SimulatedDomain
from shiftrl.envs import false_clue, moving_goal
from shiftrl.methods.cavia import Batch, inner_step
from shiftrl.methods.mql import propensity
from shiftrl.methods.pearl import posterior
from shiftrl.methods.psm import contrastive_loss, policy_distances


def same(one, other):
    return jax.tree.all(jax.tree.map(np.array_equal, one, other))


def test_cavia_solves_opposite_bandits_by_its_context_alone(fitted, bandit, score):
    method = fitted("cavia")
    weights = copy.deepcopy(method.actor)
    for best in (-1, 1):
        policy = method.adapt(bandit(best))
        assert score(policy, bandit(best)) == 10
        assert same(policy.network, weights)


def test_cavia_inner_step_is_a_policy_gradient_that_the_weights_can_be_trained_through():
    # Logits are ±w φ, so d log π(first arm) / dφ at zero is w, and the step is rate × A × w.
    def context(w):
        linear = MLP([2, 2], np.random.default_rng(0))
        parts = (w * np.array([[0.0, 0.0], [1.0, -1.0]]), np.zeros(2))
        actor = SoftmaxActor(eqx.tree_at(lambda it: (it.weights[0], it.biases[0]), linear, parts))
        batch = Batch(np.zeros((2, 1)), np.array([0, 1]), np.array([2.0, 9.0]), np.array([1, 0]))
        return inner_step(actor, batch, 0.1)[0]

    assert jax.jit(jax.value_and_grad(context))(3.0) == pytest.approx((0.6, 0.2))


def test_pearl_multiplies_one_factor_for_each_transition(fitted, bandit):
    method, log = fitted("pearl"), shiftrl.collect(bandit(1)(), 50)
    belief = method.infer(log)
    shuffled = method.infer(log[np.random.default_rng(0).permutation(50)])
    doubled = method.infer(shiftrl.Trajectories.concatenate([log, log]))
    np.testing.assert_allclose(shuffled, belief, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(doubled, [belief.mean, belief.variance / 2], rtol=1e-4, atol=1e-5)


def test_pearl_sees_the_next_state(fitted, bandit):
    method, log = fitted("pearl"), shiftrl.collect(bandit(1)(), 1)
    moved = replace(log, next_observations=log.next_observations + 0.5)
    assert not np.allclose(method.infer(log).mean, method.infer(moved).mean)


def test_pearl_falls_back_on_the_prior():
    encoder = MLP([3, 4], np.random.default_rng(0))
    belief = jax.jit(posterior)(encoder, np.ones((5, 3)), np.zeros(5, bool))
    np.testing.assert_array_equal(belief, [[0, 0], [1, 1]])


def test_pearl_adapts_without_moving_a_weight(fitted, bandit):
    method = fitted("pearl")
    actor, encoder = copy.deepcopy((method.actor, method.encoder))
    left, right = method.adapt(bandit(-1)), method.adapt(bandit(1))
    assert same((left.network, right.network, method.encoder), (actor, actor, encoder))
    assert not np.allclose(left.context.change_factors, right.context.change_factors)


def test_mql_weighs_sources_by_their_likeness_to_the_target():
    rng = np.random.default_rng(0)

    def contexts(*centres):
        return np.concatenate([rng.normal([centre, 0], 0.2, (500, 2)) for centre in centres])

    alike = propensity(contexts(-1, 0, 1), contexts(-1, 0, 1))
    assert alike.effective_sample_size > 0.99
    np.testing.assert_allclose(alike.odds, 1, atol=0.2)

    one = propensity(contexts(-1, 0, 1), contexts(1))
    far, middle, equal = one.odds.reshape(3, -1).mean(1)
    assert equal > 1.5 > 0.5 > middle > far
    assert one.odds.max() == 2
    assert one.effective_sample_size == pytest.approx(1 / 3, abs=0.1)


def test_mql_adapts_a_copy_of_its_weights(fitted, bandit):
    method = fitted("mql")
    before = copy.deepcopy(method.network)
    assert not same(method.adapt(bandit(1)).network, before)
    assert same(method.network, before)


@jax.jit
def values(view, context, network):
    step = Step(np.array([0.3], np.float32), 0, 0.0, True)
    return network(view(view.blank(), step, context)[1])


def test_pnn_never_changes_an_old_column(fitted, bandit, score):
    method = fitted("pnn")
    columns, first = method.columns, QNetwork(method.columns.column(0))
    alone = columns.holding(1, jax.tree.map(np.zeros_like, columns.column(1)))
    policy = method.adapt(SimulatedDomain(bandit(0), 3000))
    assert score(policy, bandit(0)) == 10
    assert np.array_equal(*(values(view, policy.context, first) for view in (alone, policy.view)))
    for index, best in enumerate((-1, 1)):
        old = replace(policy, network=QNetwork(policy.view.column(index)))
        assert score(old, bandit(best)) == 10


@pytest.mark.parametrize("layer", ["first", "second"])
def test_pnn_reads_each_layer_of_the_old_columns(layer, fitted, bandit):
    policy = fitted("pnn").adapt(bandit(0))
    column = policy.view.column(1)
    negated = jax.tree.map(np.negative, getattr(column, layer))
    perturbed = policy.view.holding(1, replace(column, **{layer: negated}))
    outputs = (values(view, policy.context, policy.network) for view in (policy.view, perturbed))
    assert not np.allclose(*outputs)


def test_pnn_learns_a_new_arm_from_a_log(fitted, bandit, score):
    log = shiftrl.collect(bandit(0)(), 3000)
    assert score(fitted("pnn").adapt(log), bandit(0)) == 10


@pytest.mark.parametrize("later", range(5))
def test_psm_distance_is_gamma_to_the_time_of_the_disagreement(later):
    actions = np.zeros(7, int)
    others = (np.arange(7) == later).astype(int)
    assert policy_distances(actions, others, 0.8)[0, 0] == pytest.approx(0.8**later)


trajectories = st.lists(st.integers(0, 2), min_size=1, max_size=6).map(np.array)


@given(trajectories, trajectories, st.floats(0, 0.9))
def test_psm_distance_sums_the_discounted_mismatches(actions, others, gamma):
    times = np.arange(400)
    for (row, column), distance in np.ndenumerate(policy_distances(actions, others, gamma)):
        differ = actions.take(row + times, mode="clip") != others.take(column + times, mode="clip")
        assert distance == pytest.approx(differ @ gamma**times)


def test_psm_loss_matches_a_hand_calculation():
    embedded, others = np.array([[2.0, 0], [3, 4], [1, 0]]), np.array([[0.0, 5]])
    similarity, compared = np.array([[0.9], [0.25], [1.0]]), np.array([[True], [True], [False]])
    positive, negative = 0.9 * np.exp(0), 0.75 * np.exp(10 * 0.8)
    loss = jax.jit(contrastive_loss)(embedded, others, similarity, compared, 10.0)
    assert loss == pytest.approx(-0.9 * np.log(positive / (positive + negative)), rel=1e-5)


def test_psm_learns_one_policy_for_all_domains(fitted, bandit, score):
    policy = fitted("psm").adapt(bandit(1))
    assert score(policy, bandit(-1)) + score(policy, bandit(1)) == pytest.approx(10)


def test_a_log_is_relived_as_the_policy_would_have_lived_it(fitted, bandit):
    method, log = fitted("mql"), shiftrl.collect(bandit(1)(), 25)
    context, watch = method.preprocessor.context(), jax.jit(type(method.extractor).__call__)
    before, after, memory = [], [], method.extractor.blank()
    for row in range(25):
        if row % 10 == 0:
            first = Step(log.observations[row], 0, 0.0, True)
            memory, features = watch(method.extractor, memory, first, context)
        before.append(features)
        step = Step(
            log.next_observations[row], int(log.actions[row]) + 1, float(log.rewards[row]), False
        )
        memory, features = watch(method.extractor, memory, step, context)
        after.append(features)

    seen = jax.tree.map(
        lambda it: it.swapaxes(0, 1), method.preprocessor.relive(log, method.extractor, context, 8)
    )
    np.testing.assert_allclose(seen.features[:, :-1][seen.valid], before, atol=1e-5)
    np.testing.assert_allclose(seen.features[:, 1:][seen.valid], after, atol=1e-5)
    np.testing.assert_array_equal(seen.rewards[seen.valid], log.rewards)
    assert np.flatnonzero(seen.ended[seen.valid]).tolist() == [9, 19, 24]
    assert not np.any(before[10][1:]), "an episode begins with no history"


def test_the_false_clue_is_seen_and_moves_nothing():
    plain = shiftrl.collect(moving_goal.make(), 20)
    shaded = shiftrl.collect(false_clue.make(shade=3, bonus=2), 20)
    np.testing.assert_allclose(shaded.observations, np.insert(plain.observations, 2, 3, axis=1))
    np.testing.assert_allclose(shaded.rewards, plain.rewards + 2, atol=1e-6)
