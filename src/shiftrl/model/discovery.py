"""From the data of several domains to their shared graph and the mechanisms that differ."""

from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Bool

from shiftrl.model.changes import Findings, find_changes
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.graph import find_parents
from shiftrl.model.table import Table

SPARSE_STEPS = 3000
REFIT_STEPS = 1000


@final
@dataclass(frozen=True)
class Structure:
    """The graph and the changes, with a fit that tells domains apart and one that does not."""

    parents: Bool[np.ndarray, "effects causes"]
    findings: Findings
    free: Fit
    pooled: Fit


def discover(
    table: Table, false_alarm_rate: float, rng: np.random.Generator, masks: bool
) -> Structure:
    """Without `masks`, every cause is kept as a parent of every effect."""
    sparse = descend(Fit.free(table, rng), table, rng, steps=SPARSE_STEPS, sparse=masks)
    everything = np.ones((len(table.layout.effects), len(table.layout.causes)), bool)
    parents = find_parents(sparse, table, rng) if masks else everything
    masked = sparse.masked(inputs=parents[:, table.layout.cause_of_input])
    free = descend(masked, table, rng, steps=REFIT_STEPS, rate=5e-3)
    blind = masked.masked(factors=np.zeros_like(masked.mechanisms.masks.factors))
    pooled = descend(blind, table, rng, steps=REFIT_STEPS, rate=5e-3)
    findings = find_changes(free, pooled, table, false_alarm_rate, rng)
    return Structure(parents, findings, free, pooled)
