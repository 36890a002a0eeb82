import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftrl import DQN
from shiftrl.control.histogram import Histogram
from shiftrl.control.replay import Transitions
from shiftrl.data.spaces import DiscreteActions

LEARNER = DQN(bins=27, hidden=(8,))


@given(st.floats(-6, 6))
def test_smoothing_a_target_keeps_its_mean(target):
    """Any bias would be bootstrapped a hundred times over."""
    body = Histogram(None, LEARNER.bins)
    found = body.values(jnp.log(body.spread(jnp.float32(target))))
    assert found == pytest.approx(target, rel=1e-3, abs=1e-4)


def test_a_worse_action_loses_a_share_of_its_shortfall():
    rng = np.random.default_rng(0)
    network, target = (LEARNER.new_network(2, DiscreteActions((3,)), rng) for _ in range(2))
    here, there = (np.float32(rng.normal(size=(1, 2))).repeat(3, 0) for _ in range(2))
    rows = Transitions(here, np.arange(3), np.full(3, 0.3), np.full(3, 0.9), there)
    values, onward = np.asarray(network(here[0])), np.max(target(there[0]))
    goals = 0.3 + 0.9 * onward - LEARNER.action_gap * (values.max() - values)
    np.testing.assert_allclose(LEARNER.losses(network, target, rows)[1], values - goals, atol=1e-5)
