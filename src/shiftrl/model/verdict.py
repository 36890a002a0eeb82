"""Reading a new domain: its change factors, and whether to trust a transfer to it."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import final

import numpy as np
from jaxtyping import Float
from scipy.special import chdtri

from shiftrl.data.trajectories import Trajectories
from shiftrl.model.calibration import misfit
from shiftrl.model.estimation import MOST_ROWS, estimate
from shiftrl.model.fitting import Fit
from shiftrl.model.model import Model
from shiftrl.model.table import Rows

WIDEST_ERROR = 0.3
"""The largest standard error, in standard deviations of the sources, that pins θ down."""

RANGE_TOLERANCE = 0.1
MISFIT_CHANCE = 0.002
MISFIT_MARGIN = 1.25
ENDING_SURPRISE = 10.0
EXTRAPOLATION_ERROR = 0.25
LEAST_TRANSFER_ERROR = 0.03


class Verdict(StrEnum):
    """Whether to trust an adapted policy. Each equals its lower-case name as a string."""

    INTERPOLATING = "interpolating"
    EXTRAPOLATING = "extrapolating"
    UNCERTAIN = "uncertain"
    UNEXPLAINED = "unexplained"


@final
@dataclass(frozen=True)
class Reading:
    """θ on the model's standard axes, with its standard error, and the verdict."""

    change_factors: Float[np.ndarray, " axes"]
    uncertainty: Float[np.ndarray, " axes"]
    verdict: Verdict
    reason: str


def read_domain(model: Model, data: Trajectories, blur: np.ndarray | float = 0.0) -> Reading:
    """Estimate the change factors of the domain behind `data`, with the model frozen.

    `blur` is how far each state may be misread there, beyond what the sources showed.
    """
    axes, rows = model.calibration.axes, model.layout.rows(data)
    rows = rows.take(slice(None, None, 1 + len(data) // MOST_ROWS))
    mean, covariance = estimate(model.fit, rows)
    factors = axes.standard(mean)
    uncertainty = axes.deviation(covariance) * model.calibration.inflation
    sources = model.explanation.factor_table
    nearest = np.clip(factors, sources.min(0), sources.max(0))

    # An axis that hardly moves the mechanisms can neither be pinned down nor matter.
    doubt = axes.importance * axes.minimal * uncertainty
    # The policy reads an axis by the root of its importance, and strays from its training as much.
    # It does not read how blurred its states are, but has trained only on the sources' blur.
    weight = np.sqrt(axes.importance) * (axes.minimal | model.blurred)
    overshoot = weight * (np.abs(factors - nearest) - 2 * uncertainty)
    samples = f"{len(data)} transition{'s' * (len(data) != 1)}"
    misfits = partial(_misfitting, model, rows, mean, axes.raw(nearest))
    if misfitting := misfits(blur):
        verdict = Verdict.UNEXPLAINED
        reason = (
            f"No change factors fit these {samples}: the mechanism of "
            f"{' and '.join(misfitting)} differs in a way that no source showed."
        )
    elif np.any(doubt > WIDEST_ERROR):
        verdict, axis = Verdict.UNCERTAIN, int(np.argmax(doubt))
        reason = (
            f"With {samples}, {axes.names[axis]} is known only to ±{2 * uncertainty[axis]:.2g}, "
            f"and the sources span {np.ptp(sources[:, axis]):.2g}; more or more varied data "
            "would help."
        )
    elif np.any(overshoot > RANGE_TOLERANCE):
        verdict, axis = Verdict.EXTRAPOLATING, int(np.argmax(overshoot))
        reason = (
            f"The model fits, but {axes.names[axis]} is {factors[axis]:.2f}, outside the sources' "
            f"{sources[:, axis].min():.2f} to {sources[:, axis].max():.2f}."
        )
    elif np.any(blur) and misfits(0.0):
        verdict = Verdict.EXTRAPOLATING
        reason = (
            "The model fits only as well as the frames allow: they are coarser, noisier or in "
            "other colours than the sources'."
        )
    else:
        verdict = Verdict.INTERPOLATING
        reason = f"The model fits these {samples}, and the domain lies within the sources' range."
    return Reading(factors, uncertainty, verdict, reason)


def _misfitting(
    model: Model, rows: Rows, factors: np.ndarray, nearest: np.ndarray, blur: np.ndarray | float
) -> list[str]:
    """The effects that misfit by more than both chance and the held-out sources allow."""
    alone = np.stack([factors, nearest])[:, :, None].astype(np.float32)
    here, there = (Fit(model.fit.mechanisms, each).assess(rows)[0] for each in alone)
    # The model is rougher beyond the sources, in step with how far it has to reach.
    changes = model.fit.mechanisms.masks.factors.any(1)
    rough = np.maximum(model.calibration.transfer_error, LEAST_TRANSFER_ERROR * changes)
    # A step is misread at both of its ends.
    rough[:-2] = np.hypot(rough[:-2], 2**0.5 * blur / model.layout.effect_scale[:-2])
    allowance = np.hypot(EXTRAPOLATION_ERROR * (here - there), rough[:, None])
    counts = rows.present.sum(0).clip(1)
    chance = MISFIT_CHANCE / len(counts)
    by_chance = np.sqrt(np.stack([chdtri(counts, chance), np.full(len(counts), chdtri(1, chance))]))
    limits = np.maximum(by_chance / np.sqrt(counts), MISFIT_MARGIN * model.calibration.usual_misfit)
    limits[0, -1] += ENDING_SURPRISE
    excess = np.max(misfit(model.fit, factors, rows, allowance) / limits, axis=0)
    return [model.layout.effects[effect] for effect in np.argsort(-excess) if excess[effect] > 1]
