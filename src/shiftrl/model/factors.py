"""Few change factors for many mechanisms: how many, and in which form.

Changed mechanisms form three blocks, each with factors of its own: the dynamics that a policy
needs (θ_s), the reward and termination (θ_r), and the rest. The first two are θ_min. Blocks
whose factors move together over the sources show one physical parameter, and share them.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.spatial.distance import pdist, squareform

from shiftrl.model.estimation import Belief, update
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.layout import Rows
from shiftrl.model.mechanisms import MAX_FACTORS, NOISE_FLOOR
from shiftrl.model.table import TRAINING, Table

BLOCKS = DYNAMICS, TASK, SPARE = range(3)
BLOCK_NAMES = ("dynamics", "reward", "spare")

FORMS = (
    (1, "linear"),
    (1, "shift"),
    (1, "curved"),
    (2, "linear"),
    (2, "shift"),
    (1, "bends"),
    (2, "bends"),
    (3, "linear"),
    (3, "shift"),
    (4, "linear"),
    (4, "bends"),
)
"""The number of factors and how they enter the mechanisms, with the least free form first.

A curved form is linear and bends as well. It serves only sources that lie along a curve.
"""

TOLERANCE = 0.1
"""The nats per row and effect that a simpler form may lose."""

NOISY_TOLERANCE = 0.035
"""The same for any one noisy effect, where even a large change is worth few nats."""

UNEXPLAINED = 0.03
"""The share of variance that a line or a parabola through the sources may leave."""

SHARPEST_CURVE = 0.25
"""The most that a curve may stray from a straight line, beside its length."""

FAINTEST = 0.2
"""In units of the noise. Fifty transitions can just tell a difference of this size."""

TRIAL_STEPS = 1600
FINAL_STEPS = 1600
JUDGED_ROWS = 2048


def principal_factors(
    free: Fit, table: Table, effects: np.ndarray, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "domains factors"], Float[np.ndarray, " factors"]]:
    """The main directions in which the domains' `effects` differ, and the size of each.

    A size is the spread of the domains along that direction, in units of the noise. Domains are
    compared on the same causes, so where each of them happened to go plays no part.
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
    sizes = sizes[:kept] / np.sqrt(len(profile) * len(rows.effects))
    return np.pad(scores, ((0, 0), (0, missing))), np.pad(sizes, (0, missing))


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
    principal = [principal_factors(free, table, each, rng) for each in members]
    start = np.stack([scores for scores, _ in principal])
    unrolled = start.copy()
    unrolled[..., 0] = [_along_the_path(scores * sizes) for scores, sizes in principal]
    on_a_curve = np.array([_on_a_curve(*each) for each in principal])
    most = np.array([_visible_directions(sizes) for _, sizes in principal])
    extreme = None
    if domains >= 4:
        # Of the two ends, the one nearer its neighbour is the fairer test.
        order = np.argsort(unrolled[block[0], :, 0])
        gaps = np.diff(unrolled[block[0], order, 0])
        extreme = int(order[0] if gaps[0] < gaps[-1] else order[-1])

    held_out = np.flatnonzero(table.part != TRAINING)
    judged, bias = table.sample(held_out, (JUDGED_ROWS,), rng), table.termination_bias
    free_mean, free_noise, _ = free.assess(judged)[:, changed]
    free_score = _score(free, judged, bias)[changed]
    noisy = np.median(free_noise, axis=1) > 3 * NOISE_FLOOR
    blank = Fit(free.mechanisms.take(changed), start.astype(np.float32))
    blank = blank.untrained(rng).masked(block=block)

    best, best_excess = blank, np.where(np.isin(BLOCKS, block), np.inf, 0.0)
    error = np.zeros(len(changed))
    is_state = np.arange(len(table.varying_inputs)) < len(table.layout.states)
    for size, form in FORMS:
        suits = on_a_curve if form == "curved" else ~on_a_curve | (size == 1)
        # The free fit blurs a goal that moves, so matching it does not rule out a shift.
        moved = np.equal(BLOCKS, TASK) & (TASK in block) & ((size, form) == (1, "shift"))
        unsettled = ((best_excess > TOLERANCE) | moved) & suits & (size <= most)
        if size >= domains or not unsettled.any():
            continue
        trial = _in_form(blank, unrolled if size == 1 else start, size, form, is_state)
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
        bar = np.where(best_excess > TOLERANCE, 0.6 * best_excess, best_excess - 3 * TOLERANCE)
        better = unsettled & (by_block < bar)
        best_excess = np.where(better, by_block, best_excess)
        best = best.mixed(trial, better)
        if extreme is not None:
            gaps = np.abs(trial.assess(judged)[0] - free_mean)[:, judged.domains[0] == extreme]
            error[np.flatnonzero(changed)[better[block]]] = np.median(gaps, axis=1)[better[block]]

    # Sources that each have a fault of their own foretell no other, and need all their directions.
    apart = np.array([sizes[: domains - 1].min() > sizes[0] / 3 for _, sizes in principal])
    if (
        own := apart & (best_excess > TOLERANCE) & (domains - 1 <= MAX_FACTORS)
    ).any() and extreme is not None:
        trial = _in_form(blank, start, domains - 1, "linear", is_state)
        best = best.mixed(descend(trial, table, rng, steps=TRIAL_STEPS), own)
        error[np.flatnonzero(changed)[own[block]]] = 0
    return _settled(_tied(best), table, rng), error


