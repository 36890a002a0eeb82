"""Few change factors for many mechanisms: how many, and in which form.

Changed mechanisms form three blocks, each with factors of its own: the dynamics that a policy
needs (θ_s), the reward and termination (θ_r), and the rest. The first two are θ_min.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from shiftrl.model.estimation import estimate
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.mechanisms import MAX_FACTORS, NOISE_FLOOR
from shiftrl.model.table import TRAINING, Rows, Table

BLOCKS = DYNAMICS, TASK, SPARE = range(3)
BLOCK_NAMES = ("dynamics", "reward", "spare")

FORMS = (
    (1, "linear"),
    (1, "shift"),
    (2, "linear"),
    (2, "shift"),
    (1, "bends"),
    (2, "bends"),
    (3, "linear"),
    (3, "shift"),
    (4, "linear"),
    (4, "bends"),
)
"""The number of factors and how they enter the mechanisms, with the least free form first."""

TOLERANCE = 0.1
"""The nats per row and effect that a simpler form may lose."""

NOISY_TOLERANCE = 0.035
"""The same for any one noisy effect, where even a large change is worth few nats."""

TRIAL_STEPS = 1600
JUDGED_ROWS = 2048


def principal_factors(
    free: Fit, table: Table, effects: np.ndarray, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "domains factors"], Float[np.ndarray, " factors"]]:
    """The main directions in which the domains' `effects` differ, and the size of each.

    Domains are compared on the same causes, so where each of them happened to go plays no part.
    """
    rows = table.sample(np.arange(len(table.part)), (1024,), rng)
    means, noises = free.in_every_domain(rows)[:, :, effects]
    noisy = np.log(noises) * free.mechanisms.masks.moves_noise[effects, None]
    profile = np.concatenate([means / noises.mean((0, 2))[:, None], noisy], 1)
    profile = (profile - profile.mean(0)).reshape(len(profile), -1)
    directions, sizes, _ = np.linalg.svd(profile, full_matrices=False)
    kept = min(MAX_FACTORS, len(profile) - 1, len(sizes))
    scores = directions[:, :kept] * np.sqrt(len(profile))
    scores *= np.where(scores[-1] < scores[0], -1, 1)
    missing = MAX_FACTORS - kept
    return np.pad(scores, ((0, 0), (0, missing))), np.pad(sizes[:kept], (0, missing))


def choose_factors(
    free: Fit,
    table: Table,
    changed: Bool[np.ndarray, " effects"],
    block: Int[np.ndarray, " effects"],
    rng: np.random.Generator,
) -> tuple[Fit, Float[np.ndarray, " effects"]]:
    """The `changed` mechanisms under the simplest factors that explain them.

    With four domains or more, each form is fitted without the most extreme one and must then
    explain it too. Also returns the error, beyond the noise, that each effect made there.
    """
    domains, block = len(table.domains), block[changed]
    members = [np.flatnonzero(changed)[block == each] for each in BLOCKS]
    start = np.stack([principal_factors(free, table, each, rng)[0] for each in members])
    extreme = None
    if domains >= 4:
        # Of the two ends, the one nearer its neighbour is the fairer test.
        order = np.argsort(start[block[0], :, 0])
        gaps = np.diff(start[block[0], order, 0])
        extreme = int(order[0] if gaps[0] < gaps[-1] else order[-1])

    held_out = np.flatnonzero(table.part != TRAINING)
    judged, bias = table.sample(held_out, (JUDGED_ROWS,), rng), table.termination_bias
    free_mean, free_noise, _ = free.assess(judged)[:, changed]
    free_score = _score(free, judged, bias)[changed]
    noisy = np.median(free_noise, axis=1) > 3 * NOISE_FLOOR
    untrained = Fit.free(table, rng).mechanisms.weights
    mechanisms = replace(free.mechanisms, weights=untrained).take(changed)
    blank = Fit(mechanisms, start.astype(np.float32)).masked(block=block)

    best, best_excess = blank, np.where(np.isin(BLOCKS, block), np.inf, 0.0)
    error = np.zeros(len(changed))
    is_state = table.layout.cause_of_input < len(table.layout.states)
    for size, form in FORMS:
        unsettled = best_excess > TOLERANCE
        if size >= domains or not unsettled.any():
            continue
        gates = np.tile(np.arange(MAX_FACTORS) < size, (len(block), 1))
        linear, shift, bends = (
            np.full(len(block), form == each) for each in ("linear", "shift", "bends")
        )
        trial = blank.masked(
            factors=gates, linear=linear, shift=np.outer(shift, is_state), bends=bends
        )
        trial = descend(trial, table, rng, steps=TRIAL_STEPS, without=extreme)
        if extreme is not None:
            trial = _with_estimate(trial, table, extreme, rng)
        excess = _score(trial, judged, bias) - free_score
        by_block = np.bincount(block, excess, len(BLOCKS)) / np.bincount(block, None, 3).clip(1)
        np.maximum.at(by_block, block[noisy], excess[noisy] * TOLERANCE / NOISY_TOLERANCE)
        if form == "linear" and size == domains - 1:
            # So many factors fit any domains at all, and a blend of two goals is seldom a goal.
            by_block[TASK] = max(by_block[TASK], 0) + 2 * TOLERANCE
        # A richer form must be clearly better, since it has more room to fit by chance.
        better = unsettled & (by_block < 0.6 * best_excess)
        best_excess = np.where(better, by_block, best_excess)
        best = best.mixed(trial, better)
        if extreme is not None:
            gaps = np.abs(trial.assess(judged)[0] - free_mean)[:, judged.domains[0] == extreme]
            error[np.flatnonzero(changed)[better[block]]] = np.median(gaps, axis=1)[better[block]]
    return best, error


def _with_estimate(fit: Fit, table: Table, domain: int, rng: np.random.Generator) -> Fit:
    own = np.flatnonzero((table.domain_of_row == domain) & (table.part == TRAINING))
    rows = table.rows.take(rng.permutation(own)[:512])
    factors = fit.factors.copy()
    factors[:, domain] = estimate(fit, rows, np.arange(len(table.domains)) != domain).mean
    return Fit(fit.mechanisms, factors)


def _score(fit: Fit, rows: Rows, bias: float) -> Float[np.ndarray, " effects"]:
    """Nats per row, with the noise widened in each domain where the errors exceed it.

    Without that, a confident miss in one domain would drown every other consideration.
    """
    _, noise, loss = fit.assess(rows, bias)
    present = rows.present.T[fit.mechanisms.columns]
    by_domain = np.eye(fit.factors.shape[1])[rows.domains[0]]
    squares = 2 * (loss - present * np.log(noise)) @ by_domain / by_domain.sum(0).clip(1)
    widened = np.where(squares > 1, 1 + np.log(squares.clip(1)), squares) / 2
    continuous = np.mean(present * np.log(noise), 1) + widened @ by_domain.mean(0)
    return np.where(fit.mechanisms.binary, loss.mean(1), continuous)
