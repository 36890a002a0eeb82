"""The background of frames at their full size, in uint8, for registration and for sprites."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

Frames = UInt8[np.ndarray, "frame row column channel"]
Image = UInt8[np.ndarray, "row column channel"]

_SAMPLED_FRAMES = 25
_LEAST_THRESHOLD = 4
_SHADES = 256 // _LEAST_THRESHOLD


class Background(NamedTuple):
    """What stays still. A pixel is foreground if a channel is over `threshold` away from it."""

    image: Image
    noise: float
    threshold: int


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest difference in any channel."""
    gaps = np.maximum(first, second) - np.minimum(first, second)
    return reduce(np.maximum, np.moveaxis(gaps, -1, 0))


def find_background(frames: Frames) -> Background:
    sample = frames[np.unique(np.linspace(0, len(frames) - 1, _SAMPLED_FRAMES).astype(int))]
    noise = _noise_level(sample)
    threshold = min(round(_LEAST_THRESHOLD + 6.5 * noise), 127)
    image = np.sort(sample, axis=0)[len(sample) // 2]

    # Where a sprite lingers, the median is the sprite. The background's colour is the commoner one.
    restless = np.mean(distance(sample, image) > threshold, axis=0) > 0.1
    seen = sample[:, restless]
    recurs = np.sum(distance(seen[:, None], seen) <= threshold, axis=1) >= 2
    counts = np.bincount(_shades(image, threshold).ravel(), minlength=_SHADES**3)
    commonness = counts[_shades(seen, threshold)]
    image[restless] = seen[np.argmax(recurs * (1 + commonness), axis=0), np.arange(seen.shape[1])]
    if noise > 0:
        agrees = (distance(sample, image) <= threshold)[..., None]
        total = image + np.sum(sample * agrees, axis=0, dtype=np.float32)
        image = np.rint(total / (1 + agrees.sum(0))).astype(np.uint8)
    return Background(image, noise, threshold)


def _noise_level(sample: Frames) -> float:
    """The standard deviation in the noisiest channel; clipping at 0 or 255 quietens the others."""
    if len(sample) < 2:
        return 0.0
    changes = np.abs(np.diff(sample[:, ::3, ::3].astype(np.int16), axis=0))
    changes = changes.reshape(-1, sample.shape[-1]).astype(np.float32)
    quiet = changes.max(1) <= 3 + 3 * np.quantile(changes.max(1), 0.8)
    return float(np.sqrt(np.mean(changes[quiet] ** 2, axis=0).max() / 2))


def _shades(colours: np.ndarray, width: int) -> np.ndarray:
    return (colours // width) @ _SHADES ** np.arange(colours.shape[-1])
