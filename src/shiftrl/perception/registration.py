"""Telling how a domain's frames are turned, for the encoders that read them upright.

A turn moves the background, the occupancy (where things go) and the action response (which way each
action pushes), all at once. A goal that stands elsewhere moves only the picture, and reversed
controls only the response. Those are changes of the task, so the two have to agree on a turn.
"""

from collections.abc import Sequence
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from shiftrl._storage import stored
from shiftrl.control.sensors import Reframe
from shiftrl.data.resampling import Size, turned_size
from shiftrl.data.spaces import Actions
from shiftrl.perception.background import Background, Frames, distance, find_background
from shiftrl.perception.placement import (
    Placement,
    Regions,
    background_error,
    likely_placements,
    regions_of,
    repainted,
    undone,
)
from shiftrl.perception.record import Record

_MOST_BYTES = 50_000_000
_FEWEST_STEPS, _MOST_STEPS = 200, 2000
_BLUR = 0.05
"""Of the frame's longer side. A short log visits few of the places that it could."""


class Alignment(NamedTuple):
    """How to bring frames upright. It is `assumed` if they would look alike without the turn."""

    reframe: Reframe
    assumed: bool = False


class _Traces(NamedTuple):
    """What is left of a domain's footage once its colours are set aside."""

    background: Background
    occupancy: Float[np.ndarray, "row column"]
    """How often something is at each pixel."""
    actions: Float[np.ndarray, "step two_actions"]
    accelerations: Float[np.ndarray, "step 2"]
    """The acceleration of all that moves, after those two actions."""

    def occupancy_under(self, placement: Placement, size: Size) -> Float[np.ndarray, "row column"]:
        occupancy = undone(self.occupancy, placement, size)[..., 0]
        occupancy = ndimage.gaussian_filter(occupancy, _BLUR * max(size))
        return occupancy / (occupancy.sum() + 1e-9)

    def response_under(self, placement: Placement) -> Float[np.ndarray, "two_actions 2"]:
        ridge = self.actions.T @ self.actions + np.eye(self.actions.shape[1])
        return np.linalg.solve(ridge, self.actions.T @ self.accelerations @ placement.undo)


@final
@stored("registration")
class Registration(eqx.Module):
    """The first source's background, and each source's occupancy and response when upright.

    Attributes:
        weights: Of the background, the occupancy, the response and any stretch, in a turn's score.
        chance_agreement: The standard errors by which responses may line up by chance.
        oblique_evidence: The share of the background that an oblique turn must explain beyond what
            any quarter turn does. A small mark fits some angle by chance.
        picture_leads: Over upright, the score that is only noise, and the most that counts. Clear
            responses can then overrule any picture.
        needed_leads: The score that suffices with the picture's support, and without it.
    """

    regions: Regions
    occupancy: Float[np.ndarray, "source row column"]
    responses: Float[np.ndarray, "source two_actions 2"]
    weights: tuple[float, ...] = eqx.field(static=True, default=(2.0, 3.0, 2.0, 10.0))
    chance_agreement: float = eqx.field(static=True, default=2.0)
    oblique_evidence: float = eqx.field(static=True, default=0.02)
    picture_leads: tuple[float, float] = eqx.field(static=True, default=(0.4, 3.0))
    needed_leads: tuple[float, float] = eqx.field(static=True, default=(1.0, 3.0))

    def alignment_of(self, record: Record, actions: Actions) -> Alignment:
        traces = _traces(record, actions)
        placement, assumed = self._placement(traces)
        return Alignment(self._reframe(traces, placement), assumed)

    def _placement(self, traces: _Traces) -> tuple[Placement, bool]:
        regions = np.asarray(self.regions)
        placements = _candidates(regions, traces.background, self.oblique_evidence)
        background, occupancy, response, stretch = self.weights
        (noise, most), (enough, enough_alone) = self.picture_leads, self.needed_leads
        error = background_error(regions, traces.background.image)
        likeness = np.array(
            [
                occupancy * self._overlap(traces, each)
                - background * error(each)
                - stretch * np.ptp(np.log(each.scale))
                for each in placements
            ]
        )
        agreement = response * np.array([self._agreement(traces, each) for each in placements])
        best = int(np.argmax(likeness + agreement))
        by_picture = min(likeness[best] - likeness[0], most)
        evidence = by_picture + agreement[best] - agreement[0]
        if by_picture > noise and evidence > enough:
            return placements[best], False
        if by_picture > -noise and evidence > enough_alone:
            return placements[best], True
        return placements[0], False

    def _overlap(self, traces: _Traces, placement: Placement) -> float:
        """The occupancy's Bhattacharyya coefficient, cubed so that only a close match counts."""
        seen = traces.occupancy_under(placement, self.regions.shape)
        return float(np.sqrt(np.mean(self.occupancy, 0) * seen).sum() ** 3)

    def _agreement(self, traces: _Traces, placement: Placement) -> float:
        """How far beyond chance the action response lines up with that of the closest source."""
        expected = traces.actions @ np.asarray(self.responses)
        products = np.sum(expected * (traces.accelerations @ placement.undo), axis=-1)
        errors = np.max(products.sum(1) / (np.linalg.norm(products, axis=1) + 1e-9))
        return float(errors - np.clip(errors, -self.chance_agreement, self.chance_agreement))

    def _reframe(self, traces: _Traces, placement: Placement) -> Reframe:
        extent = np.rint(traces.occupancy.shape / placement.scale)
        return Reframe.of(self.regions.shape, placement.degrees, extent)


