from types import SimpleNamespace

import numpy as np
import pytest

import shiftrl
from shiftrl.model.units import in_units

NAMES = tuple("abcdef")


def estimate(factors, values, target, error=0.01):
    found = SimpleNamespace(domains=NAMES, change_factors=dict(zip(NAMES, factors, strict=True)))
    target = SimpleNamespace(change_factors=np.array(target), uncertainty=np.full(2, error))
    return in_units(found, target, {"mass": dict(zip(NAMES, values, strict=False))})["mass"]


def test_the_interval_holds_a_mass_that_acts_as_its_reciprocal():
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(300):
        masses = np.append(np.linspace(1, 4, 6), rng.uniform(1, 4))
        factors = np.column_stack([rng.normal(size=7), rng.normal(4 / masses, 0.03)])
        low, high = estimate(factors[:-1], masses, factors[-1]).interval
        held.append(low < masses[-1] < high)
        widths.append(high - low)
    assert 0.8 < np.mean(held) < 0.97
    assert np.median(widths) < 0.4


def test_values_that_have_nothing_to_do_with_the_factors_seldom_line_up():
    rng = np.random.default_rng(0)
    found = [estimate(rng.normal(size=(6, 2)), rng.uniform(1, 4, 6), [0, 0]) for _ in range(300)]
    assert np.mean([each.estimate is not None for each in found]) < 0.08


@pytest.mark.parametrize(
    ("values", "message"), [((1, 2), "at least 3 sources"), ((1, 2, "big"), "finite numbers")]
)
def test_bad_values_are_named(values, message):
    with pytest.raises(shiftrl.InputError, match=message):
        estimate(np.eye(6, 2), values, [0, 0])
