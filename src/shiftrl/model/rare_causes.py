"""Causes that act on few steps, such as a paddle on a ball.

A network that is exact on most steps takes the others for noise, and drops their causes. On the
steps where it is in doubt, nearest neighbours are asked whether other causes explain its errors.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from scipy.special import expit

from shiftrl.model.fitting import Fit
from shiftrl.model.table import TRAINING, Table

SEARCHED_ROWS = 65_536
FEWEST_ROWS, MOST_ROWS = 20, 600
"""Of those in doubt, on each side of the split."""

LEAST_DOUBT = 0.15
"""In standard deviations of the effect."""

UNUSUAL_DOUBT = 6.0
"""In medians of the doubt."""

NEIGHBOURS = 5
MOST_PAIRED = 16
LEAST_GAIN = 0.15
"""The share of the network's squared error that a new cause must explain."""

STANDARD_ERRORS = 4.0

Misses = Callable[[Sequence[int]], Float[np.ndarray, " rows"]]


def find_rare_causes(
    fit: Fit, parents: Bool[np.ndarray, "effects causes"], table: Table
) -> Bool[np.ndarray, "effects causes"]:
    """The causes that `fit`, which reads only `parents`, has missed."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(table.part))[:SEARCHED_ROWS]
    rows, training = table.rows.take(chosen), table.part[chosen] == TRAINING
    means, doubts, _ = fit.assess(rows)
    means[-1] = expit(means[-1])
    doubts[-1] = np.sqrt(means[-1] * (1 - means[-1]))

    found = np.zeros_like(parents)
    for effect in np.flatnonzero(table.varying_effects):
        least = max(LEAST_DOUBT, UNUSUAL_DOUBT * np.median(doubts[effect]))
        doubted = rows.present[:, effect] & (doubts[effect] > least)
        halves = [np.flatnonzero(doubted & side)[:MOST_ROWS] for side in (training, ~training)]
        if min(map(len, halves)) < FEWEST_ROWS:
            continue
        # Jitter breaks ties at random.
        inputs = rng.normal(rows.causes[int(fit.mechanisms.binary[effect])], 1e-3)
        errors = rows.effects[:, effect] - means[effect]
        misses = _cross_validation(inputs, errors, halves, table.layout.cause_of_input)
        found[effect, _forward_search(misses, parents[effect])] = True
    return found


def _cross_validation(
    inputs: np.ndarray, errors: np.ndarray, halves: Sequence[np.ndarray], owners: np.ndarray
) -> Misses:
    """The squared misses of each half's errors, foretold by its neighbours in the other half."""

    def misses(causes: Sequence[int]) -> np.ndarray:
        if not causes:
            return errors[np.concatenate(halves)] ** 2
        columns, squares = np.isin(owners, causes), []
        for asked, asking in (halves[::-1], halves):
            tree = KDTree(inputs[asked][:, columns])
            nearest = asked[tree.query(inputs[asking][:, columns], NEIGHBOURS)[1]]
            squares.append((errors[asking] - errors[nearest].mean(1)) ** 2)
        return np.concatenate(squares)

    return misses


def _forward_search(misses: Misses, parents: Bool[np.ndarray, " causes"]) -> list[int]:
    """Add the best cause or pair while one clearly helps. A hit needs two: neither tells alone."""
    known, others = np.flatnonzero(parents).tolist(), np.flatnonzero(~parents).tolist()
    enough = LEAST_GAIN * misses([]).mean()
    current, added = min(misses([]), misses(known), key=np.mean), list[int]()

    def cost(new: Sequence[int]) -> float:
        return misses([*known, *added, *new]).mean() + enough / 2 * len(new)

    while (left := [cause for cause in others if cause not in added]) and current.mean() > enough:
        singles = sorted(left, key=lambda cause: cost([cause]))[:MOST_PAIRED]
        best = min([singles[:1], *combinations(singles, 2)], key=cost)
        after = misses([*known, *added, *best])
        gains = current - after
        if gains.mean() < max(enough, STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))):
            break
        current, added = after, [*added, *best]
    return added
