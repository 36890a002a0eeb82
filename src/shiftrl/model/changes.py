"""Which mechanisms differ between domains: is an effect independent of the domain given its causes?

The test is a projected covariance measure (Lundborg et al., 2024) on rows that no fit has seen. It
asks whether what a pooled model gets wrong lines up with what a per-domain model says is special
about the row's domain, compared with the other domains that visit the same place. A different
policy or start moves the places visited, not that comparison, so it raises no alarm.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree
from scipy.special import expit, stdtr

from shiftrl.model.explanation import Change, Difference
from shiftrl.model.fitting import Fit
from shiftrl.model.layout import Rows
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.table import TEST, Table

TESTED_ROWS = 16_384
NEIGHBOURS = 24
MOST_PAIRS = 45
MOST_DIMENSIONS = 12

LEAST_SIZE = 0.005
"""The smallest change that counts, as a share of the effect's spread; a fit is no more exact."""

LEAST_NOISE_CHANGE = 0.04
LEAST_OVERLAP = 0.05


class Findings(NamedTuple):
    """The changes by effect, and the effects whose causes never take like values in two domains."""

    changes: dict[str, Change]
    untestable: list[str]


class _Evidence(NamedTuple):
    """One effect on the test rows."""

    observed: Float[np.ndarray, " rows"]
    domains: np.ndarray
    runs: np.ndarray
    pooled_error: Float[np.ndarray, " rows"]
    means: Float[np.ndarray, "domains rows"]
    noises: Float[np.ndarray, "domains rows"]
    propensity: Float[np.ndarray, "domains rows"]

    def own(self, by_domain: np.ndarray) -> np.ndarray:
        return by_domain[self.domains, np.arange(len(self.domains))]

    def typical(self, by_domain: np.ndarray) -> np.ndarray:
        return np.sum(self.propensity * by_domain, 0)

    def contrast(self, by_domain: np.ndarray) -> np.ndarray:
        return self.own(by_domain) - self.typical(by_domain)


def find_changes(
    free: Fit, pooled: Fit, table: Table, false_alarm_rate: float, rng: np.random.Generator
) -> Findings:
    """Test the mean and the noise of each effect. The rate holds for all the tests together."""
    tested = rng.permutation(np.flatnonzero(table.part == TEST))[:TESTED_ROWS]
    others = rng.permutation(np.flatnonzero(table.part != TEST))[: 2 * TESTED_ROWS]
    rows, reference = table.rows.take(tested), table.rows.take(others)
    runs = table.run_of_row[tested]
    means, noises = free.in_every_domain(rows)
    errors, reference_errors = _errors(pooled, rows), _errors(pooled, reference)

    varying = np.flatnonzero(table.varying_effects & rows.present.any(0))
    tests = 2 * len(varying)
    findings = Findings({}, [])
    for effect in varying:
        name, binary = table.layout.effects[effect], bool(free.mechanisms.binary[effect])
        seen, inputs = rows.present[:, effect], free.mechanisms.masks.inputs[effect]
        known = reference.present[:, effect]
        here, there = (each.causes[int(binary)][:, inputs] for each in (rows, reference))
        nearest = np.flatnonzero(known)[_neighbours(here[seen], there[known], rng)]
        evidence = _Evidence(
            observed=rows.effects[seen, effect],
            domains=rows.domains[0, seen],
            runs=runs[seen],
            # What the pooled model gets wrong in every domain nearby is its own misfit.
            pooled_error=errors[effect, seen] - reference_errors[effect, nearest].mean(1),
            means=means[:, effect, seen],
            noises=noises[:, effect, seen],
            propensity=np.array(
                [np.mean(reference.domains[0, nearest] == one, 1) for one in range(len(means))]
            ),
        )
        mean_p = min(1.0, tests * _test_mean(evidence))
        noise_p = 1.0 if binary else min(1.0, tests * _test_noise(evidence))
        if min(mean_p, noise_p) < false_alarm_rate:
            scale = float(table.layout.effect_scale[effect])
            findings.changes[name] = Change(
                in_mean=mean_p < false_alarm_rate,
                in_noise=noise_p < false_alarm_rate,
                p_value=min(mean_p, noise_p),
                differences=_differences(evidence, table.domains, scale),
                noise=dict(zip(table.domains, (scale * _noise(evidence)).tolist(), strict=True)),
            )
        elif _least_overlap(evidence) < LEAST_OVERLAP:
            findings.untestable.append(name)
    return findings


