"""A mechanism's output layer, refitted to one stretch of one domain.

That layer is linear, so a Bayesian regression fits it exactly and quickly. It also says how unsure
each forecast is, which grows as the causes leave the range that it was fitted on.
"""

from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import correlate1d

from shiftrl.model.discovery import Structure
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.table import TRAINING, Table

ByRow = Float[np.ndarray, " rows"]

MEMORIES = (3, 10, 30)
"""In steps. An action's averages over these stand in for a lag that the window has missed."""

NONLINEAR = 0.75
"""A network's hidden units count if it leaves under this share of a linear fit's squared error."""

OVERSHOOT = 0.5
"""Beyond its fitted range a mechanism may level off, or grow faster by this share."""

USUAL_RANGE = 0.025, 0.975
"""The quantiles of a cause between which a fit has seen enough."""

UNSEEN = 0.01
"""The spread given to a cause that never varied. What it does when it moves is then unknown."""

ITERATIONS = 8


class Errors(NamedTuple):
    """Observed minus expected, with the variance due to noise and to doubt about the weights.

    `reach` is the part of the forecast that comes from causes beyond their fitted range, and
    `own_reach` the part of that from the effect's own past. `inner_doubt` is the doubt without it.
    `familiar` is 1 where all the effect's parents are within that range.
    """

    error: ByRow
    noise: ByRow
    doubt: ByRow
    reach: ByRow
    own_reach: ByRow
    inner_doubt: ByRow
    familiar: ByRow

    def unexcused(self, own_past: bool) -> "Errors":
        """What is left if extrapolation is given every benefit of the doubt."""
        reach = self.reach if own_past else self.reach - self.own_reach
        bounds = np.sort([-reach, OVERSHOOT * reach], axis=0)
        return self._replace(error=self.error - self.error.clip(*bounds), doubt=self.inner_doubt)


@final
@dataclass(frozen=True)
class Design:
    """What one effect's output layer reads on each of the table's chosen rows.

    Columns of one `group` share a prior variance, which the data choose, unless it is negative.
    `noise` is how the noise varies from row to row.
    """

    effect: int
    parents: Int[np.ndarray, " parents"]
    columns: Float[np.ndarray, "rows columns"]
    group: Int[np.ndarray, " columns"]
    observed: ByRow
    noise: ByRow

    def errors(self, fitted: np.ndarray, asked: np.ndarray) -> Errors:
        """On the rows `asked`, from a fit to the rows `fitted` that is not steered by a few."""
        values = self.observed[fitted]
        low, high = np.quantile(values, [0.01, 0.99])
        margin = max(high - low, NOISE_FLOOR)
        fitted = fitted[(low - margin <= values) & (values <= high + margin)]
        weight = self.noise[fitted] ** -2
        seen, ask = self.columns[fitted], self.columns[asked]
        centre, level = (np.average(each, 0, weight) for each in (seen, self.observed[fitted]))
        still = np.where(self.group == self.effect, 1.0, UNSEEN)
        spread = np.where(self.group < 0, 1.0, np.where(np.ptp(seen, axis=0), seen.std(0), still))
        seen, ask = (seen - centre) / spread, (ask - centre) / spread
        slopes, covariance, variance = _regress(
            seen * weight[:, None] ** 0.5, (self.observed[fitted] - level) * weight**0.5, self.group
        )
        inner = ask.clip(*np.quantile(seen, USUAL_RANGE, axis=0))
        return Errors(
            error=self.observed[asked] - level - ask @ slopes,
            noise=variance * self.noise[asked] ** 2,
            doubt=np.sum((ask @ covariance) * ask, axis=1),
            reach=(ask - inner) @ slopes,
            own_reach=(ask - inner) @ (slopes * (self.group == self.effect)),
            inner_doubt=np.sum((inner @ covariance) * inner, axis=1),
            familiar=np.all((ask == inner)[:, np.isin(self.group, self.parents)], axis=1),
        )


