import pytest
from gymnasium import spaces

from shiftrl import InputError, Trajectories
from shiftrl.data.logs.alignment import aligned
from shiftrl.data.spaces import DiscreteActions, Interface, read_observation_space


def align(columns, states, width=2):
    row = [list(range(len(columns) if columns else width))]
    log = Trajectories(row, [0], [0.0], row, state_names=columns)
    layout = read_observation_space(spaces.Box(-9, 9, (2,)), states)
    data, notes = aligned(log, Interface(layout, DiscreteActions((2,))))
    assert data.names == layout.names
    assert data.next_observations.tolist() == data.observations.tolist()
    return data.observations[0].tolist(), " ".join(notes)


def test_names_decide_where_both_sides_have_them():
    assert align(["Tip Speed", "X"], ["x", "tip_speed"]) == ([1, 0], "")
    assert align(["s1", "s0"], None) == ([1, 0], "")
    assert align(["v", "rpm", "x"], ["x", "v"]) == ([2, 0], "The agent has no use for 'rpm'.")


def test_order_decides_where_one_side_has_no_names():
    assert align(None, ["x", "v"]) == ([0, 1], "")
    values, note = align(["v", "x"], None)
    assert values == [0, 1]
    assert "s0 = v, s1 = x" in note


@pytest.mark.parametrize(
    ("columns", "states"),
    [
        (["speed", "position"], ["x", "v"]),
        (["v", "position"], ["x", "v"]),
        (["s1", "s2"], None),
        (["a", "b", "c"], None),
        (["x"], ["x", "v"]),
    ],
)
def test_columns_that_could_be_the_wrong_states_are_refused(columns, states):
    with pytest.raises(InputError, match="say which column holds each state"):
        align(columns, states)


def test_an_unnamed_log_of_another_width_is_refused():
    with pytest.raises(InputError, match="the log has 3 states"):
        align(None, None, width=3)


def test_a_log_with_no_action_cannot_be_adapted_to():
    layout = read_observation_space(spaces.Box(-9, 9, (1,)))
    with pytest.raises(InputError, match=r"column 'action' .* is missing"):
        aligned(Trajectories([0.0], None, None, [1.0]), Interface(layout, DiscreteActions((2,))))
