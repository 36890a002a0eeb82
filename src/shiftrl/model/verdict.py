"""Reading a new domain: its change factors, and whether to trust a transfer to it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from itertools import compress
from typing import final

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import chdtri

from shiftrl._storage import stored
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.calibration import misfit
from shiftrl.model.estimation import MOST_ROWS, update
from shiftrl.model.fitting import Fit
from shiftrl.model.layout import REWARD, Rows
from shiftrl.model.model import Model
from shiftrl.model.trials import Forecast, Logged, Trials


class Verdict(StrEnum):
    """Whether to trust an adapted policy. Each equals its lower-case name as a string."""

    INTERPOLATING = "interpolating"
    EXTRAPOLATING = "extrapolating"
    UNCERTAIN = "uncertain"
    UNLEARNED = "unlearned"
    UNEXPLAINED = "unexplained"


@final
@stored("criteria")
@dataclass(frozen=True)
class Criteria:
    """The limits between the verdicts. θ is in standard deviations of the sources.

    Attributes:
        misfit_chance: How often chance alone may pass for a misfit.
        misfit_margin: A misfit must be this many times the worst on held-out source rows.
        ending_surprise: The nats that unforeseen terminations may cost.
        extrapolation_error: The share of its reach past the sources that the model may be off by.
        transfer_error: The least error allowed to a changed effect, as a share of its spread.
        fewest_transitions: A shorter log cannot show a change that no source had.
        action_evidence: The chi-square by which the actions' effects must stand out of the noise.
        widest_error: The largest standard error that places θ at all.
        range_tolerance: How far θ may lie outside the sources' range.
        error_cost: The share of the gain over random actions that θ's error may cost.
        least_share: The share of the way from random actions that a policy must get.
        brief_gain: After brief training, the gain must be this many times the spread of random
            actions' returns, unless it is that share of the way to the ceiling.
    """

    misfit_chance: float = 0.002
    misfit_margin: float = 1.25
    ending_surprise: float = 10.0
    extrapolation_error: float = 0.25
    transfer_error: float = 0.03
    fewest_transitions: int = 10
    action_evidence: float = 4.0
    widest_error: float = 1.0
    range_tolerance: float = 0.1
    error_cost: float = 0.1
    least_share: float = 0.5
    brief_gain: float = 3.0


@final
@dataclass(frozen=True)
class Reading:
    """θ on the model's standard axes, with its standard error, and the verdict."""

    change_factors: Float[np.ndarray, " axes"]
    uncertainty: Float[np.ndarray, " axes"]
    verdict: Verdict
    reason: str

    def but(self, verdict: Verdict, reason: str) -> "Reading":
        """This reading with another finding. The graver of the two stands."""
        graver = list(Verdict).index(verdict) > list(Verdict).index(self.verdict)
        return replace(self, verdict=verdict, reason=reason) if graver else self


