"""Finding what moves in one domain's frames, at their full size and with no labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from shiftrl.perception.background import Background, Frames, Image, distance

_MOST_BLOBS = 64
_SAME_COLOUR = 24
_SAME_HUE = 0.98
_RAREST = 0.05


class Blobs(NamedTuple):
    """Connected patches of foreground. Places are (row, column) from the frame's centre."""

    frame: Int[np.ndarray, " blob"]
    centre: Float[np.ndarray, "blob 2"]
    extent: Float[np.ndarray, "blob 2"]
    area: Float[np.ndarray, " blob"]
    colour: Float[np.ndarray, "blob channel"]
    contrast: Float[np.ndarray, "blob channel"]

    def take(self, rows: np.ndarray) -> "Blobs":
        return Blobs(*(column[rows] for column in self))

    def solid_colour(self) -> np.ndarray:
        """The colour of the boldest blobs, since a small sprite seldom fills a whole pixel."""
        boldness = np.linalg.norm(self.contrast, axis=1)
        return np.median(self.colour[boldness >= np.quantile(boldness, 0.75)], axis=0)


def same_hue(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether two contrasts with the background differ in strength alone, as blur makes them."""
    lengths = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return np.sum(first * second, axis=-1) >= _SAME_HUE * lengths


def moving_blobs(
    frames: Frames, first: Bool[np.ndarray, " frame"], background: Background
) -> Blobs:
    """The blobs that differ from both the frame before and the one after. A score does not."""
    rows = [
        (index, *blob)
        for index in np.flatnonzero(~first[1:-1] & ~first[2:]) + 1
        for blob in _blobs_in(frames[index], frames[[index - 1, index + 1]], background)
    ]
    if not rows:
        return Blobs(*(np.zeros(0) for _ in Blobs._fields))
    return Blobs(*map(np.array, zip(*rows, strict=True)))


def sort_into_sprites(blobs: Blobs, frames: int, threshold: int) -> list[Blobs]:
    """Group blobs by colour and then by lane, most often seen first. Rare groups are dropped."""
    groups: list[np.ndarray] = []
    for group in _by_colour(blobs, max(_SAME_COLOUR, threshold)):
        for index, other in enumerate(groups):
            if _one_sprite(blobs.take(group), blobs.take(other)):
                groups[index] = np.union1d(other, group)
                break
        else:
            groups.append(group)
    sprites = [lane for group in groups for lane in _by_lane(blobs.take(group))]
    common = [one for one in sprites if len(set(one.frame)) >= max(2, _RAREST * frames)]
    return sorted(common, key=lambda one: -len(one.frame))


def _blobs_in(frame: Image, neighbours: Frames, background: Background) -> Iterator[Sequence]:
    foreground = distance(frame, background.image) > background.threshold
    labels, _ = ndimage.label(foreground, np.ones((3, 3)))
    middle = (np.array(frame.shape[:2]) - 1) / 2
    for label, box in enumerate(ndimage.find_objects(labels, _MOST_BLOBS), 1):
        if box is None:
            return
        inside = labels[box] == label
        colours = frame[box][inside]
        changes = distance(neighbours[:, *box][:, inside], colours)
        if changes.max(1).min() <= 1.5 * background.threshold:
            continue
        gaps = colours - background.image[box][inside].astype(float)
        contrast = np.linalg.norm(gaps, axis=1)
        solid = distance(colours, colours[contrast.argmax()]) <= background.threshold
        centre = (
            contrast @ np.argwhere(inside) / contrast.sum() + [side.start for side in box] - middle
        )
        area = contrast.sum() / contrast[solid].mean()
        yield centre, inside.shape, area, colours[solid].mean(0), gaps[solid].mean(0)


def _by_colour(blobs: Blobs, tolerance: float) -> Iterator[np.ndarray]:
    left = np.arange(len(blobs.frame))
    while len(left):
        leaders = left[:: 1 + len(left) // 200, None]
        near = distance(blobs.colour[leaders], blobs.colour[left]) <= tolerance
        near &= same_hue(blobs.contrast[leaders], blobs.contrast[left]) | (leaders == left)
        members = near[near.sum(1).argmax()]
        yield left[members]
        left = left[~members]


def _one_sprite(some: Blobs, others: Blobs) -> bool:
    """Whether these look alike and are hardly ever seen together."""
    alike = same_hue(some.contrast.mean(0), others.contrast.mean(0))
    alike |= distance(some.solid_colour(), others.solid_colour()) <= _SAME_COLOUR
    return bool(alike and np.isin(some.frame, others.frame).mean() < 0.1)


def _by_lane(blobs: Blobs) -> list[Blobs]:
    """Split blobs that are seen several at a time, by a gap between their paths or by size."""
    if len(blobs.frame) <= 1.1 * len(set(blobs.frame)):
        return [blobs]
    splits = []
    for places, extents in zip(blobs.centre.T, blobs.extent.T, strict=True):
        ordered = np.sort(places)
        widest = np.diff(ordered).argmax()
        if ordered[widest + 1] - ordered[widest] > 2 * np.median(extents):
            splits.append(places <= ordered[widest])
    small, large = np.quantile(blobs.area, [0.1, 0.9])
    if large > 3 * small:
        splits.append(blobs.area < np.sqrt(small * large))
    return _by_lane(blobs.take(splits[0])) + _by_lane(blobs.take(~splits[0])) if splits else [blobs]
