"""What held-out source data say about the model's own errors, and a readable basis for θ."""

from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Float, Int

from shiftrl._storage import stored
from shiftrl.model.estimation import Belief, update
from shiftrl.model.factors import BLOCK_NAMES, BLOCKS, SPARE
from shiftrl.model.fitting import Fit
from shiftrl.model.layout import Rows
from shiftrl.model.mechanisms import MAX_FACTORS
from shiftrl.model.table import TRAINING, Table

WINDOW = 50
WINDOWS = 48
STRETCH = 20
USUAL = 0.98
"""The quantile of the windows' misfits that counts as the most."""

Factors = Float[np.ndarray, "*batch blocks factors"]


@final
@stored("axes")
@dataclass(frozen=True)
class Axes:
    """Coordinates in which the sources have mean 0, variance 1 and no correlation.

    `importance` is how much each axis moves the mechanisms, relative to its block's first.
    """

    centre: Factors
    directions: Float[np.ndarray, "axes blocks factors"]
    block: Int[np.ndarray, " axes"]
    importance: Float[np.ndarray, " axes"]

    @property
    def minimal(self) -> np.ndarray:
        return self.block != SPARE

    @property
    def names(self) -> tuple[str, ...]:
        ranks = [np.sum(self.block[: axis + 1] == block) for axis, block in enumerate(self.block)]
        return tuple(f"{BLOCK_NAMES[b]}_{rank}" for b, rank in zip(self.block, ranks, strict=True))

    def standard(self, factors: Factors) -> Float[np.ndarray, "*batch axes"]:
        return np.einsum("...bf,abf->...a", factors - self.centre, self.directions)

    def raw(self, standard: Float[np.ndarray, "*batch axes"]) -> Factors:
        back = np.linalg.pinv(self.directions.reshape(len(self.block), self.centre.size))
        return self.centre + (standard @ back.T).reshape(*standard.shape[:-1], *self.centre.shape)

    def for_policy(self, standard: Float[np.ndarray, "*batch axes"]) -> np.ndarray:
        """θ_min, with the axes that matter less turned down, since they are estimated worse."""
        return (standard * np.sqrt(self.importance))[..., self.minimal]

    def deviation(self, covariance: np.ndarray) -> Float[np.ndarray, " axes"]:
        return np.sqrt(np.einsum("abf,bfg,abg->a", self.directions, covariance, self.directions))


@final
@stored("calibration")
@dataclass(frozen=True)
class Calibration:
    """Measured on runs of held-out source rows, each treated as if it were a target.

    `usual_error` is the standard deviation of θ's errors, and `inflation` how much larger they
    were than the likelihood claimed. `usual_misfit` is the most that each effect misfitted, and
    `transfer_error` its error in a domain left out. `lasting_error` is the worst that it kept up
    for a stretch of a run, beyond its noise.
    """

    axes: Axes
    usual_error: Float[np.ndarray, " axes"]
    inflation: Float[np.ndarray, " axes"]
    usual_misfit: Float[np.ndarray, "2 effects"]
    transfer_error: Float[np.ndarray, " effects"]
    lasting_error: Float[np.ndarray, " effects"]


def misfit(
    fit: Fit, factors: Factors, rows: Rows, allowance: np.ndarray | float = 0.0
) -> Float[np.ndarray, "2 effects"]:
    """Each effect's root-mean-square error and its mean error, in units of its noise.

    `allowance` is added to the noise. For termination, the first figure is the summed loss.
    """
    rows = rows._replace(domains=np.zeros_like(rows.domains))
    mean, noise, loss = Fit(fit.mechanisms, factors[:, None].astype(np.float32)).assess(rows)
    errors = rows.present.T * (rows.effects.T - mean) / np.hypot(noise, allowance)
    limit = 2 * fit.mechanisms.outlier
    errors, counts = errors.clip(-limit, limit), rows.present.sum(0).clip(1)
    figures = np.stack([np.sqrt(np.sum(errors**2, 1) / counts), np.abs(errors.sum(1)) / counts])
    figures[:, -1] = loss[-1].sum() * min(1, WINDOW / counts[-1]), 0.0
    return figures


def lasting_error(fit: Fit, rows: Rows) -> Float[np.ndarray, " effects"]:
    """The largest median error over a `STRETCH` of `rows`, less what noise alone would reach."""
    mean, noise, _ = fit.assess(rows)
    excess = rows.present.T * (np.abs(rows.effects.T - mean) - 1.3 * noise)
    stretches = np.pad(excess, ((0, 0), (0, -excess.shape[1] % STRETCH)))
    return np.median(stretches.reshape(len(mean), -1, STRETCH), axis=2).max(1).clip(0)


def calibrate(
    fit: Fit, prior: Belief, table: Table, transfer_error: np.ndarray, rng: np.random.Generator
) -> Calibration:
    domains = np.arange(WINDOWS) % len(table.domains)
    windows = []
    for domain in domains:
        own = np.flatnonzero((table.domain_of_row == domain) & (table.part != TRAINING))
        start = WINDOW * rng.integers(max(1, len(own) // WINDOW))
        windows.append(table.rows.take(own[start : start + WINDOW]))
    beliefs = [update(prior, rows, fit.mechanisms) for rows in windows]
    axes = _axes(fit, np.median([np.linalg.inv(each.covariance) for each in beliefs], axis=0))

    truths = axes.standard(fit.factors.swapaxes(0, 1))[domains]
    errors = np.abs([axes.standard(each.mean) for each in beliefs] - truths)
    surprises = errors / [axes.deviation(each.covariance) for each in beliefs]
    misfits = [misfit(fit, each.mean, rows) for each, rows in zip(beliefs, windows, strict=True)]
    return Calibration(
        axes,
        usual_error=np.quantile(errors, 0.8, axis=0) / 1.28,
        inflation=np.maximum(1, np.quantile(surprises, 0.95, axis=0) / 1.96),
        usual_misfit=np.quantile(misfits, USUAL, axis=0),
        transfer_error=transfer_error,
        lasting_error=np.zeros_like(transfer_error),
    )


def _axes(fit: Fit, precision: Float[np.ndarray, "blocks factors factors"]) -> Axes:
    masks, centre = fit.mechanisms.masks, fit.factors.mean(1).astype(float)
    directions, blocks, importance = [], [], []
    for block in BLOCKS:
        size = int(masks.factors[masks.block == block].sum(1).max(initial=0))
        if size == 0:
            continue
        offsets = (fit.factors[block] - centre[block])[:, :size]
        variances, principal = np.linalg.eigh(offsets.T @ offsets / len(offsets))
        spread = principal * np.sqrt(variances.clip(1e-12))
        strengths, rotation = np.linalg.eigh(spread.T @ precision[block, :size, :size] @ spread)
        readings = np.linalg.inv(spread @ rotation)
        for reading, strength in zip(readings[::-1], strengths[::-1].clip(1e-12), strict=True):
            direction = np.zeros((len(BLOCKS), MAX_FACTORS))
            # The sign is free, so let θ rise from the first domain to the last.
            direction[block, :size] = reading * (
                1 if (offsets[-1] - offsets[0]) @ reading > 0 else -1
            )
            directions.append(direction)
            blocks.append(block)
            importance.append(np.sqrt(strength / strengths[-1]))
    stacked = np.reshape(directions, (len(blocks), *centre.shape))
    return Axes(centre, stacked, np.array(blocks, int), np.array(importance))
