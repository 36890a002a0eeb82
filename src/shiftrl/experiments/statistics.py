"""Summaries of returns, and paired tests between methods."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 2000
MIN_PAIRS = 6
"""With fewer pairs, a two-sided Wilcoxon test cannot reach 5% whatever the data."""

Sample = Float[np.ndarray, " runs"]


class Interval(NamedTuple):
    centre: float
    low: float
    high: float


def interquartile_mean(sample: Sample) -> Interval:
    """The mean of the middle half, with a percentile bootstrap interval."""
    statistic: Callable = partial(stats.trim_mean, proportiontocut=0.25)
    centre = float(statistic(sample))
    if np.ptp(sample) == 0:
        return Interval(centre, centre, centre)
    interval = stats.bootstrap(
        (sample,),
        statistic,
        n_resamples=RESAMPLES,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Interval(centre, float(interval.low), float(interval.high))


def compare(returns: Mapping[int, float], reference: Mapping[int, float]) -> int | None:
    """Wilcoxon's signed-rank test, paired by seed: 1 above the reference, −1 below, 0 undecided.

    None if the shared seeds are too few for the test to decide anything.
    """
    gaps = np.array([returns[seed] - reference[seed] for seed in returns if seed in reference])
    if len(gaps) < MIN_PAIRS:
        return None
    gaps = gaps[gaps != 0]
    if len(gaps) < MIN_PAIRS or stats.wilcoxon(gaps).pvalue >= 1 - CONFIDENCE:
        return 0
    return int(np.sign(np.sign(gaps) @ stats.rankdata(np.abs(gaps))))


def clearly_above(first: Sample, second: Sample) -> bool:
    """Whether the first mean leads by more than two standard errors of the difference."""
    if min(len(first), len(second)) < 2:
        return False
    return bool(first.mean() - second.mean() > 2 * np.hypot(stats.sem(first), stats.sem(second)))


def gap_closed(sample: Sample, pooled: Sample, oracle: Sample) -> float | None:
    """The share of the way from pooled to oracle, or None where the oracle is not clearly ahead."""
    if not clearly_above(oracle, pooled):
        return None
    return float((sample.mean() - pooled.mean()) / (oracle.mean() - pooled.mean()))
