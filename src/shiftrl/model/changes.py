"""Which mechanisms differ between domains: is an effect independent of the domain given its causes?

The test is a projected covariance measure (Lundborg et al., 2024) on rows that no fit has seen. It
asks whether what a pooled model gets wrong lines up with what a per-domain model says is special
about the row's domain, compared with the other domains that visit the same place. A different
policy or start moves the places visited, not that comparison, so it raises no alarm.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.special import expit, ndtr

from shiftrl.model.explanation import Change, Difference
from shiftrl.model.fitting import Fit
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.table import TEST, Table

TESTED_ROWS = 16_384
NEIGHBOURS = 24
MOST_PAIRS = 45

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
    pooled_mean: Float[np.ndarray, " rows"]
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
    means, noises = free.in_every_domain(rows)
    pooled_means = pooled.assess(rows)[0]
    pooled_means[-1] = expit(pooled_means[-1])

    varying = np.flatnonzero(table.varying_effects & rows.present.any(0))
    tests = 2 * len(varying)
    findings = Findings({}, [])
    for effect in varying:
        name, binary = table.layout.effects[effect], bool(free.mechanisms.binary[effect])
        seen, inputs = rows.present[:, effect], free.mechanisms.masks.inputs[effect]
        known = reference.present[:, effect]
        evidence = _Evidence(
            rows.effects[seen, effect],
            rows.domains[0, seen],
            pooled_means[effect, seen],
            means[:, effect, seen],
            noises[:, effect, seen],
            _propensity(
                rows.causes[int(binary)][seen][:, inputs],
                reference.causes[int(binary)][known][:, inputs],
                np.eye(len(table.domains))[reference.domains[0, known]],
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


def _propensity(
    places: np.ndarray, reference: np.ndarray, memberships: np.ndarray
) -> Float[np.ndarray, "domains rows"]:
    """The share of each domain among the reference rows nearest to each place."""
    if places.shape[1] == 0:
        return np.tile(memberships.mean(0)[:, None], len(places))
    # Jitter breaks ties at random, so that rows with equal causes do not all share neighbours.
    jitter = np.random.default_rng(0).normal
    tree = KDTree(jitter(reference, 1e-3))
    count = max(2, min(NEIGHBOURS, len(reference) // 4))
    _, nearest = tree.query(jitter(places, 1e-3), k=count, eps=1.0)
    return np.transpose(sum(memberships[column] for column in nearest.T)) / count


def _one_sided(products: np.ndarray) -> float:
    spread = products.std()
    return float(ndtr(-products.mean() / spread * np.sqrt(len(products)))) if spread > 0 else 1.0


def _test_mean(evidence: _Evidence) -> float:
    precision = 1 / evidence.typical(evidence.noises**2)
    error, contrast = evidence.observed - evidence.pooled_mean, evidence.contrast(evidence.means)
    if np.mean(error * contrast) < LEAST_SIZE**2:
        return 1.0
    # Clipping leaves the products' mean at zero under the null, and tames their tails.
    limit = 5 * np.sqrt(np.mean(precision * error**2))
    error = np.clip(error * np.sqrt(precision), -limit, limit)
    return _one_sided(error * np.tanh(contrast * np.sqrt(precision)))


def _test_noise(evidence: _Evidence) -> float:
    if _noise(evidence).max() < 2 * NOISE_FLOOR:
        return 1.0
    error = np.abs(evidence.observed - evidence.own(evidence.means))
    error = np.minimum(error / evidence.typical(evidence.noises), 4.0)
    products = (error / error.mean() - 1) * evidence.contrast(np.log(evidence.noises))
    return _one_sided(products) if products.mean() > LEAST_NOISE_CHANGE**2 else 1.0


def _noise(evidence: _Evidence) -> Float[np.ndarray, " domains"]:
    return np.sqrt(np.median(np.maximum(evidence.noises**2 - NOISE_FLOOR**2, 0), axis=1))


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
