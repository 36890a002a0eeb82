"""Logs that were sampled at different intervals, brought to one."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.trajectories import Trajectories

TOLERANCE = 1.15
"""Intervals within this ratio count as the same."""

MOST_SKIPPED = 4
"""Of the slowest log, in the search for an interval that is a multiple of every log's."""


def at_one_interval(logs: Mapping[str, Trajectories]) -> tuple[dict[str, Trajectories], list[str]]:
    """The logs as the slowest one's logger would have recorded them, and notes on that."""
    intervals = {name: interval for name, log in logs.items() if (interval := _interval(log))}
    even, notes = dict(logs), list[str]()
    if not intervals:
        return even, notes
    own = np.array(list(intervals.values()))
    candidates = own.max() * np.arange(1, MOST_SKIPPED + 1)
    misfits = [np.ptp(np.log(own * np.round(each / own))) for each in candidates]
    common = candidates[np.argmin(np.maximum(misfits, np.log(TOLERANCE)))]
    for name, interval in intervals.items():
        if (stride := round(common / interval)) > 1:
            even[name] = _every(logs[name], stride)
            if not even[name].has_next.any():
                raise InputError(
                    f"{name!r} has a row every {interval:g} s, and no run lasts the {common:g} s "
                    "between the rows of the slowest log; check the units of their times"
                )
            notes.append(
                f"{name!r} has a row every {interval:g} s. To match the others at {common:g} s, "
                f"{len(even[name]):,} of its {len(logs[name]):,} rows were used."
            )
    return even, notes


def _interval(log: Trajectories) -> float | None:
    if log.times is None or (follows := ~log.episode_starts[1:]).sum() == 0:
        return None
    return float(np.median(np.diff(log.times)[follows]))


def _every(log: Trajectories, stride: int) -> Trajectories:
    first, runs = np.flatnonzero(log.ages % stride == 0), np.cumsum(log.episode_starts)
    last = np.minimum(first + stride, np.searchsorted(runs, runs[first], side="right")) - 1
    return replace(
        log[first],
        next_observations=log.next_observations[last],
        terminations=log.terminations[last],
        truncations=log.truncations[last],
        has_next=log.has_next[last] & (last - first == stride - 1),
    )