def _in_form(blank: Fit, factors: np.ndarray, size: int, form: str, is_state: np.ndarray) -> Fit:
    effects = len(blank.mechanisms.columns)
    linear, shift, bends = (
        np.full(effects, form in each)
        for each in (("linear", "curved"), ("shift",), ("bends", "curved"))
    )
    gates = np.tile(np.arange(MAX_FACTORS) < size, (effects, 1))
    return Fit(blank.mechanisms, factors.astype(np.float32)).masked(
        factors=gates, linear=linear, shift=np.outer(shift, is_state), bends=bends
    )


def _along_the_path(points: np.ndarray) -> Float[np.ndarray, " domains"]:
    """Each point's standardised place on the path through its neighbours, as in Isomap.

    A straight axis folds the two ends of a bent path, such as a moving peak's, back on themselves.
    """
    links = minimum_spanning_tree(squareform(pdist(points) + 1e-6))
    distances = shortest_path(links, directed=False)
    places = distances[distances.max(1).argmax()]
    return (places - places.mean()) / places.std() * (1 if places[-1] >= places[0] else -1)


def _visible_directions(sizes: np.ndarray) -> int:
    """A direction that is faint beside the first, and beside the noise, is the networks' error."""
    return max(1, int(np.sum(sizes > min(FAINTEST, sizes[0] / 3))))


def _on_a_curve(scores: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the sources lie along a gentle parabola, as when effects go with θ and with θ²."""
    if len(scores) < 4 or not sizes[1] < SHARPEST_CURVE * sizes[0]:
        return False
    return _left_over(scores[:, :1] ** [1, 2], (scores * sizes)[:, 1:]) < UNEXPLAINED


def _settled(fit: Fit, table: Table, rng: np.random.Generator) -> Fit:
    """`fit`, trained on all the domains. Only that may show two blocks to move together."""
    fit = descend(fit, table, rng, steps=FINAL_STEPS, rate=5e-3)
    tied = _tied(fit)
    merged = np.any(tied.mechanisms.masks.block != fit.mechanisms.masks.block)
    return _settled(tied, table, rng) if merged else fit


def _tied(fit: Fit) -> Fit:
    """`fit`, with each block whose factors follow from the first block's merged into that."""
    masks = fit.mechanisms.masks
    lead, *others = np.unique(masks.block).tolist()
    gates = masks.factors[masks.block == lead][0]
    block, factors, bends = masks.block.copy(), masks.factors.copy(), masks.bends.copy()
    # Through too few sources, any factors follow from any others.
    for other in others if gates.sum() < fit.factors.shape[1] - 1 else ():
        rows = masks.block == other
        left = _left_over(fit.factors[lead][:, gates], fit.factors[other][:, factors[rows][0]])
        if left < UNEXPLAINED:
            block[rows], factors[rows] = lead, gates
            bends[rows] |= left > UNEXPLAINED**2
    return fit.masked(block=block, factors=factors, bends=bends)


def _left_over(inputs: np.ndarray, outputs: np.ndarray) -> float:
    """The share of the outputs' variance that no affine function of the inputs explains."""
    inputs, outputs = inputs - inputs.mean(0), outputs - outputs.mean(0)
    residuals = outputs - inputs @ np.linalg.lstsq(inputs, outputs)[0]
    return float(np.sum(residuals**2) / max(np.sum(outputs**2), 1e-12))


def _with_estimate(fit: Fit, table: Table, domain: int, rng: np.random.Generator) -> Fit:
    own = np.flatnonzero((table.domain_of_row == domain) & (table.part == TRAINING))
    rows = table.rows.take(rng.permutation(own)[:512])
    factors = fit.factors.copy()
    prior = Belief.around(np.delete(fit.factors, domain, axis=1))
    factors[:, domain] = update(prior, rows, fit.mechanisms).mean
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
