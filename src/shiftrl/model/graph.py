"""Which causes each effect has, and which states a policy therefore needs."""

import numpy as np
from jaxtyping import Bool

from shiftrl.model.fitting import Fit
from shiftrl.model.table import TRAINING, Table

SHUFFLED_ROWS = 4096
LEAST_COST = 0.01
"""The nats per row that shuffling a cause must cost."""

LEAST_STANDARD_ERRORS = 3.0


def find_parents(
    fit: Fit, table: Table, rng: np.random.Generator
) -> Bool[np.ndarray, "effects causes"]:
    """Keep a cause if shuffling it makes held-out rows clearly less likely."""
    held_out = np.flatnonzero(table.part != TRAINING)
    rows, bias = table.sample(held_out, (SHUFFLED_ROWS,), rng), table.termination_bias
    baseline = fit.assess(rows, bias)[2]
    parents = []
    for cause in range(len(table.layout.causes)):
        shuffled = rows.causes[:, rng.permutation(SHUFFLED_ROWS)]
        causes = np.where(table.layout.cause_of_input == cause, shuffled, rows.causes)
        # The cap keeps a few wild rows from hiding a real cost in its standard error.
        costs = np.clip(fit.assess(rows._replace(causes=causes), bias)[2] - baseline, -10, 10)
        error = costs.std(1) / np.sqrt(min(len(held_out), SHUFFLED_ROWS))
        parents.append(costs.mean(1) > np.maximum(LEAST_COST, LEAST_STANDARD_ERRORS * error))
    return np.column_stack(parents)


def needed_states(parents: Bool[np.ndarray, "effects causes"]) -> Bool[np.ndarray, " states"]:
    """The ancestors of the reward or of termination, which are the last two effects: s_min."""
    states = len(parents) - 2
    needed = parents[states:, :states].any(0)
    while (new := parents[:states, :states][needed].any(0) & ~needed).any():
        needed = needed | new
    return needed
