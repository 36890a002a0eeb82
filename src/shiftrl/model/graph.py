"""Which causes each effect has, and which states a policy therefore needs."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool

from shiftrl.model.fitting import Fit, descend, share_of_steps
from shiftrl.model.mechanisms import CHUNK
from shiftrl.model.table import TRAINING, Table

JUDGED_ROWS = 4096
REFIT_STEPS = 800
STANDARD_ERRORS = 2.5
PLAIN_CORRELATION = 6.0
"""In standard errors."""

# All costs are in nats per row.
LEAST_SHUFFLE_COST = 0.01
LEAST_REFIT_COST = 0.006
DOUBTFUL_COSTS = (0.5, 0.15, 0.04)


def find_parents(
    sparse: Fit, table: Table, rng: np.random.Generator
) -> tuple[Bool[np.ndarray, "effects causes"], Fit]:
    """The causes that each effect cannot do without, and a fit that reads only those.

    A cause is a candidate if shuffling it makes held-out rows less likely. That also holds for a
    stand-in that the network happens to lean on, so weak candidates must survive a refit too.
    """
    held_out = np.flatnonzero(table.part != TRAINING)
    count = min(JUDGED_ROWS, CHUNK * math.ceil(len(held_out) / CHUNK))
    rows, bias = table.sample(held_out, (count,), rng), table.termination_bias

    def worsening(after: np.ndarray, before: np.ndarray, least: float) -> np.ndarray:
        # The cap keeps a few wild rows from hiding a real cost in its standard error.
        costs = np.clip(after - before, -10, 10)
        error = costs.std(1) / np.sqrt(min(len(held_out), JUDGED_ROWS))
        return costs.mean(1) * (costs.mean(1) > np.maximum(least, STANDARD_ERRORS * error))

    baseline, shuffled = sparse.assess(rows, bias)[2], rows.causes[:, rng.permutation(count)]
    costs = np.zeros((len(table.layout.effects), len(table.layout.causes)))
    for cause in range(len(table.layout.causes)):
        causes = np.where(table.layout.cause_of_input == cause, shuffled, rows.causes)
        losses = sparse.assess(rows._replace(causes=causes), bias)[2]
        costs[:, cause] = worsening(losses, baseline, LEAST_SHUFFLE_COST)

    if share_of_steps(table) < 1:
        costs[(costs == 0) & _overlooked(sparse, table)] = np.inf
    parents = tried = costs > 0
    fit = refit(sparse, parents, table, rng)
    for cost in DOUBTFUL_COSTS:
        fewer = parents & (costs > cost)
        doubted = (fewer != parents).any(1) & (fewer != tried).any(1)
        if doubted.any():
            trial, tried = refit(fit, fewer, table, rng), fewer
            after, before = (each.assess(rows, bias)[2] for each in (trial, fit))
            as_good = doubted & (worsening(after, before, LEAST_REFIT_COST) == 0)
            parents = np.where(as_good[:, None], fewer, parents)
            fit = fit.mixed(trial, as_good)
    return parents, fit


def _overlooked(fit: Fit, table: Table) -> Bool[np.ndarray, "effects causes"]:
    """The causes that plainly move with the errors of a short fit.

    Differences from row to row are compared, since two signals that merely drift share none.
    """
    rows, layout = table.rows, table.layout
    errors = np.diff(rows.effects - fit.assess(rows)[0].T, axis=0)
    errors *= rows.present[1:] & rows.present[:-1]
    inputs = np.diff(rows.causes[0], axis=0) * (layout.window.lags == 0)
    errors, inputs = (each / (np.linalg.norm(each, axis=0) + 1e-9) for each in (errors, inputs))
    plain = np.abs(errors.T @ inputs) * len(inputs) ** 0.5 > PLAIN_CORRELATION
    found = plain @ np.eye(len(layout.causes), dtype=bool)[layout.cause_of_input]
    # An effect's own last value holds its last error, and termination is no regression.
    np.fill_diagonal(found[:-2], False)
    found[-1] = False
    return found


def refit(
    fit: Fit, parents: Bool[np.ndarray, "effects causes"], table: Table, rng: np.random.Generator
) -> Fit:
    masked = fit.masked(inputs=parents[:, table.layout.cause_of_input])
    return descend(masked, table, rng, steps=REFIT_STEPS, rate=5e-3)


def needed_states(
    parents: Bool[np.ndarray, "effects causes"], kept: Bool[np.ndarray, " states"] | bool = False
) -> Bool[np.ndarray, " states"]:
    """The ancestors of the reward or of termination, which are the last two effects: s_min.

    States that are `kept` count as causes of the reward.
    """
    states = len(parents) - 2
    return reachable(parents[states:, :states].any(0) | kept, parents[:states, :states])


def moved_states(parents: Bool[np.ndarray, "effects causes"]) -> Bool[np.ndarray, " states"]:
    """The descendants of the actions, which follow the states among the causes."""
    states = len(parents) - 2
    return reachable(parents[:states, states:].any(1), parents[:states, :states].T)


def reachable(found: Any, links: Bool[np.ndarray, "from to"]) -> Bool[np.ndarray, " nodes"]:
    """The nodes that are `found`, and all that `links` lead to from them."""
    while (new := links[found].any(0) & ~found).any():
        found = found | new
    return found
