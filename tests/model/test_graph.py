import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import arrays

from shiftrl.model.graph import moved_states, needed_states

STATES = 5


@given(arrays(bool, (STATES + 2, STATES + 1)))
def test_needed_and_moved_states_are_the_ancestors_and_descendants(parents):
    paths = np.linalg.matrix_power(parents[:STATES, :STATES] + np.eye(STATES), STATES)
    assert np.array_equal(needed_states(parents), parents[STATES:, :STATES].any(0) @ paths > 0)
    assert np.array_equal(moved_states(parents), paths @ parents[:STATES, STATES] > 0)
