"""When the mechanisms of one log changed.

In each segment, every effect gets a regression of its own and a noise level. The log is split where
that gains the most likelihood, far more often than it has changed, and the weakest splits are then
undone. Those show what drift alone gains in this log, and so set the penalty.
"""

from itertools import pairwise
from typing import final

import numpy as np
from scipy.special import chdtri

from shiftrl.model.discovery import Structure
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.table import Table

CELLS = 200
"""Splits are searched for on a grid of so many cells, and then moved to the best row."""

SHORTEST = 100
"""The fewest rows of a segment, unless the log has under five times as many."""

MOST_SPLITS = 24
MOST_ACTIONS, MOST_PARENTS = 12, 4
ROUGHNESS = 0.15
"""A network may be off by this share of its forecast, in places that a log seldom visits."""

TAILS = 1.4
"""Real noise gains this many times what Gaussian noise would."""

DRIFT_MARGIN, WANDER_MARGIN = 3.0, 5.0
"""A change gains so many times the lower quartile of the best splits, and of short ones."""

Cells = list[int] | np.ndarray


def find_change_points(
    table: Table, structure: Structure, false_alarm_rate: float
) -> tuple[dict[int, list[str]], bool]:
    """The table's rows at which new segments begin, each with its effects, the clearest first.

    Also whether the log is steady: elsewhere, splits gain no more than they would by chance.
    """
    if not table.varying_effects[:-1].any():
        return {}, True
    costs = _Costs(table, structure)
    points = [0, costs.cells]
    while len(points) < MOST_SPLITS + 2:
        splits = [costs.best_split(*ends) for ends in pairwise(points)]
        if (best := max(splits))[0] < 0:
            break
        points = sorted([*points, best[1]])

    history = []
    while len(points) > 2:
        gains = []
        for index in range(1, len(points) - 1):
            gain, points[index] = costs.best_split(points[index - 1], points[index + 1])
            gains.append(gain)
        history.append((min(gains), list(points)))
        del points[1 + int(np.argmin(gains))]
    if not history:
        return {}, True

    chance = false_alarm_rate / (len(costs.effects) * costs.cells)
    by_chance = TAILS * np.max(chdtri(costs.freedom, chance) - costs.ordinary)
    wander = WANDER_MARGIN * np.quantile(costs.local_gains(), 0.25)
    drift = DRIFT_MARGIN * np.quantile([gain for gain, _ in history], 0.25) * (len(history) > 2)
    penalty = max(by_chance + wander, drift)
    kept = next((points for gain, points in history if gain > penalty), [])
    names, found = np.array(table.layout.effects)[costs.effects], {}
    for start, cut, end in zip(kept, kept[1:], kept[2:], strict=False):
        own = costs.by_effect([start], [cut], [end])[:, 0]
        clear = own >= min(own.max(), max(penalty / 2, own.max() / 10))
        found[costs.best_row(start, cut, end)] = names[clear][np.argsort(-own[clear])].tolist()
    return found, bool(wander + drift < by_chance)