@final
class Designs:
    """The design of each effect on the table's `rows`."""

    def __init__(self, table: Table, structure: Structure, rows: np.ndarray) -> None:
        self.table, self.structure, self.rows = table, structure, table.rows.take(rows)
        self._held_out = table.part[rows] != TRAINING
        self._mean, self._noise, _ = structure.pooled.assess(self.rows)
        self._acts, self._memories = table.layout.window.acting, []
        domains = np.split(
            table.rows.causes[0][:, self._acts], np.flatnonzero(np.diff(table.domain_of_row)) + 1
        )
        for steps in MEMORIES:
            # Each action, less its moving average.
            weights = (1 - 1 / steps) ** np.arange(5 * steps, -1, -1)
            parts = [
                each
                - correlate1d(
                    each, weights / weights.sum(), 0, mode="nearest", origin=5 * steps // 2
                )
                for each in domains
            ]
            self._memories.append(np.concatenate(parts)[rows])

    def of(self, effect: int, baseline: np.ndarray, every_signal: bool = False) -> Design:
        """`baseline` are the rows that decide whether the effect is nonlinear."""
        owners, inputs = self.table.layout.cause_of_input, self.rows.causes[0].astype(float)
        states = len(self.table.layout.states)
        parents = self.structure.parents[effect][owners]
        reads = parents | (owners >= states) | ((owners == effect) & (effect < states))
        reads |= every_signal & (self.table.layout.window.lags == 0)
        memories = np.hstack([each[:, parents[self._acts]] for each in self._memories])
        direct = np.hstack([inputs[:, reads], memories])
        group = np.append(owners[reads], np.full(memories.shape[1], -1))
        observed = self.rows.effects[:, effect].astype(float)
        # With no other parent, a moved level is the very change, and no bend of a mechanism.
        bending = owners[parents] if np.any(owners[parents] != effect) else owners[:0]
        linear = Design(effect, bending, direct, group, observed, np.ones(len(observed)))

        trained, judged = (baseline[self._held_out[baseline] == side] for side in (False, True))
        if min(len(trained), len(judged)) < 2:
            return linear
        misses = observed[judged] - self._mean[effect, judged], linear.errors(trained, judged).error
        curved, straight = (np.mean(each**2) + NOISE_FLOOR**2 for each in misses)
        if curved > NONLINEAR * straight:
            return linear
        mechanism = self.structure.pooled.mechanisms.take(np.array([effect]))
        hidden = mechanism.hidden_units(inputs)
        noise = self._noise[effect].clip(*np.quantile(self._noise[effect, baseline], [0, 1]))
        return Design(
            effect,
            linear.parents,
            np.hstack([direct, hidden]),
            np.append(group, np.full(hidden.shape[1], owners.max() + 1)),
            observed,
            noise / np.sqrt(np.mean(noise[baseline] ** 2)),
        )


def _regress(
    inputs: np.ndarray, outputs: ByRow, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights, their covariance and the noise, at the greatest evidence (MacKay, 1992)."""
    gram, products, total = inputs.T @ inputs, inputs.T @ outputs, outputs @ outputs
    variance = spread = total / len(outputs) + NOISE_FLOOR**2
    prior, members = np.full(len(group), spread), np.equal.outer(group, group)
    for _ in range(ITERATIONS):
        covariance = np.linalg.inv(gram / variance + np.diag(1 / prior))
        slopes = covariance @ products / variance
        determined = 1 - np.diag(covariance) / prior
        left = total - 2 * slopes @ products + slopes @ gram @ slopes
        variance = left / max(len(outputs) - determined.sum(), 1) + NOISE_FLOOR**2
        shown = members @ determined
        chosen = (members @ slopes**2 / shown.clip(1e-6)).clip(1e-6 * spread, 100 * spread)
        prior = np.where((group >= 0) & (shown > 1e-6), chosen, prior)
    return slopes, covariance, float(variance)
