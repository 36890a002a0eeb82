"""A policy over (s_min, θ_min), with its model and its trials on the sources."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from shiftrl._storage import stored
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import Network
from shiftrl.methods.conditioning import Slots, in_slots
from shiftrl.model.model import Model
from shiftrl.model.tracking import Grid
from shiftrl.model.trials import Forecast, Trials
from shiftrl.model.verdict import Criteria, Reading, Verdict, judge_policy
from shiftrl.perception.features import StateFeatures

MISTAKES = (0.02, 3.0)
"""The least and the greatest error in θ that is tried."""

MOST_FORECASTS = 1000


@final
@stored("coverage")
class Coverage(eqx.Module):
    """A network has trained on the θ in `points`, and on any within `spacing` of one."""

    points: Float[np.ndarray, "points slots"]
    spacing: float = eqx.field(static=True)

    @classmethod
    def of(cls, points: Slots) -> "Coverage":
        gaps = np.partition(cdist(points, points), 1)[:, 1]
        return cls(points, 2 * float(np.quantile(gaps, 0.98)))

    def __call__(self, slots: Any) -> Any:
        """`slots`, or the nearest θ that the network has trained on if it has not on those."""
        xp, points = slots.__array_namespace__(), self.points
        nearest = xp.asarray(points)[xp.argmax(slots @ points.T - (points**2).sum(1) / 2, axis=-1)]
        far = xp.sum((slots - nearest) ** 2, axis=-1, keepdims=True) > self.spacing**2
        return xp.where(far, nearest, slots)

    def mistaken(self, right: Slots, rng: np.random.Generator) -> Slots:
        """For each θ, one that is off by anything from a little to a lot."""
        towards = rng.choice(self.points, len(right)) - right
        towards /= np.linalg.norm(towards, axis=1, keepdims=True).clip(1e-9)
        return self(right + rng.choice(np.geomspace(*MISTAKES), (len(right), 1)) * towards)


@final
@dataclass(frozen=True)
class Judgement:
    """What the network is to read in one domain, and what to expect of it there."""

    slots: Slots
    reading: Reading
    expected_return: tuple[float, float]
    value_at_risk: float


@final
@stored("conditioned-network")
@dataclass(frozen=True)
class ConditionedPolicy:
    """`trials` is None for a policy from format version 1, which was never tried."""

    model: Model
    extractor: StateFeatures
    network: Network
    coverage: Coverage
    reward_scale: RewardScale
    discount: float
    trials: Trials | None
    criteria: Criteria

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.model)

    def judge(self, reading: Reading, roughly: bool = False, unseen: bool = False) -> Judgement:
        """Add what the trials say to a `reading` of this policy's model.

        Judged `roughly`, readings that are close share a forecast. An `unseen` domain may be any
        that is like the sources.
        """
        axes = self.model.calibration.axes
        estimate, error, usual = in_slots(
            axes.for_policy(
                np.array(
                    [
                        reading.change_factors,
                        reading.uncertainty,
                        self.model.calibration.usual_error,
                    ]
                )
            )
        )
        slots = self.coverage(estimate)
        if self.trials is None:
            untried = " This agent is from before policies were tried out, so test it or fit again."
            reading = replace(reading, reason=reading.reason + untried)
            return Judgement(slots, reading, (-np.inf, np.inf), np.nan)

        slack = self.coverage.spacing + self.criteria.range_tolerance + 2 * np.linalg.norm(error)
        if np.linalg.norm(estimate - slots) > slack:
            reading = reading.but(
                Verdict.EXTRAPOLATING,
                "Each change factor is within the sources' range, but no source comes near this "
                "combination. Test the policy before you rely on it, or add such a source.",
            )
        if unseen:
            expected = self.trials.forecast_unseen(usual, self.model.layout.window.length)
        elif roughly:
            expected = self._rough_forecast(self.trials, estimate.round(1), error.round(1))
        else:
            expected = self.trials.forecast(estimate, error, slots)
        reading = judge_policy(reading, expected, self.trials, self.criteria)
        low = expected.low
        if reading.verdict == Verdict.UNEXPLAINED or self.trials.caveat:
            low = float(min(low, self.trials.random.min(), self.trials.mistaken.min()))
        at_risk = max(expected.mean + expected.error_cost - low, 0.0)
        return Judgement(slots, reading, (low, expected.high), at_risk)

    def _rough_forecast(self, trials: Trials, estimate: Slots, error: Slots) -> Forecast:
        if (key := (*estimate, *error)) not in self._forecasts:
            if len(self._forecasts) == MOST_FORECASTS:
                self._forecasts.clear()
            self._forecasts[key] = trials.forecast(estimate, error, self.coverage(estimate))
        return self._forecasts[key]

    @cached_property
    def _forecasts(self) -> dict[tuple[float, ...], Forecast]:
        return {}
