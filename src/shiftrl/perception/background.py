"""What stays still in a domain's frames, and the noise on top of it."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from shiftrl.perception.frames import Shrunk, evenly_spaced

Frames = UInt8[np.ndarray, "frame row column channel"]
Image = UInt8[np.ndarray, "row column channel"]

_SAMPLED_FRAMES = 25
LEAST_THRESHOLD = 4
_SHADES = 256 // LEAST_THRESHOLD


class Background(NamedTuple):
    """What stays still. A pixel is foreground if a channel is over `threshold` away from it."""

    image: Image
    noise: float
    threshold: int


def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest difference in any channel."""
    gaps = np.maximum(first, second) - np.minimum(first, second)
    return reduce(np.maximum, np.moveaxis(gaps, -1, 0))


def find_background(frames: Frames | Shrunk) -> Background:
    """In colours from 0 to 255, whether the `frames` are whole or shrunk."""
    sample = _sample(frames, _SAMPLED_FRAMES)
    noise = _noise_level(sample)
    threshold = min(round(LEAST_THRESHOLD + 6.5 * noise), 127)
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


def is_still(frames: Frames | Shrunk) -> bool:
    """Whether most pixels change by noise alone. Unlike motion, noise differs between pixels."""
    sample = _sample(frames, 4 * _SAMPLED_FRAMES)
    image, _, threshold = find_background(sample)
    foreground = distance(sample, image) > threshold
    deviations = (sample - image.astype(np.float32)) * ~foreground[..., None]
    shared = np.mean(deviations[:, 1:] * deviations[:, :-1])
    shared = max(shared, np.mean(deviations[:, :, 1:] * deviations[:, :, :-1]))
    drifting = shared > max(0.5 * np.mean(deviations**2), LEAST_THRESHOLD**2 / 4)
    return bool(foreground.mean() < 0.25 and not drifting)


def _sample(frames: Frames | Shrunk, count: int) -> Frames:
    sample = frames[evenly_spaced(len(frames), count)]
    return sample if sample.dtype == np.uint8 else np.rint(255 * sample).astype(np.uint8)


def _noise_level(sample: Frames) -> float:
    """The standard deviation in the noisiest channel; clipping at 0 or 255 quietens the others."""
    if len(sample) < 2:
        return 0.0
    changes = np.abs(np.diff(sample[:, ::3, ::3].astype(np.int16), axis=0))
    largest = changes.max(-1)
    # A faint change on something's path is its blurred rim, and no noise.
    peaks = largest.max(0)
    quiet = peaks <= max(3 + 3 * np.quantile(largest, 0.8), peaks.min())
    return float(np.sqrt(np.mean(np.square(changes[:, quiet], dtype=float), (0, 1)).max() / 2))


def _shades(colours: np.ndarray, width: int) -> np.ndarray:
    return (colours // width) @ _SHADES ** np.arange(colours.shape[-1])
