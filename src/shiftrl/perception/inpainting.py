"""Backgrounds of shrunk frames with the objects painted out, even those that never move."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from shiftrl.perception.background import LEAST_THRESHOLD
from shiftrl.perception.frames import Shrunk

Image = Float[np.ndarray, "height width channel"]
Mask = Bool[np.ndarray, "height width"]

SAME_SCENE = 0.8
"""Two backgrounds show one scene if this share of their pixels agree after recolouring."""

_RIM = 4


def source_backgrounds(domains: Sequence[Shrunk], thresholds: Sequence[float]) -> list[Image]:
    """Each domain's background, with objects painted out even if they hardly ever move."""
    medians = [np.median(frames, axis=0) for frames in domains]
    # A marker that stands in another place in each domain is an object, not background.
    moved = np.zeros(medians[0].shape[:2], bool)
    for median in medians[1:]:
        for one, other in ((medians[0], median), (median, medians[0])):
            differs = _distance(_recoloured(one, other), other) > 2 * max(thresholds)
            if 1 - differs.mean() >= SAME_SCENE:
                moved |= differs
    backgrounds = []
    for frames, median, threshold in zip(domains, medians, thresholds, strict=True):
        restless = np.mean(_distance(frames, median) > threshold, axis=0) > 0.25
        backgrounds.append(_painted_out(frames, median, _enclosed(restless | moved), threshold))
    return backgrounds


def matching_background(frames: Shrunk, known: Sequence[Image], threshold: float) -> Image:
    """The background of a few frames, in which a resting object would pass for background.

    It is the known background that fits best once recoloured, or their own if none fits.
    """
    median = np.median(frames, axis=0)
    candidates = [*known, *(_recoloured(background, median) for background in known)]
    errors = [np.minimum(_distance(image, median), 2 * threshold) for image in candidates]
    best = int(np.argmin([error.mean() for error in errors]))
    if np.mean(errors[best] <= threshold) >= SAME_SCENE:
        return _softened(candidates[best], median, threshold)
    return source_backgrounds([frames], [threshold])[0]


def _softened(background: Image, median: Image, threshold: float) -> Image:
    """`background` with its edges as `median` shows them, if it only blends their sides."""
    least, most = (
        extreme(background, size=(5, 5, 1))
        for extreme in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    blends = _distance(median, median.clip(least, most)) <= threshold
    blends &= _distance(median, background) > threshold / 2
    # Blur shows on most edges. A few such pixels are rather an object that rests on a texture.
    blurred = blends.sum() > 0.1 * np.sum(_distance(least, most) > threshold)
    return np.where(blends[..., None], median, background) if blurred else background


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = first - second
    return np.sqrt(np.einsum("...c,...c->...", difference, difference))


def _recoloured(image: Image, like: Image) -> Image:
    """`image` in the colours of `like`: a robust affine map, then a shift for each flat colour."""
    colours, wanted = image.reshape(-1, image.shape[-1]), like.reshape(-1, like.shape[-1])
    inputs = np.column_stack([colours, np.ones(len(colours))])
    mapped = colours + np.median(wanted - colours, axis=0)
    for _ in range(10):
        weights = 1 / (_distance(mapped, wanted) + LEAST_THRESHOLD / 255)[:, None]
        mapped = inputs @ np.linalg.lstsq(inputs * weights, wanted * weights, rcond=1e-3)[0]
    _, groups, sizes = np.unique(
        np.round(colours * 24), axis=0, return_inverse=True, return_counts=True
    )
    for group in np.flatnonzero(sizes >= 0.02 * len(colours)):
        members = groups == group
        mapped[members] += np.median(wanted[members] - mapped[members], axis=0)
    return mapped.reshape(image.shape).clip(0, 1).astype(np.float32)


def _enclosed(edges: Mask) -> Mask:
    """`edges` and what lies between them: only the rim of a trembling object ever changes."""
    reach = max(edges.shape) // 8 * 2 + 1
    between = ndimage.minimum_filter(ndimage.maximum_filter(edges, reach), reach)
    return ndimage.maximum_filter(between, 5)


def _painted_out(frames: Shrunk, median: Image, holes: Mask, threshold: float) -> Image:
    """Fill `holes` from their surroundings, along the row or the column that is smoother."""
    background = median.copy()
    for row, column in np.argwhere(holes):
        guess, roughness = min(
            _bridge(median[row], holes[row], column),
            _bridge(median[:, column], holes[:, column], row),
            key=lambda bridge: bridge[1],
        )
        if _distance(median[row, column], guess) <= 1.5 * roughness:
            continue
        seen = frames[:, row, column]
        nearest = seen[np.argmin(_distance(seen, guess))]
        uncovered = _distance(nearest, guess) <= 3 * roughness + threshold
        background[row, column] = nearest if uncovered and roughness > threshold else guess
    return background


def _bridge(line: np.ndarray, holes: np.ndarray, at: int) -> tuple[np.ndarray, float]:
    """Interpolate across the hole at `at`, and say how far the pixels beside it stray from that."""
    known = np.flatnonzero(~holes)
    if len(known) < 2 * _RIM:
        return line[at], np.inf
    after = np.clip(np.searchsorted(known, at), 1, len(known) - 1)
    start, end = known[after - 1], known[after]
    share = np.clip((at - start) / (end - start), 0, 1)
    guess = (1 - share) * line[start] + share * line[end]
    rim = line[known[np.argsort(np.abs(np.arange(len(known)) - after + 0.5))[: 2 * _RIM]]]
    return guess, float(_distance(rim, guess).max())
