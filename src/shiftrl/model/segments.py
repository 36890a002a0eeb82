"""A single log as segments between its change points, each compared with the one before."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from shiftrl.model.change_points import find_change_points
from shiftrl.model.comparison import Comparison, compare
from shiftrl.model.discovery import Structure
from shiftrl.model.explanation import Change, Deviation
from shiftrl.model.suspects import ranked
from shiftrl.model.table import Table

Across = dict[tuple[str, str], dict[str, Comparison]]
"""Each effect's comparison, by the segment that is the baseline and the one that is not."""


class Timeline(NamedTuple):
    """The effects that changed at each transition, and how each changed the first time."""

    changed_at: dict[int, tuple[str, ...]]
    changes: dict[str, Change]
    deviations: dict[str, Deviation]


def find_timeline(table: Table, structure: Structure, false_alarm_rate: float) -> Timeline:
    """The rows of `table` are those of one log, in order."""
    effects_at, steady = find_change_points(table, structure, false_alarm_rate)
    while True:
        sides, across = _compared(table, structure, effects_at, false_alarm_rate)
        # In a log that drifts, the two sides of a point must differ as two domains would.
        standing = {}
        for (row, effects), pair in zip(effects_at.items(), sides, strict=True):
            either_way = chain(across[pair].items(), across[pair[::-1]].items())
            differ = {name for name, each in either_way if each.changed}
            if kept := [name for name in effects if name in differ] or effects[:steady]:
                standing[row] = kept
        settled, effects_at = len(standing) == len(effects_at), standing
        if settled:
            break

    found = Timeline({}, {}, {})
    for (row, effects), pair in zip(effects_at.items(), sides, strict=True):
        point = int(table.transition_of_row[row])
        here = {k: v._replace(changed=True) for k, v in across[pair].items() if k in effects}
        order = ranked(here)
        found.changed_at[point] = tuple(order or effects)
        for name in order:
            found.changes.setdefault(name, here[name].change)
            found.deviations.setdefault(name, replace(here[name].deviation, onset=point))
    for pair in sides[:1]:
        for name in ranked(across[pair]):
            found.deviations.setdefault(name, across[pair][name].deviation)
    return found


def _compared(
    table: Table, structure: Structure, effects_at: dict[int, list[str]], false_alarm_rate: float
) -> tuple[list[tuple[str, str]], Across]:
    """The names of the segments on either side of each point, and their comparisons both ways."""
    rows, numbers = list(effects_at), table.transition_of_row
    ends = pairwise([0, *numbers[rows], numbers[-1] + 1])
    names = tuple(f"transitions {first} to {end - 1}" for first, end in ends)
    segment = np.searchsorted(rows, np.arange(len(numbers)), side="right").astype(np.int32)
    split = replace(table, domains=names, rows=table.rows._replace(domains=np.stack([segment] * 2)))
    pairs = list(pairwise(range(len(names))))
    both, suspected = pairs + [pair[::-1] for pair in pairs], set(chain(*effects_at.values()))
    across: Across = defaultdict(dict)
    for name, comparisons in compare(split, structure, both, false_alarm_rate, suspected):
        for each in comparisons:
            across[each.deviation.baseline, each.deviation.domain][name] = each
    return list(pairwise(names)), across