@final
class _Costs:
    """Twice the negative log-likelihood of any run of cells, for each effect."""

    def __init__(self, table: Table, structure: Structure) -> None:
        count = len(table.part)
        self.effects = np.flatnonzero(table.varying_effects[:-1]).tolist()
        self.cells = min(CELLS, count // 5)
        self.edges = np.linspace(0, count, self.cells + 1).astype(int)
        self.shortest = max(1, round(min(SHORTEST, count / 5) * self.cells / count))
        assessed = structure.pooled.assess(table.rows)
        self._columns = [_columns(table, structure, n, *assessed[:2, n]) for n in self.effects]
        self._floors = np.array(
            [
                [_least_variance(table, effect) + ROUGHNESS**2 * columns[:, -2].var()]
                for effect, columns in zip(self.effects, self._columns, strict=True)
            ]
        )
        self.freedom = np.array([[np.any(each, axis=0).sum()] for each in self._columns])
        self.ordinary = self.freedom + 2 * np.sqrt(2 * self.freedom)
        cells = [
            [part.T.astype(float) @ part for part in np.split(columns, self.edges[:-1])]
            for columns in self._columns
        ]
        self._grams = np.cumsum(cells, axis=1)

    def by_effect(self, starts: Cells, cuts: Cells, ends: Cells) -> np.ndarray:
        """The gain from each split, beyond chance, so that many quiet effects hide nothing."""
        gains = self._cost(starts, ends) - self._cost(starts, cuts) - self._cost(cuts, ends)
        return (gains - self.ordinary).clip(0)

    def best_split(self, start: int, end: int) -> tuple[float, int]:
        """The greatest gain from one split, and its cell."""
        cuts = np.arange(start + self.shortest, end - self.shortest + 1)
        if len(cuts) == 0:
            return -1.0, start
        gains = self.by_effect([start], cuts, [end]).sum(0)
        return float(gains.max()), int(cuts[gains.argmax()])

    def local_gains(self) -> np.ndarray:
        """Of splitting each stretch that just holds two segments."""
        cuts = np.arange(self.shortest, self.cells - self.shortest + 1)
        return self.by_effect(cuts - self.shortest, cuts, cuts + self.shortest).sum(0)

    def best_row(self, start: int, cut: int, end: int) -> int:
        """The row near the cell `cut` from which the later segment's regressions fit better."""
        near = slice(self.edges[cut - 1], self.edges[cut + 1])
        lead = np.zeros(near.stop - near.start)
        sides = self._gram([start, cut], [cut, end])
        for whole, grams, floor in zip(self._columns, sides, self._floors, strict=True):
            columns = whole[near]
            for sign, gram in zip((1, -1), grams, strict=True):
                slopes = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
                variance = (gram[-1, -1] - slopes @ gram[:-1, -1]) / gram[0, 0] + floor
                errors = columns[:, -1] - columns[:, :-1] @ slopes
                lead += sign * columns[:, 0] * (errors**2 / variance + np.log(variance))
        return int(near.start + np.argmin(np.append(0, np.cumsum(lead))))

    def _gram(self, starts: Cells, ends: Cells) -> np.ndarray:
        return self._grams[:, ends] - self._grams[:, starts] + 1e-3 * np.eye(self._grams.shape[-1])

    def _cost(self, starts: Cells, ends: Cells) -> np.ndarray:
        grams = self._gram(starts, ends)
        left, counts = np.linalg.cholesky(grams)[..., -1, -1] ** 2, grams[..., 0, 0]
        return counts * np.log(left / (counts - self.freedom + 1).clip(1) + self._floors)


def _columns(
    table: Table, structure: Structure, effect: int, forecast: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """A level, a trend, the effect's last value, the actions, the model's forecast, the effect."""
    layout, inputs = table.layout, table.rows.causes[0]
    owners, states = layout.cause_of_input, len(layout.states)
    acts = layout.window.acting
    acts = acts[np.argsort(~structure.parents[effect][owners[acts]], kind="stable")][:MOST_ACTIONS]
    read = [effect] * (effect < states) + acts.tolist()
    parents = np.flatnonzero(structure.parents[effect, :states] & (np.arange(states) != effect))
    columns = np.zeros((len(inputs), len(acts) + MOST_PARENTS + 5), np.float32)
    columns[:, 0], columns[:, 1] = 1, np.linspace(-9, 9, len(inputs))
    columns[:, 2 : 2 + len(read)] = inputs[:, read]
    columns[:, -2], columns[:, -1] = forecast, table.rows.effects[:, effect]
    # Rows on which the model knows itself to be unsure, as at a contact, count for less.
    columns *= (table.rows.present[:, effect] * np.minimum(1, 2 * np.median(noise) / noise))[
        :, None
    ]
    # The forecast has learned to follow the changes too, so it must halve the error to be read.
    # The states behind it then come too, since a change may lie in any one of them.
    gram = columns.T.astype(float) @ columns + np.eye(columns.shape[1])
    explained, left = np.linalg.cholesky(gram)[-1, -2:] ** 2
    if explained > left:
        others = inputs[:, parents[:MOST_PARENTS]] * columns[:, :1]
        columns[:, -2 - others.shape[1] : -2] = others
    else:
        columns[:, -2] = 0
    return columns


def _least_variance(table: Table, effect: int) -> float:
    """A quantised reading that rests on one value is not thereby exact."""
    layout, step = table.layout, 0.0
    if effect < len(layout.states):
        steps = np.abs(np.diff(table.rows.causes[0][:, effect])) * layout.cause_scale[effect]
        step = steps[steps > 0].min(initial=steps.max()) / layout.effect_scale[effect]
    return NOISE_FLOOR**2 + step**2 / 12
