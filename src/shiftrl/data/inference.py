"""The interface of a machine that is known only by its logs."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from shiftrl._errors import InputError
from shiftrl.data.spaces import Interface, read_action_space, read_observation_space
from shiftrl.data.trajectories import Trajectories

FEWEST_ROWS = 100
MOST_LEVELS = 32
"""An action with more whole-numbered values than this is continuous."""


def interface_of(logs: Mapping[str, Trajectories]) -> Interface:
    """The spaces that came with the logs, or else the narrowest that hold their actions."""
    (first_name, first), *_ = logs.items()
    for name, log in logs.items():
        if log.has_images:
            raise InputError(f"the log {name!r} holds images, which need a simulator to train in")
        if not log.actions.size:
            raise InputError(
                f"the log {name!r} has no action; name the column that the controller sets with "
                "the option `action`"
            )
        if len(log) < FEWEST_ROWS:
            raise InputError(
                f"the log {name!r} has {len(log)} transitions; with no simulator, each source "
                f"needs at least {FEWEST_ROWS}, and does better with a thousand"
            )
        if log.flat_actions.shape[1] != first.flat_actions.shape[1]:
            raise InputError(
                f"the logs' actions do not match: {first_name!r} has {list(first.action_labels)}, "
                f"but {name!r} has {list(log.action_labels)}"
            )
    varies = np.any([np.ptp(log.flat_actions * 1, axis=0) > 0 for log in logs.values()], axis=0)
    if not varies.all():
        raise InputError(
            f"{first.action_labels[varies.argmin()]!r} is constant in every log, so they cannot "
            "show what it does; record a stretch in which it is stepped or dithered"
        )
    observations = first.observation_space
    if observations is None:
        seen = first.observations
        # An exported policy takes float32, unless that would blur a signal that is far from zero.
        blurs = np.any(np.abs(seen.astype(np.float32) - seen) > 1e-3 * np.ptp(seen, axis=0) + 1e-6)
        observations = spaces.Box(
            -np.inf, np.inf, seen.shape[1:], np.float64 if blurs else np.float32
        )
    actions = first.action_space
    if actions is None:
        taken = np.concatenate([log.flat_actions for log in logs.values()], dtype=float)
        actions = _narrowest_space(taken)
    layout = read_observation_space(observations, first.names)
    return Interface(layout, read_action_space(actions), first.action_labels)


def _narrowest_space(taken: np.ndarray) -> spaces.Space:
    low, high = taken.min(0), taken.max(0)
    levels = np.array([len(np.unique(column)) for column in taken.T])
    if (taken % 1).any() or np.any(levels != high - low + 1) or levels.max() > MOST_LEVELS:
        return spaces.Box(low.astype(np.float32), high.astype(np.float32))
    if len(levels) == 1:
        return spaces.Discrete(levels[0], start=int(low[0]))
    return spaces.MultiDiscrete(levels, start=low.astype(int))
