"""theta_o of the sprite encoder, and the pass over a frame's pixels that undoes it.

The pass runs on the host and stops only at foreground pixels. It moves the sprites' places
to the reference's coordinates, so no frame is ever warped, converted or copied to a device.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage

from shiftrl._errors import InputError
from shiftrl._kernels import kernel
from shiftrl._storage import stored
from shiftrl.control.sensors import Reader, Reframe, Sensor
from shiftrl.data.spaces import Shape
from shiftrl.perception.background import Image
from shiftrl.perception.base import Doubt
from shiftrl.perception.placement import Placement

_PROBE_STRIDE = 97
_BLOCK = 128


class Costs(NamedTuple):
    """What speaks against giving a pixel to a sprite, in nats.

    `most_cover` is over 1, because a palette read from blurred frames is too pale.
    """

    off_lane: float = 3.0
    partial_cover: float = 3.0
    excess_cover: float = 12.0
    most_cover: float = 1.5


@final
@stored("observation-transform")
class ObservationTransform(Sensor):
    """How one domain's frames differ from those of the reference source."""

    degrees: Float[np.ndarray, ""]
    scale: Float[np.ndarray, " 2"]
    shape: Int[np.ndarray, " 3"]
    padded_background: UInt8[np.ndarray, " bytes"]
    """Flat and padded, so that transforms of different shapes can be stacked."""
    palette: Float[np.ndarray, "sprite channel"]
    noise: Float[np.ndarray, ""]
    threshold: Int[np.ndarray, ""]
    lanes: Float[np.ndarray, "sprite 2 2"]
    """The least and the greatest place at which each sprite is expected."""
    arena: Float[np.ndarray, "2 2"]
    """Likewise for all of them. What changes outside it, such as a score, is not looked at."""
    found: Bool[np.ndarray, " sprite"]
    """Whether the sprite's colour is known in this domain."""
    misfit: Float[np.ndarray, ""]
    """The share of the background that this transform leaves unexplained."""
    strays: Float[np.ndarray, ""]
    """The share of what moved that is no known sprite in its lane."""
    most_misfit: float = eqx.field(static=True, default=0.04)
    most_strays: float = eqx.field(static=True, default=0.4)
    """Both are beyond those of the sources."""
    costs: tuple[float, ...] = eqx.field(static=True, default=Costs())

    @property
    def placement(self) -> Placement:
        return Placement(float(self.degrees), self.scale)

    @property
    def background(self) -> Image:
        return np.asarray(self.padded_background)[: math.prod(self.shape)].reshape(self.shape)

    @property
    def edges(self) -> Bool[np.ndarray, "row column 1"]:
        steps = ndimage.morphological_gradient(self.background, (3, 3, 1))
        return steps.max(-1, keepdims=True) > self.threshold

    def doubt(self, sources: Sequence["ObservationTransform"]) -> Doubt | None:
        """Why this transform should not be trusted, judged by how well the `sources`' own fit."""
        family = "No turn, scale, colours and noise level make these frames match the sources'"
        if self.misfit > self.most_misfit + 2 * min(transform.misfit for transform in sources):
            return Doubt(True, f"{family}: {self.misfit:.0%} of the background is out of place.")
        if self.strays > self.most_strays + min(transform.strays for transform in sources):
            return Doubt(True, f"{family}: {self.strays:.0%} of what moves is no known sprite.")
        if not self.found.all():
            missing = " and ".join(f"sprite{index}" for index in np.flatnonzero(~self.found))
            reason = f"The colours are new and {missing} was not seen to move, so it is unseen."
            return Doubt(False, f"{reason} A longer log would help.")
        return None

    def open(self, shape: Shape) -> Reader:
        """Reads a frame as each sprite's row, column and area, in the reference's pixels."""
        background = self.background
        if shape[:2] != background.shape[:2]:
            raise InputError(
                f"theta_o was estimated for frames of shape {background.shape}, not {shape}; "
                "adapt to the new frames first"
            )
        lanes = np.array([*self.lanes, self.arena], float)
        log_areas = np.log(np.diff(lanes, axis=1)).sum((1, 2))
        rows, palette = background.reshape(shape[0], -1), np.array(self.palette, float)
        known = rows, int(self.threshold), self.placement.undo, palette, lanes, log_areas
        costs = Costs(*self.costs)
        return lambda frame: _locate(np.ascontiguousarray(frame).reshape(rows.shape), *known, costs)


@final
@stored("nearest-transform")
class NearestTransform(Sensor):
    """Perception that is told no domain: each frame is read as in the source nearest to it.

    Frames of a shape that no source has are first resized to the source shape nearest in area.
    That blurs the background's edges in a new way, so nothing is seen on them.
    """

    transforms: tuple[ObservationTransform, ...]

    def open(self, shape: Shape) -> Reader:
        sizes = [transform.background.shape[:2] for transform in self.transforms]
        area = math.prod(shape[:2])
        size = min(sizes, key=lambda one: (one != shape[:2], abs(math.log(math.prod(one) / area))))
        resize = Reframe.of(size).open(shape)
        transforms = [
            transform for transform, own in zip(self.transforms, sizes, strict=True) if own == size
        ]
        readers = [transform.open(size) for transform in transforms]
        probes = np.array(
            [transform.background.ravel()[::_PROBE_STRIDE] for transform in transforms], np.int16
        )
        thresholds = np.array([[transform.threshold] for transform in transforms])
        edges = [transform.edges if resize else None for transform in transforms]

        def read(frame: np.ndarray) -> np.ndarray:
            frame = resize(frame) if resize else frame
            differing = np.abs(probes - frame.ravel()[::_PROBE_STRIDE]) > thresholds
            nearest = differing.sum(1).argmin()
            if (blurred := edges[nearest]) is not None:
                frame = np.where(blurred, transforms[nearest].background, np.atleast_3d(frame))
            return readers[nearest](frame)

        return read


