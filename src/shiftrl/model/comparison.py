"""Does a machine differ from its baseline by more than the baseline differs from itself?

Each mechanism is fitted to the baseline, and forecasts the other domain. It is also fitted to
three quarters of the baseline and forecasts the fourth, which shows what drift, hidden state and
the model's own faults come to. The two sets of errors are compared block by block.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from shiftrl.model.discovery import Structure
from shiftrl.model.explanation import Change, Deviation, Difference
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.readout import Design, Designs, Errors
from shiftrl.model.table import Table

FOLDS, BLOCKS = 4, 8
FEWEST_ROWS, MOST_ROWS = 2 * BLOCKS, 24_000
RUN = 16
"""Errors are also averaged over so many rows, in which a small lasting bias stands out."""

LEAST_RATIO = 1.6
"""Errors this many times the baseline's own are a change, wherever the causes lie."""

LEAST_UNEXCUSED = 1.25
"""The same for what is left of them when extrapolation is given every benefit of the doubt."""

SELF_MARGIN = 3.0
"""A smaller change must be this many times the gaps between the blocks of one domain."""

MOST_DOUBT = 3.0
"""A forecast whose doubt is this many times the noise's variance judges nothing."""

ALARM = 15.0
"""The sum of surprise, beyond the usual, at which an effect has gone astray."""


class Comparison(NamedTuple):
    """One effect, in one domain against a baseline. `score` ranks it among the others.

    `astray` is how far each of the deviation's transitions surprises beyond the usual.
    """

    deviation: Deviation
    astray: np.ndarray
    score: float
    change: Change
    changed: bool
    undecided: bool