def read_domain(
    model: Model, data: Trajectories, criteria: Criteria, blur: np.ndarray | float = 0.0
) -> Reading:
    """Estimate the change factors of the domain behind `data`, and judge the model's fit to it.

    `blur` is how far each state may be misread there, beyond what the sources showed.
    """
    clean = model.layout.without_glitches(data)
    rows = model.layout.rows(clean).take(slice(None, None, 1 + len(clean) // MOST_ROWS))
    reading, misfitting = _read(model, criteria, rows, clean, blur)
    hidden = np.append(~model.visible_states, [False, False])
    if (strays := misfitting & hidden).any():
        # What the policy does not read cannot harm it, unless it is left to pull θ astray.
        others = rows._replace(present=rows.present & ~hidden)
        reading, names = _read(model, criteria, others, clean, blur)[0], model.layout.effects
        reason = (
            f"{reading.reason} Signals that the policy does not need have changed as in no "
            f"source: {_some(list(compress(names, strays)))}."
        )
        reading = replace(reading, reason=reason)
    if len(clean) < len(data):
        left_out = f" Left out for a wild reading: {len(data) - len(clean)} more."
        reading = replace(reading, reason=reading.reason + left_out)
    return reading


def _some(names: list[str], most: int = 4) -> str:
    rest = [f"{len(names) - most} more"] * (len(names) > most)
    return " and ".join(names[:most] + rest)


def _read(
    model: Model, criteria: Criteria, rows: Rows, clean: Trajectories, blur: np.ndarray | float
) -> tuple[Reading, Bool[np.ndarray, " effects"]]:
    """The reading of `rows`, and the effects that misfit there."""
    axes, belief = model.calibration.axes, update(model.prior, rows, model.fit.mechanisms)
    factors = axes.standard(belief.mean)
    uncertainty = axes.deviation(belief.covariance) * model.calibration.inflation
    sources = model.explanation.factor_table
    nearest = np.clip(factors, sources.min(0), sources.max(0))

    # An axis that hardly moves the mechanisms can neither be pinned down nor matter.
    doubt = axes.importance * axes.minimal * uncertainty
    samples = f"{len(clean)} transition{'s' * (len(clean) != 1)}"
    misfits = partial(_misfits, model, criteria, rows, belief.mean, axes.raw(nearest))
    excess = misfits(blur)
    if misfitting := [model.layout.effects[n] for n in np.argsort(-excess) if excess[n] > 1]:
        verdict = Verdict.UNEXPLAINED
        reason = (
            f"No change factors fit these {samples}: the mechanism of "
            f"{_some(misfitting)} differs in a way that no source showed. Check the "
            "columns and their units; if they are right, keep learning there with `extend`."
        )
    elif lack := _lack_of_evidence(model, criteria, rows, belief.mean, clean):
        verdict, reason = Verdict.UNCERTAIN, lack
    elif np.any(doubt > criteria.widest_error):
        verdict, axis = Verdict.UNCERTAIN, int(np.argmax(doubt))
        reason = (
            f"With {samples}, {axes.names[axis]} is known only to ±{2 * uncertainty[axis]:.2g}, "
            f"and the sources span {np.ptp(sources[:, axis]):.2g}. Log for longer, in the "
            f"conditions where the sources differ in {' or '.join(model.explanation.changes)}."
        )
    elif outside := _outside_the_range(model, criteria, factors, uncertainty):
        verdict, reason = Verdict.EXTRAPOLATING, outside
    elif np.any(blur) and misfits(0.0).max() > 1:
        verdict = Verdict.EXTRAPOLATING
        reason = (
            "The model fits only as well as the frames allow: they are coarser, noisier or in "
            "other colours than the sources'. Test the policy before you rely on it."
        )
    else:
        verdict = Verdict.INTERPOLATING
        reason = f"The model fits these {samples}, and the domain lies within the sources' range."
    return Reading(factors, uncertainty, verdict, reason), excess > 1


def read_run(
    model: Model,
    criteria: Criteria,
    factors: np.ndarray,
    uncertainty: np.ndarray,
    checked: float,
    missing: bool,
    misfitting: np.ndarray,
) -> Reading | None:
    """The verdict of a running policy that has `checked` so many steps; None if it is too early.

    A reading may be `missing` just now, and the effects numbered in `misfitting` do not fit.
    """
    axes, found = model.calibration.axes, partial(Reading, factors, uncertainty)
    doubt = axes.importance * axes.minimal * uncertainty
    if len(misfitting):
        names = " and ".join(model.layout.effects[effect] for effect in misfitting)
        return found(
            Verdict.UNEXPLAINED,
            f"No change factors fit the latest steps: the mechanism of {names} differs in a way "
            "that no source showed. Check the machine, and that `action=` says what was applied.",
        )
    if missing:
        return found(
            Verdict.UNCERTAIN,
            "A reading is missing or wild, so the policy acts on the last good one.",
        )
    if checked < criteria.fewest_transitions:
        return None
    if np.any(doubt > criteria.widest_error / 2):
        name = axes.names[np.argmax(doubt)]
        advice = " It shows in the reward, so pass `reward=`." * (
            REWARD in model.explanation.changes
        )
        return found(Verdict.UNCERTAIN, f"The steps so far do not place {name}.{advice}")
    if outside := _outside_the_range(model, criteria, factors, uncertainty):
        return found(Verdict.EXTRAPOLATING, outside)
    return found(
        Verdict.INTERPOLATING,
        "The model fits the latest steps, and the domain lies within the sources' range.",
    )


def _outside_the_range(
    model: Model, criteria: Criteria, factors: np.ndarray, uncertainty: np.ndarray
) -> str | None:
    axes, sources = model.calibration.axes, model.explanation.factor_table
    low, high = sources.min(0), sources.max(0)
    # The policy reads an axis by the root of its importance, and strays from its training as much.
    # It does not read how blurred its states are, but has trained only on the sources' blur.
    weight = np.sqrt(axes.importance) * (axes.minimal | model.blurred)
    overshoot = weight * (np.abs(factors - factors.clip(low, high)) - 2 * uncertainty)
    if not np.any(overshoot > criteria.range_tolerance):
        return None
    axis = np.argmax(overshoot)
    return (
        f"The model fits, but {axes.names[axis]} is {factors[axis]:.2f}, outside the sources' "
        f"{low[axis]:.2f} to {high[axis]:.2f}. Test the policy before you rely on it, or add a "
        "source on that side."
    )


def judge_policy(
    reading: Reading, expected: Forecast, trials: Trials, criteria: Criteria
) -> Reading:
    """`reading`, or a graver finding from the policy's trials on the sources."""
    gain = expected.on_sources - expected.random
    if trials.logged is None:
        earns = (
            f"In the nearest sources the policy earns {expected.on_sources:.4g}, "
            f"and random actions {expected.random:.4g}"
        )
        if trials.cut_at is not None:
            earns += f", to judge by their first {trials.cut_at:,} steps"
        finding = _shortfall(expected, trials, criteria, earns)
        if finding is not None and trials.barely_begun and not _ends_early(expected, criteria):
            advice = "Test it with `shiftrl.evaluate`, or fit with more `samples`."
            finding = Verdict.UNCERTAIN, f"{earns}. So few cannot show that it learned. {advice}"
    else:
        earns = (
            f"By the model, the policy earns {expected.on_sources:.4g} in the nearest sources over "
            f"{trials.steps:,} steps, where the controller in their logs earned "
            f"{expected.logged:.4g}"
        )
        finding = _beside_the_controller(trials.logged, earns)
    if finding is not None:
        if finding[0] == reading.verdict:
            return replace(reading, reason=f"{finding[1]} {reading.reason}")
        return reading.but(*finding)
    if reading.verdict != Verdict.INTERPOLATING:
        return reading
    if expected.error_cost > criteria.error_cost * gain:
        reason = (
            f"{earns}, but a θ as rough as this estimate cost it {expected.error_cost:.3g} there. "
            "A longer log, with more varied actions, would pin θ down."
        )
        return reading.but(Verdict.UNCERTAIN, reason)
    if expected.poor - expected.random < criteria.least_share * gain:
        reason = (
            f"{earns}, but here, between them, it may earn only {expected.poor:.4g}. Test it "
            "with `shiftrl.evaluate`, or add a source near this domain."
        )
        return reading.but(Verdict.UNCERTAIN, reason)
    return replace(reading, reason=f"{reading.reason} {earns}.")


def _shortfall(
    expected: Forecast, trials: Trials, criteria: Criteria, earns: str
) -> tuple[Verdict, str] | None:
    """Why the policy has not learned enough in its simulators, if it has not."""
    gain = expected.on_sources - expected.random
    train = (
        "Fit with more `steps` or `samples`, or with neither so that it trains while it improves"
    )
    if gain <= 2 * expected.gain_error or not trials.beats_idling:
        idling = f"holding one action earns {trials.idle.mean():.4g} over all the sources"
        reason = (
            f"{earns}; {idling}. It has learned nothing that shows. {train}; if that was so, check "
            "that the actions can change the reward, and that exploring ever meets it."
        )
        return Verdict.UNLEARNED, reason
    if _ends_early(expected, criteria):
        reason = f"{earns}, but its episodes end early: lasting would earn {expected.survival:.4g}."
        return Verdict.UNLEARNED, f"{reason} {train}."
    # The best return is unknown. A policy well under the ceiling must show that it has settled.
    faint = trials.brief and gain < criteria.brief_gain * expected.random_spread
    if _short_of(expected.ceiling, expected, criteria) and (trials.improving or faint):
        why = "it was still improving fast" if trials.improving else "training was brief"
        return Verdict.UNLEARNED, f"{earns}. More may be possible, and {why}. {train}."
    return None


def _short_of(reference: float, expected: Forecast, criteria: Criteria) -> bool:
    return expected.least_gain < criteria.least_share * (reference - expected.random)


def _ends_early(expected: Forecast, criteria: Criteria) -> bool:
    lasting = expected.survival
    return lasting > expected.on_sources and _short_of(lasting, expected, criteria)


def _beside_the_controller(logged: Logged, earns: str) -> tuple[Verdict, str] | None:
    if logged.leads.mean() <= 2 * logged.lead_error:
        advice = logged.caveat or "Keep that controller, or log more varied actions and fit again."
        return Verdict.UNLEARNED, f"{earns}. It is not clearly better. {advice}"
    return None if logged.caveat is None else (Verdict.UNCERTAIN, logged.caveat)


def _predicted(model: Model, rows: Rows, factors: np.ndarray) -> np.ndarray:
    return Fit(model.fit.mechanisms, factors[:, None].astype(np.float32)).assess(rows)


def _lack_of_evidence(
    model: Model, criteria: Criteria, rows: Rows, factors: np.ndarray, data: Trajectories
) -> str | None:
    """Why these rows would fit even if the domain had changed in a way that matters."""
    layout, usable = model.layout, int(rows.present[:, :-2].any(1).sum())
    if usable < criteria.fewest_transitions:
        return (
            f"Only {usable} of the transitions can be checked against the model. Log at least "
            f"{criteria.fewest_transitions + layout.window.length} in a row."
        )
    if data.rewards is None:
        return (
            "The log has no rewards, so the reward went unchecked: the goal may have moved. "
            "Add them to the log, or test the policy before you rely on it."
        )

    is_action = layout.cause_of_input >= len(layout.states)
    shuffled = rows.causes[:, np.random.default_rng(0).permutation(len(rows.effects))]
    other = rows._replace(causes=np.where(is_action, shuffled, rows.causes))
    (mean, noise, _), (moved, _, _) = (_predicted(model, each, factors) for each in (rows, other))
    shown = np.sum((rows.present.T * (moved - mean) / noise)[:-1] ** 2) >= criteria.action_evidence
    taken = data.flat_actions.astype(float)
    acting = model.fit.mechanisms.masks.inputs.any(0)
    read = np.isin(np.arange(taken.shape[1]) + len(layout.states), layout.cause_of_input[acting])
    constant = np.array(layout.actions)[(np.ptp(taken, axis=0) == 0) & (read | ~read.any())]
    if len(constant) or (read.any() and not shown):
        return (
            f"The log does not show what {' and '.join(constant) or 'acting'} does, so even a "
            "reversed effect would go unseen. Log a stretch in which each action varies widely."
        )
    return None


def _misfits(
    model: Model,
    criteria: Criteria,
    rows: Rows,
    factors: np.ndarray,
    nearest: np.ndarray,
    blur: np.ndarray | float,
) -> Float[np.ndarray, " effects"]:
    """Each effect's misfit, over the most that chance or the held-out sources allow."""
    here, there = (_predicted(model, rows, each)[0] for each in (factors, nearest))
    # The model is rougher beyond the sources, in step with how far it has to reach.
    changes = model.fit.mechanisms.masks.factors.any(1)
    rough = np.maximum(model.calibration.transfer_error, criteria.transfer_error * changes)
    # A step is misread at both of its ends.
    rough[:-2] = np.hypot(rough[:-2], 2**0.5 * blur / model.layout.effect_scale[:-2])
    allowance = np.hypot(criteria.extrapolation_error * (here - there), rough[:, None])
    counts = rows.present.sum(0).clip(1)
    chance = criteria.misfit_chance / len(counts)
    by_chance = np.sqrt(np.stack([chdtri(counts, chance), np.full(len(counts), chdtri(1, chance))]))
    limits = np.maximum(
        by_chance / np.sqrt(counts), criteria.misfit_margin * model.calibration.usual_misfit
    )
    limits[0, -1] += criteria.ending_surprise
    return np.max(misfit(model.fit, factors, rows, allowance) / limits, axis=0)