def discover_registration(
    records: Sequence[Record], actions: Actions
) -> tuple[Registration, list[Reframe]]:
    """A registration for these sources, and how to bring each of them upright.

    A source is turned only if its picture shows it. Otherwise the model has its data to learn from.
    """
    first, *others = (_traces(record, actions) for record in records)
    regions = regions_of(first.background.image)
    size = regions.shape
    upright = Placement(0.0, np.ones(2))
    occupancy, responses = [first.occupancy_under(upright, size)], [first.response_under(upright)]
    registration = Registration(regions, np.array(occupancy), np.array(responses))
    reframes = [Reframe.of(size)]
    for traces in others:
        placement, assumed = registration._placement(traces)
        if assumed:
            placement = _quarter_turns(size, traces.occupancy.shape)[0]
        occupancy.append(traces.occupancy_under(placement, size))
        responses.append(traces.response_under(placement))
        reframes.append(registration._reframe(traces, placement))
    return Registration(
        regions, np.array(occupancy, np.float32), np.array(responses, np.float32)
    ), reframes


def _quarter_turns(reference: Size, size: Size) -> list[Placement]:
    return [
        Placement(degrees, np.divide(size, turned_size(reference, degrees)))
        for degrees in (0.0, 90.0, 180.0, 270.0)
    ]


def _candidates(regions: Regions, background: Background, evidence: float) -> list[Placement]:
    """The quarter turns, upright first, and any others with the `evidence`."""
    quarters = _quarter_turns(regions.shape, background.image.shape[:2])
    allowed = min(repainted(regions, background, each)[1] for each in quarters) - evidence
    if allowed <= 0:
        return quarters
    return quarters + [
        each
        for _, each in likely_placements(regions, background.image)
        if each.degrees % 90 and repainted(regions, background, each)[1] < allowed
    ]


def _traces(record: Record, actions: Actions) -> _Traces:
    affordable = _MOST_BYTES // record.data.observations[0].size
    frames, taken, first = record.footage(actions, np.clip(affordable, _FEWEST_STEPS, _MOST_STEPS))
    background = find_background(frames)
    foreground = [distance(frame, background.image) > background.threshold for frame in frames]
    steps = np.flatnonzero(~first[1:] & ~first[:-1]) + 1
    causes = np.hstack([taken[steps], taken[steps - 1]])
    return _Traces(
        background, np.mean(foreground, axis=0), causes, _accelerations(frames, steps, background)
    )


def _accelerations(
    frames: Frames, steps: np.ndarray, background: Background
) -> Float[np.ndarray, "step 2"]:
    """The first moment of the contrast's second difference, which steady motion leaves at zero."""
    usual = np.median(background.image, axis=(0, 1)).astype(np.uint8)
    contrasts = [distance(frame, usual).astype(np.int16) for frame in frames]
    accelerations = np.zeros((len(steps), 2))
    for acceleration, step in zip(accelerations, steps, strict=True):
        bend = contrasts[step] - 2 * contrasts[step - 1] + contrasts[step - 2]
        changed = np.abs(bend) > 8 * background.noise
        if changed.any():
            places, amounts = np.argwhere(changed), bend[changed]
            acceleration[:] = amounts @ (
                places - np.average(places, axis=0, weights=np.abs(amounts))
            )
    # Bounces and respawns are large and say nothing of the actions, so large ones count alike.
    sizes = np.linalg.norm(accelerations, axis=1, keepdims=True)
    return accelerations / (sizes + np.median(sizes if len(sizes) else 0) + 1e-9)