def compare(
    table: Table,
    structure: Structure,
    pairs: Sequence[tuple[int, int]],
    false_alarm_rate: float,
    suspected: Collection[str] = (),
) -> Iterator[tuple[str, list[Comparison]]]:
    """Each continuous effect, compared in each (baseline, other) of the `pairs` that shows it.

    A change in `structure`, or in a `suspected` effect, need only be larger than the drift.
    """
    size = np.bincount(table.domain_of_row)[table.domain_of_row]
    share = max(MOST_ROWS / len(table.domains), 32 * RUN) / size
    chosen = np.flatnonzero((np.arange(len(size)) // RUN * share) % 1 < share)
    designs = Designs(table, structure, chosen)
    # Termination is no regression, and a sparse reward has had a test of its own.
    apart = 1 if table.layout.unpaid is None else 2
    effects = np.flatnonzero(table.varying_effects[:-apart]).tolist()
    for effect in effects:
        name, rows = table.layout.effects[effect], designs.rows
        own = [
            np.flatnonzero(rows.present[:, effect] & (rows.domains[0] == domain))
            for domain in range(len(table.domains))
        ]
        found, fitted = [], {}
        for first, second in pairs:
            if min(len(own[first]), len(own[second])) < FEWEST_ROWS:
                continue
            if first not in fitted:
                design = designs.of(effect, own[first])
                fitted[first] = design, _against_itself(design, own[first])
            design, usual = fitted[first]
            errors = design.errors(own[first], own[second])
            scale = float(table.layout.effect_scale[effect])
            places = table.transition_of_row[chosen[own[second]]]
            names = table.domains[first], table.domains[second]
            astray = _astray(usual, errors)
            deviation = _deviation(usual, errors, astray, names, places, scale)
            candidate = structure.findings.changes.get(name)
            if name in suspected:
                candidate = _described(usual, errors, deviation, false_alarm_rate)
            if candidate:
                wide = designs.of(effect, own[first], every_signal=True)
                if _over_drift(candidate, scale, wide, own[first], own[second]) < SELF_MARGIN:
                    candidate = None
            chance = false_alarm_rate / (len(effects) * len(pairs))
            found.append(_judged(usual, errors, deviation, astray, candidate, chance))
        yield name, found


def _against_itself(design: Design, rows: np.ndarray) -> Errors:
    folds = np.array_split(rows, FOLDS)
    parts = [design.errors(np.setdiff1d(rows, fold, assume_unique=True), fold) for fold in folds]
    return Errors(*np.hstack(parts))


def _by_block(values: np.ndarray) -> np.ndarray:
    return np.array([part.mean() for part in np.array_split(values, min(BLOCKS, len(values)))])


def _surprise(errors: Errors, run: int = 1) -> np.ndarray:
    """Each block's log root-mean-square error, in the standard deviations that were expected."""
    limit = np.quantile(np.abs(errors.error), 0.99)
    error, noise, doubt = (
        each[: len(each) // run * run].reshape(-1, run).mean(1)
        for each in (errors.error.clip(-limit, limit), errors.noise, errors.doubt)
    )
    return np.log(_by_block(error**2 / (noise / run + doubt)) + 1e-2) / 2


def _jitter(errors: Errors) -> np.ndarray:
    """Each block's log median move of the error, which rare events do not raise."""
    blocks = np.array_split(np.abs(np.diff(errors.error)), BLOCKS)
    return np.log([np.median(block) + NOISE_FLOOR for block in blocks])


def _excess(usual: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The log ratio of `other` to the `usual` errors, and its p-value by Welch's test."""
    # No forecast is expected to do better than its noise.
    level = max(np.log(np.mean(np.exp(2 * usual))) / 2, 0)
    # A fault that lasts for two blocks counts if it is far larger.
    ratio = max(other.mean() - level, (np.minimum(other[1:], other[:-1]).max() - level) / 2.5)
    # A fault in a part of the log spreads its blocks out, and must not hide by that.
    variances = np.array([usual.var(ddof=1), min(other.var(ddof=1), 4 * usual.var(ddof=1))])
    variances = variances / BLOCKS + 1e-6
    freedom = (BLOCKS - 1) * variances.sum() ** 2 / np.sum(variances**2)
    statistic = (other.mean() - usual.mean()) / np.sqrt(variances.sum())
    return float(ratio), float(stdtr(freedom, -statistic))


def _over_drift(
    change: Change, scale: float, design: Design, baseline: np.ndarray, other: np.ndarray
) -> float:
    """How many times larger a change is than those within each domain.

    `design` reads every signal, since a weak cause that the graph lacks can carry a change along.
    """
    selves = _against_itself(design, baseline), _against_itself(design, other)
    drift = max(np.sqrt(np.mean(_by_block(each.error) ** 2)) for each in selves)
    unsteadiness = max(_surprise(each).std() for each in selves)
    errors = design.errors(baseline, other).error
    left = max(np.mean(errors**2) - np.mean(selves[1].error ** 2), errors.mean() ** 2) ** 0.5
    gap = min(left, max(pair.size for pair in change.differences) / scale)
    louder = max(abs(np.log(pair.noise_ratio)) for pair in change.differences)
    return max(
        change.in_mean * gap / (drift + 1e-9), change.in_noise * louder / (unsteadiness + 1e-9)
    )


def _judged(
    usual: Errors,
    errors: Errors,
    deviation: Deviation,
    astray: np.ndarray,
    candidate: Change | None,
    chance: float,
) -> Comparison:
    own, other = _surprise(usual), _surprise(errors)
    (ratio, p_value), (least, _) = (
        _excess(own, each) for each in (other, _surprise(errors.unexcused(own_past=True)))
    )
    blind = np.median(errors.doubt / errors.noise) > MOST_DOUBT
    # A sensor that sticks is quieter than the baseline ever was.
    quiet = min(
        own.min() - _surprise(errors._replace(doubt=0 * errors.doubt)).mean(),
        _jitter(usual).min() - _jitter(errors).mean(),
    )

    shown = None if blind else candidate
    if (inside := _familiar(errors)) is not None:
        least = min(least, inside - own.mean())
    odd = ratio > np.log(LEAST_RATIO)
    louder = odd and least > np.log(LEAST_UNEXCUSED) and p_value < chance
    stuck = quiet > 2 * np.log(LEAST_RATIO)
    change = shown or _described(
        usual, errors, deviation, _excess(other, own)[1] if stuck else p_value
    )
    changed = bool(shown or louder or stuck)
    lasting = _surprise(errors, RUN).mean() - _surprise(usual, RUN).mean()
    score = max(other.mean() - own.mean(), lasting / 2, quiet / 2)
    undecided = not changed and bool(blind or odd or score > np.log(LEAST_RATIO))
    return Comparison(deviation, astray, float(score), change, changed, undecided)


def _familiar(errors: Errors) -> float | None:
    """The surprise on rows like the baseline's, if the log keeps coming back to such rows.

    A mechanism that still holds there has not changed: elsewhere it merely bends.
    """
    inside = errors.familiar > 0
    if inside.sum() < FEWEST_ROWS or np.mean(_by_block(inside) > 0) < 0.75:
        return None
    return float(_surprise(Errors(*(each[inside] for each in errors))).mean())


def _astray(usual: Errors, errors: Errors) -> np.ndarray:
    # A signal that leaves its range with no other cause to show for it is where the fault began.
    both = usual, errors.unexcused(own_past=False)
    own, other = (np.log1p(each.error**2 / (each.noise + each.doubt)) for each in both)
    return other - own.mean()


def _deviation(
    usual: Errors,
    errors: Errors,
    astray: np.ndarray,
    names: tuple[str, str],
    places: np.ndarray,
    scale: float,
) -> Deviation:
    # Page's CUSUM: the start of the first climb that raises an alarm, or else of the highest.
    totals = np.append(0, np.cumsum(astray - min(_by_block(astray).max() / 2, 0.5)))
    end = int(np.argmax(np.minimum(totals - np.minimum.accumulate(totals), ALARM)))
    start = min(int(np.argmin(totals[: end + 1])), len(places) - 1)
    size, usual_size = (scale * float(np.sqrt(np.mean(each.error**2))) for each in (errors, usual))
    shift, onset = scale * float(errors.error.mean()), int(places[start])
    return Deviation(*names, size, usual_size, shift, onset, places, scale * errors.error)


def _described(usual: Errors, errors: Errors, deviation: Deviation, p_value: float) -> Change:
    before = deviation.usual_size
    # From one row to the next, a lasting gap cancels and the noise is left.
    ratio = (np.diff(errors.error).std() + 1e-9) / (np.diff(usual.error).std() + 1e-9)
    gap = float(np.sqrt(max(deviation.size**2 - (before * ratio) ** 2, deviation.shift**2)))
    in_noise = bool(abs(np.log(ratio)) > np.log(LEAST_RATIO) / 4)
    pair = Difference(deviation.baseline, deviation.domain, gap, deviation.shift, float(ratio))
    noise = {deviation.baseline: before, deviation.domain: float(before * ratio)}
    return Change(gap > before / 4 or not in_noise, in_noise, p_value, (pair,), noise)