@kernel()
def _locate(
    frame: np.ndarray,
    background: np.ndarray,
    threshold: int,
    undo: np.ndarray,
    palette: np.ndarray,
    lanes: np.ndarray,
    log_areas: np.ndarray,
    costs: Costs,
) -> np.ndarray:
    """Give each foreground pixel to its likeliest sprite, and average each sprite's pixels.

    Frames come as [row, column × channel]. The last of the `lanes` is the arena.
    """
    sprites, channels = palette.shape
    height, width = frame.shape[0], frame.shape[1] // channels
    totals, priors = np.zeros((sprites, 3)), np.empty(sprites)
    for pixel in _foreground(frame.ravel(), background.ravel(), channels, threshold):
        row, column = divmod(pixel, width)
        down, across = row - (height - 1) / 2, column - (width - 1) / 2
        y, x = down * undo[0, 0] + across * undo[1, 0], down * undo[0, 1] + across * undo[1, 1]
        if not _within(lanes, sprites, y, x):
            continue
        for sprite in range(sprites):
            in_lane = _within(lanes, sprite, y, x)
            priors[sprite] = log_areas[sprite] if in_lane else log_areas[-1] + costs.off_lane
        owner, cover = _owner(frame, background, row, column, threshold, palette, priors, costs)
        totals[owner, 0] += cover * y
        totals[owner, 1] += cover * x
        totals[owner, 2] += cover

    pixel_area = abs(undo[0, 0] * undo[1, 1] - undo[0, 1] * undo[1, 0])
    reading = np.zeros(3 * sprites, np.float32)
    for sprite in range(sprites):
        if totals[sprite, 2] > 0:
            reading[3 * sprite] = totals[sprite, 0] / totals[sprite, 2]
            reading[3 * sprite + 1] = totals[sprite, 1] / totals[sprite, 2]
            reading[3 * sprite + 2] = totals[sprite, 2] * pixel_area
    return reading


@kernel()
def _foreground(frame: np.ndarray, background: np.ndarray, channels: int, threshold: int) -> list:
    pixels: list[int] = []
    for start in range(0, len(frame), _BLOCK):
        seen, under = frame[start : start + _BLOCK], background[start : start + _BLOCK]
        largest = np.uint8(0)
        for index in range(len(seen)):  # No branch and all in uint8, so that it is vectorised.
            largest = max(largest, _gap(seen[index], under[index]))
        if largest > threshold:
            for index in range(len(seen)):
                if _gap(seen[index], under[index]) > threshold:
                    pixel = (start + index) // channels
                    if not pixels or pixels[-1] != pixel:
                        pixels.append(pixel)
    return pixels


@kernel(inline="always")
def _owner(
    frame: np.ndarray,
    background: np.ndarray,
    row: int,
    column: int,
    threshold: int,
    palette: np.ndarray,
    priors: np.ndarray,
    costs: Costs,
) -> tuple[int, float]:
    """The sprite whose colour and lane best explain a pixel, and how much of it that covers."""
    sprites, channels = palette.shape
    start, owner, owned, least = column * channels, 0, 0.0, np.inf
    # At a blurred edge of the background, what the sprite hides has a neighbour's colour.
    for down, across in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)):
        near_row = min(max(row + down, 0), len(background) - 1)
        near_start = min(max(start + across * channels, 0), background.shape[1] - channels)
        step = np.uint8(0)
        for channel in range(channels):
            here, there = (
                background[row, start + channel],
                background[near_row, near_start + channel],
            )
            step = max(step, _gap(here, there))
        if (down or across) and step <= threshold:
            continue
        for sprite in range(sprites):
            contrast, full, overlap = 0.0, 1e-9, 0.0
            for channel in range(channels):
                change = float(frame[row, start + channel]) - background[row, start + channel]
                lead = palette[sprite, channel] - background[near_row, near_start + channel]
                contrast, full, overlap = (
                    contrast + change**2,
                    full + lead**2,
                    overlap + change * lead,
                )
            cover = min(max(overlap / full, 0.0), costs.most_cover)
            error = contrast - 2 * cover * overlap + cover**2 * full
            cost = priors[sprite] + max(
                costs.partial_cover * (1 - cover), costs.excess_cover * (cover - 1)
            )
            cost += error / (threshold**2 / 4 + 0.01 * contrast)
            if cost < least and error < contrast / 4:
                owner, owned, least = sprite, cover, cost
    return owner, owned


@kernel(inline="always")
def _within(lanes: np.ndarray, lane: int, y: float, x: float) -> bool:
    return (
        lanes[lane, 0, 0] <= y <= lanes[lane, 1, 0] and lanes[lane, 0, 1] <= x <= lanes[lane, 1, 1]
    )


@kernel(inline="always")
def _gap(first: int, second: int) -> np.uint8:
    return np.uint8(max(first, second) - min(first, second))
