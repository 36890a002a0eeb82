import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.control.features import Step
from shiftrl.data.spaces import DiscreteActions
from shiftrl.model.window import Window
from shiftrl.perception.features import Context, StateFeatures
from shiftrl.perception.observed import ObservedStates

ACTIONS = DiscreteActions((3,), (-1,))


@given(st.integers(0, 3), st.integers(0, 4), st.lists(st.booleans(), min_size=1, max_size=12))
def test_a_log_and_a_running_policy_both_see_the_true_past(moves, lags, endings):
    rng, rows = np.random.default_rng(0), len(endings)
    states = np.column_stack([rng.normal(size=rows + 1), rng.integers(3, size=rows + 1)])
    actions = rng.integers(-1, 2, rows)
    log = shiftrl.Trajectories(states[:-1], actions, None, states[1:], endings)
    window = Window(((), (0, 1, 2)), ACTIONS.categories, moves, lags)
    unit = np.zeros(window.size, "f"), np.ones(window.size, "f")
    extractor = StateFeatures(
        ObservedStates(("x", "mode")), window, ACTIONS, *unit, ACTIONS.bounds.mean(0)
    )
    before, _, full = window.over(log)

    memory, age = extractor.blank(), 0
    for row in range(rows):
        age = 0 if row == 0 or endings[row - 1] else age + 1
        expected = [states[row], np.eye(3)[int(states[row, 1])]]
        for lag in range(moves):
            expected.append(states[row - lag] - states[row - lag - 1] if lag < age else [0, 0])
        for lag in range(lags):
            expected.append(np.eye(3)[actions[row - lag - 1] + 1] if lag < age else [0, 0, 0])
        step = Step(states[row], np.array((actions[row - 1] + 1) * (age > 0)), 0.0, age == 0)
        memory, features = extractor(memory, step, Context(None, np.zeros(0)))
        np.testing.assert_allclose(before[row], np.concatenate(expected))
        np.testing.assert_allclose(features, np.concatenate(expected), atol=1e-5)
        assert full[row] == (age >= max(moves, lags))


def oven(seed, gain, hold, delay=4, rows=3000):
    """A valve heats a hidden element `delay` steps later, and the element heats the chamber."""
    rng = np.random.default_rng(seed)
    valve = np.repeat(rng.uniform(-1, 1, rows), hold)[:rows]
    element, states = 0.0, np.zeros((rows + 1, 2))
    for row in range(rows):
        chamber, weather = states[row]
        element = 0.8 * element + gain * valve[row - delay] * (row >= delay)
        states[row + 1] = rng.normal([0.9 * chamber + 0.1 * element, 0.9 * weather], [0.005, 1])
    names = {"state_names": ["chamber", "weather"], "action_names": ["valve"]}
    return shiftrl.Trajectories(states[:-1], valve, -np.abs(states[:-1, 0]), states[1:], **names)


@pytest.mark.parametrize(("gain", "changed"), [(1.0, set()), (1.5, {"chamber"})])
def test_with_hidden_state_another_way_of_acting_is_no_change(gain, changed):
    found = shiftrl.explain({"old": oven(0, 1.0, hold=1), "new": oven(1, gain, hold=3)})
    assert found.history == (1, 4)
    assert found.changed == changed
    assert set(found.parents["chamber"]) == {"chamber", "valve"}
    assert found.minimal_states == {"chamber"}
    assert "4 earlier actions" in str(found)
