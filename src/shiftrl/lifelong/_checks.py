"""Checks of settings, and the one reward range that a set of tasks shares."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from shiftrl._errors import InputError
from shiftrl.data.mdp import MDP

Range = tuple[float, float]


def check_gamma(gamma: Any) -> float:
    if not (isinstance(gamma, Real) and 0 <= float(gamma) < 1):
        raise InputError(f"gamma must be at least 0 and below 1, not {gamma!r}")
    return float(gamma)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_amount(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")


def check_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be above 0 and below 1, not {value!r}")


def check_range(reward_range: Any) -> Range:
    try:
        low, high = map(float, reward_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise InputError(
            f"reward_range must be (lowest, highest), finite and increasing, not {reward_range!r}"
        )
    return low, high


def check_tables(*tasks: Any) -> None:
    """Refuse anything but MDPs of one size."""
    for task in tasks:
        if not isinstance(task, MDP):
            raise InputError(
                f"expected an MDP, not a {type(task).__name__}; MDP.from_gymnasium reads an "
                "environment's table"
            )
    check_same_size([(task.n_states, task.n_actions) for task in tasks])


def check_same_size(sizes: Sequence[tuple[int, int]]) -> None:
    for size in sizes:
        if size != sizes[0]:
            raise InputError(
                f"all tasks must have the same size, but one has {sizes[0][0]} states and "
                f"{sizes[0][1]} actions, and another has {size[0]} and {size[1]}"
            )


def hull(*ranges: Range) -> Range:
    """The smallest range that holds all of `ranges`."""
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def shared_range(paid: Iterable[Range], declared: Range | None) -> Range:
    """`declared` if it holds all that is paid; without one, the hull of that and [0, 1]."""
    if declared is None:
        return hull((0.0, 1.0), *paid)
    declared = check_range(declared)
    for low, high in paid:
        if hull(declared, (low, high)) != declared:
            raise InputError(
                f"a task pays rewards from {low:g} to {high:g}, outside the declared "
                f"reward_range {declared}"
            )
    return declared
