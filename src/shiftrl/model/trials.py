"""What a policy earned on its sources, and from that what to expect of it in a new domain."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from shiftrl._storage import stored
from shiftrl.model.calibration import WINDOW

DRAWS = 512

Points = Float[np.ndarray, "points factors"]
BySource = Float[np.ndarray, " sources"]
ByEpisode = Float[np.ndarray, "sources episodes"]


class Forecast(NamedTuple):
    """The mean return of a policy in one domain, beside what it and chance earn in those nearby.

    `low` to `high` is the 90% interval for a measured mean, and `poor` a true mean that is passed
    nine times in ten. `error_cost` is the return lost to θ's error. `least_gain` is the gain over
    random actions in the worst of the neighbouring sources. `logged` is what the logs' own
    controller earned in those, if the trials were in the model.
    """

    mean: float
    low: float
    high: float
    poor: float
    error_cost: float
    on_sources: float
    least_gain: float
    random: float
    random_spread: float
    gain_error: float
    ceiling: float
    survival: float
    logged: float


@final
@stored("logged-trials")
@dataclass(frozen=True)
class Logged:
    """What the logs say of trials that were played in the model, with no simulator.

    Attributes:
        returns: The mean return of the controller that wrote each source's log.
        leads: What the policy earns above that, from the same starts and inputs.
        lead_error: The standard error of the mean lead.
        error: The standard deviation of the error that all the trials' returns share.
        caveat: Why the model may be far further off than that, if it may.
    """

    returns: BySource
    leads: BySource
    lead_error: float
    error: float
    caveat: str | None


@final
@stored("trials")
@dataclass(frozen=True)
class Trials:
    """Whole episodes of the final policy. Distances are between θ_min as the policy reads it.

    Attributes:
        factors: Each source's θ.
        returns: With the policy told that θ.
        mistaken: From the same starts, with the policy told a θ that is off by `errors`.
        random: With random actions.
        idle: With one action throughout, from the starts of the first episodes.
        ceiling: What the best reward seen, paid on every step, would come to.
        survival: What the policy would earn if no episode ended early, where lasting pays.
        improving: Whether training stopped while the returns still rose.
        brief: Whether it was cut to well under its usual length.
        imagined_returns: One episode in the model for each of `imagined_factors`, if any.
        steps: The mean length of an episode.
        logged: Given if all these episodes were played in the model.
        cut_at: The step at which a budget cut them short, if it did. The rest is extrapolated.
        cut_error: The standard deviation of the error that this leaves in all the returns.
        episodes: The interval is for the mean of this many.
        neighbours: The imagined episodes that are averaged around a θ.
        model_tolerance: How far they may miss the sources' returns, as a share of the gain over
            random actions, and still be trusted on how the return varies between them.
        model_error: The standard deviation of that variation, as a share of it.
        wobble: The least by which the return strays over a unit of θ, as a share of the gain.
        nugget: The distance that two domains with the same θ count as being apart.
        outside_risk: The share of that gain that is lost, on average, one unit past the sources.
    """

    factors: Points
    returns: ByEpisode
    mistaken: ByEpisode
    errors: ByEpisode
    random: ByEpisode
    idle: ByEpisode
    ceiling: BySource
    survival: BySource
    improving: bool
    brief: bool
    imagined_factors: Points
    imagined_returns: Float[np.ndarray, " points"]
    steps: int
    logged: Logged | None = None
    cut_at: int | None = None
    cut_error: float = 0.0
    episodes: int = 30
    neighbours: int = 32
    model_tolerance: float = 0.15
    model_error: float = 0.3
    wobble: float = 0.01
    nugget: float = 0.02
    outside_risk: float = 0.15

    @property
    def caveat(self) -> str | None:
        return None if self.logged is None else self.logged.caveat

    @property
    def barely_begun(self) -> bool:
        return self.cut_at is not None and self.cut_at < self.steps / 2

    @cached_property
    def model_agrees(self) -> bool:
        """Whether the model's episodes come out as the real ones do."""
        if len(self.imagined_returns) == 0:
            return False
        means = self.returns.mean(1)
        miss = np.abs(means - self._imagined_at_sources).mean()
        return bool(miss < self.model_tolerance * np.mean(means - self.random.mean(1)))

    @property
    def beats_idling(self) -> bool:
        """Whether the policy does more than save the cost of acting."""
        leads = self.returns[:, : self.idle.shape[1]] - self.idle
        gain = self.returns.mean() - self.random.mean()
        return bool(leads.mean() > max(leads.std() / leads.size**0.5, gain / 50))

    def call_for_practice(self, estimate: np.ndarray, given: np.ndarray) -> bool:
        """Whether the model can be trusted, and a θ is new to the policy or hard for it."""
        if not self.model_agrees or self.caveat:
            return False
        nearest = cdist([estimate], self.factors).argmin()
        loss = self._imagined_at_sources[nearest] - self.imagined(estimate[None])[0]
        gain = self.returns[nearest].mean() - self.random[nearest].mean()
        return bool(np.any(estimate != given) or loss > self.model_tolerance / 3 * gain)

    def forecast(self, estimate: np.ndarray, error: np.ndarray, given: np.ndarray) -> Forecast:
        """For a policy that is `given` a θ, in a domain whose own is `estimate` ± `error`."""
        truths = estimate + error * np.random.default_rng(1).normal(size=(DRAWS, len(estimate)))
        mistakes, nearest = np.linalg.norm(truths - given, axis=1), cdist([given], self.factors)
        return self._forecast(truths, mistakes, nearest.min())

    def forecast_unseen(self, usual_error: np.ndarray, wait: int) -> Forecast:
        """For a policy that works θ out as it acts, in any domain near a source.

        After `wait` steps its error falls as the root of their number, to `usual_error` at 50.
        """
        rng, gaps = np.random.default_rng(1), np.sort(cdist(self.factors, self.factors))
        own, other = (rng.integers(len(gaps), size=DRAWS) for _ in range(2))
        way = self.factors[other] - self.factors[own]
        moves = rng.random(DRAWS) * gaps[own, min(1, len(gaps) - 1)] / 2
        way *= (moves / np.linalg.norm(way, axis=1).clip(1e-9))[:, None]
        seen = (rng.random(DRAWS) * self.steps - wait).clip(1e-3)
        errors = np.minimum(np.linalg.norm(usual_error) * np.sqrt(WINDOW / seen), 1)
        return self._forecast(
            self.factors[own] + way, errors * np.abs(rng.normal(size=DRAWS)), moves
        )

    def _forecast(self, truths: Points, mistakes: np.ndarray, to_source: Any) -> Forecast:
        """Each draw takes a true θ, reads the return there off the sources by kriging, takes off
        what a θ so far wrong cost in the trials, and adds the chance of a few episodes.
        """
        rng, draws, count = np.random.default_rng(0), len(truths), self.returns.shape[1]
        weights, spread = self._kriging(truths)
        near = weights.mean(0).clip(0) / weights.mean(0).clip(0).sum()
        means, variances = self.returns.mean(1), self.returns.var(1, ddof=1)
        gain = max(near @ (means - self.random.mean(1)), 0.0)

        trend, residuals = np.zeros(draws), means
        if len(self.imagined_returns):
            # The model shows how the return bends between the sources and past them.
            at_sources = self._imagined_at_sources
            trend = self.imagined(truths) - weights @ at_sources
            if self.model_agrees:
                trend, residuals = (
                    trend * rng.normal(1, self.model_error, draws),
                    means - at_sources,
                )
            else:
                # Where the policy gains less in the model, its losses are smaller there too.
                imagined_gain = max(near @ (at_sources - self.random.mean(1)), gain / 3, 1e-12)
                trend *= rng.random(draws) * gain / imagined_gain
        # Half of the draws meet a setback that the trials cannot rule out.
        unlucky = rng.random(draws) < 0.5
        offsets = mistakes
        if not self.model_agrees:
            # The policy may do no better than to take this domain for a source.
            offsets = mistakes + unlucky * rng.random(draws) * to_source
        outside = np.linalg.norm(
            truths - truths.clip(self.factors.min(0), self.factors.max(0)), axis=1
        )
        variance = spread * (
            self._roughness(residuals, variances / count) + (self.wobble * gain) ** 2
        )
        variance += weights**2 @ variances / count + (self.logged.error**2 if self.logged else 0)
        variance += self.cut_error**2
        # Failures that the trials did not meet: rare ones, and those past the sources.
        failures = rng.beta(0.1, count / (near @ near), draws)
        failures += 2 * unlucky * self.outside_risk * outside * rng.exponential(size=draws)
        true_means = (
            trend + weights @ means - self._cost(offsets, near) - gain * failures.clip(max=1)
        )
        true_means += np.sqrt(variance) * rng.standard_t(max(len(means), 4), draws)
        measured = rng.normal(true_means, np.sqrt(near @ variances / self.episodes))

        # A return that many episodes reach exactly, and none passes, is the most there is.
        best = self.returns.max()
        best = best if np.mean(self.returns == best) > 0.25 else np.inf
        if self.cut_at is not None:
            best = max(self.ceiling.max(), self.returns.max())
        low, high = np.quantile(measured.clip(max=best), [0.05, 0.95])
        if self.barely_begun and gain < near @ (self.ceiling - self.random.mean(1)) / 2:
            high = best  # The policy may only have been on its way.
        # Two or three episodes say too little of one source, so then all the sources speak.
        judged = near if count > 3 else np.full(len(near), 1 / len(near))
        figures = (
            true_means.clip(max=best).mean(),
            low,
            high,
            np.quantile(true_means, 0.1),
            self._cost(mistakes, near).mean(),
            near @ means,
            np.min((means - self.random.mean(1))[near >= near.max() / 3]),
            near @ self.random.mean(1),
            near @ self.random.std(1),
            np.sqrt(judged**2 @ (variances + self.random.var(1, ddof=1)) / count),
            near @ self.ceiling,
            near @ self.survival,
            near @ self.logged.returns if self.logged else np.nan,
        )
        return Forecast(*map(float, figures))

    def imagined(self, points: Points) -> np.ndarray:
        """What the policy earns in the model, around each θ."""
        return self.imagined_returns[self._tree.query(points, self.neighbours)[1]].mean(1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.imagined_factors)

    @cached_property
    def _imagined_at_sources(self) -> BySource:
        return self.imagined(self.factors)

    def _kriging(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Each point's weights on the sources and its variance, for a unit Brownian motion."""
        count = len(self.factors)
        system = np.ones((count + 1, count + 1))
        system[:-1, :-1] = cdist(self.factors, self.factors) + self.nugget
        np.fill_diagonal(system, 0)
        towards = np.vstack([cdist(self.factors, points) + self.nugget, np.ones(len(points))])
        solution = np.linalg.solve(system, towards)
        return solution[:-1].T, np.sum(solution * towards, 0).clip(0) / 2

    def _roughness(self, values: BySource, noise: BySource) -> float:
        """The variance that `values` gain over a unit of distance, from neighbouring sources."""
        distances = cdist(self.factors, self.factors) + self.nugget
        np.fill_diagonal(distances, np.inf)
        other = distances.argmin(1)
        squares = (values - values[other]) ** 2 - noise - noise[other]
        return max(squares.sum(), 0.0) / distances.min(1).sum()

    def _cost(self, offsets: np.ndarray, near: BySource) -> np.ndarray:
        """The return lost to a θ that is off by each of `offsets`. It can only grow with them."""
        order = np.argsort(self.errors, axis=None)
        weights = np.repeat(near + 0.1 / len(near), self.errors.shape[1])[order]
        losses = isotonic_regression((self.returns - self.mistaken).ravel()[order], weights=weights)
        errors = np.append(0, self.errors.ravel()[order])
        return np.interp(offsets, errors, np.append(0, losses.x.clip(0)))