def chance_of_shift(pooled: Fit, table: Table, effect: int, rng: np.random.Generator) -> float:
    """The p-value that some domain's `effect` lies above or below the others' at like causes.

    This looks in fixed directions, so unlike `find_changes` it can use the rows that were fitted.
    """
    rows = table.rows
    places = rows.causes[0][:, pooled.mechanisms.masks.inputs[effect]]
    nearest, runs = _neighbours(places, places, rng), table.run_of_row
    errors, membership = _errors(pooled, rows)[effect], np.eye(len(table.domains))[rows.domains[0]]
    products = (errors - errors[nearest].mean(1)) * (membership - membership[nearest].mean(1)).T
    chances = [_one_sided(sign * each, runs) for each in products for sign in (-1, 1)]
    return min(1.0, len(chances) * min(chances))


def _errors(fit: Fit, rows: Rows) -> Float[np.ndarray, "effects rows"]:
    means = fit.assess(rows)[0]
    means[-1] = expit(means[-1])
    return rows.effects.T - means


def _neighbours(
    places: np.ndarray, reference: np.ndarray, rng: np.random.Generator
) -> Int[np.ndarray, "places neighbours"]:
    if reference.shape[1] > MOST_DIMENSIONS:
        # A tree is no quicker than comparing every pair in more dimensions than these.
        main = np.linalg.eigh(np.cov(reference.T))[1][:, -MOST_DIMENSIONS:]
        places, reference = places @ main, reference @ main
    # Jitter breaks ties at random, and gives an effect with no causes a place at all.
    places, reference = (
        rng.normal(np.pad(each, ((0, 0), (0, 1))), 1e-3) for each in (places, reference)
    )
    count = np.clip(len(reference) // 4, 1, NEIGHBOURS)
    return KDTree(reference).query(places, k=np.arange(count) + 1, eps=1.0)[1]


def _one_sided(products: np.ndarray, runs: np.ndarray) -> float:
    """The p-value of a positive mean. Errors persist along a run, so runs are the units."""
    _, run = np.unique(runs, return_inverse=True)
    deviations = np.bincount(run, products - products.mean())
    if len(deviations) < 2 or not deviations.any():
        return 1.0
    error = np.sqrt(len(deviations) * deviations.var(ddof=1))
    return float(stdtr(len(deviations) - 1, -products.sum() / error))


def _test_mean(evidence: _Evidence) -> float:
    precision = 1 / evidence.typical(evidence.noises**2)
    error, contrast = evidence.pooled_error, evidence.contrast(evidence.means)
    if np.average(error * contrast, weights=precision) < LEAST_SIZE**2:
        return 1.0
    # Clipping leaves the products' mean at zero under the null, and tames their tails.
    limit = 5 * np.sqrt(np.mean(precision * error**2))
    error = np.clip(error * np.sqrt(precision), -limit, limit)
    return _one_sided(error * np.tanh(contrast * np.sqrt(precision)), evidence.runs)


def _test_noise(evidence: _Evidence) -> float:
    if _noise(evidence).max() < 2 * NOISE_FLOOR:
        return 1.0
    error = np.abs(evidence.observed - evidence.own(evidence.means))
    error = np.minimum(error / evidence.typical(evidence.noises), 4.0)
    products = (error / error.mean() - 1) * evidence.contrast(np.log(evidence.noises))
    return _one_sided(products, evidence.runs) if products.mean() > LEAST_NOISE_CHANGE**2 else 1.0


def _noise(evidence: _Evidence) -> Float[np.ndarray, " domains"]:
    return np.median(evidence.noises**2 - NOISE_FLOOR**2, axis=1).clip(0) ** 0.5


def _least_overlap(evidence: _Evidence) -> float:
    """Over domains, the least share of a domain's rows that have company from another."""
    accompanied = evidence.own(evidence.propensity) < 1
    return min(accompanied[evidence.domains == one].mean() for one in np.unique(evidence.domains))


def _differences(
    evidence: _Evidence, names: tuple[str, ...], scale: float
) -> tuple[Difference, ...]:
    noise = np.hypot(_noise(evidence), NOISE_FLOOR)
    found = []
    for first, second in combinations(range(len(names)), 2):
        shared = evidence.propensity[first] * evidence.propensity[second] + 1e-9
        gap = evidence.means[second] - evidence.means[first]
        size = float(np.sqrt(np.average(gap**2, weights=shared)))
        shift, ratio = float(np.average(gap, weights=shared)), float(noise[second] / noise[first])
        apart = max(size / np.sqrt(noise[first] * noise[second]), abs(np.log(ratio)))
        difference = Difference(names[first], names[second], scale * size, scale * shift, ratio)
        found.append((apart, difference))
    found.sort(key=lambda pair: -pair[0])
    return tuple(difference for _, difference in found[:MOST_PAIRS])
