import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shiftrl
from shiftrl.data.logs.formula import with_reward

LEVEL, FLOW, PUMP = np.array([[1.0, 3.0, 2.0, 0.0], [0.5, 0.25, 2.0, 1.0], [0.1, 0.9, 0.4, 0.2]])
TABLE = pd.DataFrame({"Level": LEVEL, "flow [l/s]": FLOW, "pump": PUMP})


def rewards(formula):
    return shiftrl.read_log(TABLE, action="pump", reward=formula).rewards


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("-abs(level - 2) - 0.1 * pump**2", -abs(LEVEL - 2) - 0.1 * PUMP**2),
        ("= −(LEVEL - 2)^2 × 3", -3 * (LEVEL - 2) ** 2),
        ("max('flow [l/s]', 0.4) / 2", np.maximum(FLOW, 0.4) / 2),
        ("-(level > 1.5) + (`flow [l/s]` <= 1)", [1, 0, -1, 1]),
        ("Flow [l/s]", FLOW),
    ],
)
def test_a_formula_is_arithmetic_over_the_columns(formula, expected):
    np.testing.assert_allclose(rewards(formula), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("-abs(levle)", "names 'levle'.* the columns 'Level', 'flow"),
        ("3 + 4", "names no column"),
        ("level +", "cannot be read"),
        ("log(level)", "no finite value where level is 0"),
        ("9**9**9**9 * level", "no finite value"),
        ("level.real", "cannot hold 'level.real'"),
        ("print(level)", "cannot hold"),
        ("min(level)", "cannot hold"),
        ("-" * 999 + "1", "cannot be read|names no column"),
    ],
)
def test_a_bad_formula_is_named(formula, message):
    with pytest.raises(shiftrl.InputError, match=message):
        rewards(formula)


@given(st.text("ax01.+-*/^<(), '\"`\\\x00_[]", max_size=12))
def test_any_text_gives_finite_rewards_or_a_refusal(formula):
    log = shiftrl.Trajectories([[1.0], [2.0]], [0, 1], None, [[2.0], [3.0]], state_names=["x"])
    try:
        assert np.isfinite(with_reward(log, formula, "here").rewards).all()
    except shiftrl.InputError as error:
        assert str(error).startswith("here: there is no column")
