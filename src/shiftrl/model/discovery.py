"""From the data of several domains to their shared graph and the mechanisms that differ."""

from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Bool

from shiftrl.model.changes import Findings, find_changes
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.graph import find_parents, refit
from shiftrl.model.rare_causes import find_rare_causes
from shiftrl.model.table import Table

FIRST_STEPS = 3000
POOLED_STEPS = 1000


@final
@dataclass(frozen=True)
class Structure:
    """The graph and the changes, with a fit that tells domains apart and one that does not.

    `rare` marks the parents that act on too few steps for a network to have found them.
    """

    parents: Bool[np.ndarray, "effects causes"]
    rare: Bool[np.ndarray, "effects causes"]
    findings: Findings
    free: Fit
    pooled: Fit


def discover(
    table: Table, false_alarm_rate: float, rng: np.random.Generator, masks: bool
) -> Structure:
    """Without `masks`, every cause is kept as a parent of every effect."""
    free = descend(Fit.free(table, rng), table, rng, steps=FIRST_STEPS, sparse=masks)
    parents = np.ones((len(table.layout.effects), len(table.layout.causes)), bool)
    rare = np.zeros_like(parents)
    if masks:
        parents, free = find_parents(free, table, rng)
        rare = find_rare_causes(free, parents, table)
    if rare.any():
        parents = parents | rare
        free = free.mixed(refit(free, parents, table, rng), rare.sum(1) > 0)
    findings, pooled = compare_with_pooled(free, table, false_alarm_rate, rng)
    return Structure(parents, rare, findings, free, pooled)


def compare_with_pooled(
    free: Fit, table: Table, false_alarm_rate: float, rng: np.random.Generator
) -> tuple[Findings, Fit]:
    """The changes that `free` has found, and the fit without change factors that shows them."""
    blind = free.masked(factors=np.zeros_like(free.mechanisms.masks.factors))
    pooled = descend(blind, table, rng, steps=POOLED_STEPS, rate=5e-3)
    return find_changes(free, pooled, table, false_alarm_rate, rng), pooled
