"""The ensemble, as wide as the data reward, and whether a policy can train in it."""

import numpy as np
from jaxtyping import Bool

from shiftrl.model.fitting import Fit, descend
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.table import TRAINING, Table

WIDTHS = (32, 64, 128)
STEPS = 4000
JUDGED_ROWS = 16_384

LEAST_GAIN = 0.1
"""The nats per row and effect for which wider networks are worth their time."""


def grow(fit: Fit, table: Table, members: int, rng: np.random.Generator) -> Fit:
    """New networks under the masks of `fit`, widened while held-out rows become likelier."""
    rows = table.rows.take(_held_out(table, rng))
    judged = table.varying_effects & ~fit.mechanisms.binary
    best, best_loss = fit, np.inf
    for width in WIDTHS:
        trial = fit.untrained(rng, members, width)
        weights = len(judged) * width * (width + len(table.varying_inputs))
        exact = best_loss < np.log(NOISE_FLOOR) + 3 * LEAST_GAIN
        if best is not fit and (exact or weights > len(table.part)):
            break
        trial = descend(trial, table, rng, steps=STEPS, rate=1e-2 * (WIDTHS[0] / width) ** 0.5)
        loss = trial.assess(rows)[2][judged].sum() / rows.present[:, judged].sum().clip(1)
        if loss > best_loss - LEAST_GAIN:
            break
        best, best_loss = trial, loss
    return best


def blurred_effects(
    fit: Fit, table: Table, rare: Bool[np.ndarray, " effects"], rng: np.random.Generator
) -> Bool[np.ndarray, " effects"]:
    """What the model does not foretell: a discrete state, or jumps in reward or a `rare` effect.

    Jumps show where 2% of the rows hold most of the error, and that error is not small. For
    Gaussian noise they hold a seventh of it.
    """
    layout, rows = table.layout, table.rows.take(_held_out(table, rng))
    errors = np.abs(rows.present * (rows.effects - fit.assess(rows)[0].T))[:, :-1]
    squares = np.sort(errors**2, axis=0)
    worst = squares[-1 - len(squares) // 50 :].sum(0)
    jumps = worst > np.maximum(squares.sum(0) / 2, 0.01 * len(squares))
    missed = np.mean(errors[:, :-1] * layout.effect_scale[:-2] > 0.5, axis=0) > 0.02
    states = (jumps[:-1] & rare[:-2]) | (missed & layout.window.discrete)
    return np.append(states, [jumps[-1] or layout.unpaid is not None, False])


def _held_out(table: Table, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(np.flatnonzero(table.part != TRAINING))[:JUDGED_ROWS]
