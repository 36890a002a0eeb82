"""From comparisons of two or more domains to what changed, and where it began."""

from collections.abc import Mapping
from operator import attrgetter

import numpy as np

from shiftrl.model.changes import Findings
from shiftrl.model.comparison import Comparison, compare
from shiftrl.model.discovery import Structure
from shiftrl.model.explanation import Deviation
from shiftrl.model.layout import TERMINATED
from shiftrl.model.table import Table

PLAIN = 1.0
"""The log of a ratio of errors."""

OPENING = 32
"""The origin is the effect that strays most in so many rows from the first onset."""


def find_suspects(
    table: Table, structure: Structure, baseline: int | None, false_alarm_rate: float
) -> tuple[Findings, dict[str, Deviation]]:
    """The findings that outlast each domain's comparison with itself, and the effects in order."""
    first = baseline or 0
    pairs = [(first, other) for other in range(len(table.domains)) if other != first]
    both = pairs + [(1, 0)] * (baseline is None)
    compared = dict(compare(table, structure, both, false_alarm_rate))
    for each in compared.values():
        # With no baseline named, the first domain may be the faulty one. That must be plain.
        if each and each[-1].deviation.baseline != table.domains[first]:
            reverse = each.pop()
            if reverse.score > max([PLAIN, *(2 * one.score for one in each)]):
                each.append(reverse)

    best = {
        name: max(each, key=attrgetter("changed", "score"))
        for name, each in compared.items()
        if each
    }
    # Where there is no comparison, the test at like causes stands alone.
    changes = {k: v for k, v in structure.findings.changes.items() if k not in best}
    changes |= {name: each.change for name, each in best.items() if each.changed}
    unsure = [name for name, each in compared.items() if not each or any(c.undecided for c in each)]
    # A signal that never moves, but rests at another value in each domain.
    resting = zip(table.layout.states, table.varying_inputs, strict=False)
    unsure += [name for name, varies in resting if varies and name not in compared]
    unsure += [TERMINATED] * (TERMINATED in structure.findings.untestable)
    findings = Findings(
        {name: changes[name] for name in table.layout.effects if name in changes},
        [name for name in unsure if name not in changes],
    )
    return findings, {name: best[name].deviation for name in ranked(best)}


def ranked(compared: Mapping[str, Comparison]) -> list[str]:
    """The large deviations, by which moved first; then the other changes; then the rest."""
    odd = {name: each for name, each in compared.items() if each.changed or each.undecided}
    largest = max((each.score for each in odd.values() if each.changed), default=np.inf)
    large = {name: each for name, each in odd.items() if each.score >= largest / 2}
    first = min((each.deviation.onset for each in large.values()), default=0)

    def rank(name: str) -> tuple[int, float]:
        if (each := large.get(name)) is None:
            return 2 - compared[name].changed, -compared[name].score
        start = np.searchsorted(each.deviation.transitions, first)
        return 0, -each.astray[start : start + OPENING].sum()

    return sorted(compared, key=rank)
