"""The geometric part of theta_o: how a domain's frames are turned and scaled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from scipy import ndimage

from shiftrl.data.resampling import Size, turn, turned_size
from shiftrl.perception.background import Background, Image, distance

Regions = UInt8[np.ndarray, "row column"]
"""A background without its colours: pixels that share a colour share a number."""

_MOST_REGIONS = 16
_OUTSIDE = _MOST_REGIONS
_REGION_TOLERANCE = 12
_SAMPLES = 2500
_ANGLE_STEP = 6
_RIVAL_MARGIN = 0.05
_MOST_RIVALS = 12
_QUARTERS = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) / 4


class Placement(NamedTuple):
    """A clockwise turn about the centre, and then a scale along the frame's rows and columns."""

    degrees: float
    scale: Float[np.ndarray, " 2"]

    @property
    def undo(self) -> Float[np.ndarray, "2 2"]:
        """`offsets @ undo` takes offsets from this frame's centre to the reference's."""
        return turn(float(self.degrees)) / np.asarray(self.scale, float)[:, None]


def regions_of(image: Image) -> Regions:
    colours, inverse, counts = np.unique(
        image.reshape(-1, image.shape[-1]), axis=0, return_inverse=True, return_counts=True
    )
    leaders: list[np.ndarray] = []
    while counts.any() and len(leaders) < _MOST_REGIONS:
        leaders.append(colours[counts.argmax()])
        counts = counts * (distance(colours, leaders[-1]) > _REGION_TOLERANCE)
    nearest = distance(colours[:, None], np.array(leaders)).argmin(1)
    return nearest[inverse].reshape(image.shape[:2]).astype(np.uint8)


def background_error(regions: Regions, image: Image) -> Callable[[Placement], float]:
    """The share of `image`'s variance that one colour a region leaves, under each placement."""
    size = image.shape[:2]
    chosen = np.random.default_rng(0).integers(size[0] * size[1], size=_SAMPLES)
    offsets = _offsets(size)[chosen] + _QUARTERS[:, None]
    colours = image.reshape(-1, image.shape[-1])[chosen].astype(float)
    colours -= colours.mean(0)
    spread, by_quarter = np.sum(colours**2), np.tile(colours.T, len(_QUARTERS))

    def error(placement: Placement) -> float:
        labels = _look_up(regions, offsets @ placement.undo)
        sums = np.array([np.bincount(labels.ravel(), channel) for channel in by_quarter])
        means = sums / np.maximum(np.bincount(labels.ravel()), 1)
        # A pixel on an edge is a blend. Given to one side, it would make a slight tilt fit better.
        left = np.sum((means.take(labels, axis=1).mean(1) - colours.T) ** 2)
        return left / (spread + _SAMPLES * _REGION_TOLERANCE**2)

    return error


def likely_placements(regions: Regions, image: Image) -> list[tuple[float, Placement]]:
    """The placements under which each region has one colour in `image`, with their errors.

    The best comes first. Several remain where the background is symmetric or plain.
    """
    size, error = image.shape[:2], background_error(regions, image)

    def scored(degrees: float, rule: int) -> tuple[float, Placement]:
        # The picture fills the frame, or lost its corners in the turn, or kept its pixels' size.
        covered = (turned_size(regions.shape, degrees), regions.shape, size)[rule]
        placement = Placement(degrees % 360, np.divide(size, covered))
        # Between equal fits, a quarter turn of the whole picture is the likeliest.
        return error(placement) + 0.01 * (degrees % 90 != 0) + 0.01 * (rule > 0), placement

    angles = np.arange(0.0, 360, _ANGLE_STEP)
    errors = np.array([[scored(angle, rule)[0] for angle in angles] for rule in range(3)])
    rules, columns = np.nonzero(errors == ndimage.minimum_filter1d(errors, 5, mode="wrap"))
    dips = np.argsort(errors[rules, columns], kind="stable")[:_MOST_RIVALS]
    nearby = np.arange(-_ANGLE_STEP / 2, _ANGLE_STEP / 2 + 0.1, 0.5)
    refined = [
        min((scored(angles[columns[dip]] + nudge, rules[dip]) for nudge in nearby), key=_error)
        for dip in dips
    ]
    refined.sort(key=_error)
    return [rival for rival in refined if rival[0] <= refined[0][0] + _RIVAL_MARGIN]


def repainted(
    regions: Regions, background: Background, placement: Placement
) -> tuple[Image, float]:
    """The background with each region's inside in one colour, and the share of it that was not.

    This removes a sprite that stood still in all of a few frames.
    """
    image = background.image.copy()
    size = image.shape[:2]
    labels = _look_up(regions, _offsets(size) @ placement.undo).reshape(size)
    inside = ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)
    wrong = 0
    for label in np.unique(labels[inside]):
        members = inside & (labels == label)
        usual = np.median(image[members], axis=0).astype(np.uint8)
        gaps = distance(image, usual)
        texture = 2 * np.quantile(gaps[members], 0.8)
        image[members & (gaps > max(background.threshold / 2, texture))] = usual
        wrong += np.sum(gaps[members] > max(background.threshold, 2 * _REGION_TOLERANCE))
    return image, wrong / max(inside.sum(), 1)


def undone(frame: np.ndarray, placement: Placement, size: Size) -> np.ndarray:
    """`frame` turned and scaled back to the reference's `size`, by its nearest pixels."""
    places = _offsets(size) @ np.linalg.inv(placement.undo) + (np.array(frame.shape[:2]) - 1) / 2
    rows, columns = np.rint(places).clip(0, np.array(frame.shape[:2]) - 1).astype(int).T
    return frame[rows, columns].reshape(*size, -1)


def _error(scored: tuple[float, Placement]) -> float:
    return scored[0]


def _offsets(size: Size) -> Float[np.ndarray, "pixel 2"]:
    return np.indices(size).reshape(2, -1).T - (np.array(size) - 1) / 2


def _look_up(regions: Regions, offsets: np.ndarray) -> np.ndarray:
    rows, columns = np.moveaxis(np.floor(offsets + np.array(regions.shape) / 2).astype(int), -1, 0)
    height, width = regions.shape
    within = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(within, regions[rows % height, columns % width], _OUTSIDE)
