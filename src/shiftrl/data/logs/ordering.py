"""The order of a domain's rows, and which of them follow on from each other."""

import numpy as np

from shiftrl.data.logs.cells import refuse
from shiftrl.data.logs.steps import Steps

LONGEST_STRIDE = 1.5
"""Rows further apart than this many usual strides have lost a row between them."""


def in_order(steps: Steps, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The `members` in order, whether the row after each is of the same episode, and notes."""
    episode = np.zeros(len(members), int) if steps.episode is None else steps.episode[members]
    if steps.order is None:
        stretch = np.cumsum(np.diff(episode, prepend=episode[0]) != 0)
        # Parallel episodes alternate row by row. A number that comes back later is reused.
        reused = stretch[-1] >= len(np.unique(episode)) and np.median(np.bincount(stretch)) > 1
        episode, order, notes = stretch if reused else episode, members, list[str]()
    else:
        episode, notes = _restarts(steps, members, episode)
        order = steps.order[members]
    ranks = np.lexsort((order, episode))
    chosen, same_episode = members[ranks], np.diff(episode[ranks], append=-1) == 0

    if len(repeats := np.flatnonzero(same_episode[:-1] & (np.diff(order[ranks]) == 0))):
        first, second = steps.rows[chosen[repeats[0] : repeats[0] + 2]]
        fault = f"duplicate step: row {first} of the same episode has this value too"
        if steps.episode is None or steps.domain is None:
            lacking = "episode" if steps.episode is None else "domain"
            fault += f"; if they are from different {lacking}s, the column {lacking!r} is missing"
        refuse(steps.table, second, steps.order_name, fault)
    if moved := int(np.sum(same_episode[:-1] & (np.diff(chosen) < 0))):
        notes.append(f"{steps.table}: put {moved} rows in the order of {steps.order_name!r}.")
    return chosen, same_episode, notes


def adjacent(
    steps: Steps, chosen: np.ndarray, same_episode: np.ndarray, lost: np.ndarray
) -> np.ndarray:
    """Whether the row after each is the next step. `lost` counts the unplaced rows up to each."""
    none_lost = same_episode & (np.diff(lost[chosen], append=0) == 0)
    if steps.order is None or not same_episode.any():
        return none_lost
    strides = np.diff(steps.order[chosen], append=np.inf)
    if steps.seconds:
        usual = np.quantile(strides[same_episode], 0.5, method="lower")
        return none_lost & (strides <= (LONGEST_STRIDE + _is_rounded(strides, usual)) * usual)
    return same_episode & (strides <= LONGEST_STRIDE * strides[same_episode].min())


def _is_rounded(strides: np.ndarray, usual: float) -> bool:
    """Whether double strides come evenly, as when 1.06 s is logged in whole seconds."""
    spacing = np.diff(np.flatnonzero(strides == 2 * usual))
    if len(spacing) < max(10, len(strides) / 50):
        return False
    low, middle, high = np.quantile(spacing, [0.25, 0.5, 0.75])
    return bool(high - low < 0.6 * middle)


def _restarts(
    steps: Steps, members: np.ndarray, episode: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """`episode`, cut wherever the order falls, unless that only shows rows to be misplaced."""
    assert steps.order is not None
    order, ended = steps.order[members], steps.ended(members)[:-1]
    strides, same = np.diff(order), np.diff(episode) == 0
    rises, falls = same & (strides > 0), same & (strides < 0)
    starts = order == order.min()
    is_repeat = starts[:-1] & starts[1:] & ~ended
    if steps.episode is None and starts[0] and (rises | starts[1:]).all() and not is_repeat.any():
        return np.cumsum(starts), []
    if not (falls.any() and rises.any()):
        return episode, []

    usual = np.median(strides[rises])
    steady = np.sum(rises & (np.abs(strides - usual) <= usual / 2))
    ranks = np.lexsort((order, episode))
    finest = np.diff(order[ranks])[np.diff(episode[ranks]) == 0].min()
    if steps.episode is None:
        in_runs = steady >= 3 * falls.sum() and (finest <= usual / 2 or ended[falls].any())
    else:
        in_runs = steady >= 10 * falls.sum() and 0 < finest <= usual / 2
    if not in_runs:
        return episode, []
    note = (
        f"{steps.table}: {steps.order_name!r} goes back {falls.sum()} times, first in row "
        f"{steps.rows[members[1:][falls][0]]}. The file's order holds, and a new run begins there."
    )
    return np.cumsum(np.append(False, falls | ~same)), [note]
