"""Turning and resizing frames, at a cost that follows how much of the picture has changed."""

import math
from functools import lru_cache
from typing import final

import numpy as np
from scipy import ndimage, sparse, special

from shiftrl._kernels import kernel

Size = tuple[int, ...]
"""A frame's height and width."""


@final
class Resampler:
    """Applies `weights`, a matrix from old pixels to new, to one frame after another."""

    def __init__(self, weights: sparse.csr_array, shape: tuple[int, ...], size: Size) -> None:
        readers = weights.tocsc()
        self._matrix = (
            weights.indptr,
            weights.indices,
            weights.data,
            readers.indptr,
            readers.indices,
        )
        self._last = np.zeros(math.prod(shape), np.uint8)
        self._result = np.zeros((*size, *shape[2:]), np.uint8)

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if frame.size != self._last.size or frame.dtype != np.uint8:
            raise ValueError(f"a frame of {frame.dtype} and shape {frame.shape} is not as declared")
        _refresh(frame.ravel(), self._last, self._result.ravel(), *self._matrix)
        return self._result.copy()


@lru_cache(maxsize=16)
def area_weights(old: Size, new: Size) -> sparse.csr_array:
    """The share of each new pixel that each old one covers."""

    def overlaps(before: int, after: int) -> sparse.csr_array:
        edges = np.linspace(0, before, after + 1)
        covered = np.clip(edges[:, None] - np.arange(before), 0, 1)
        return sparse.csr_array(np.diff(covered, axis=0) * after / before)

    return sparse.kron(*map(overlaps, old, new), format="csr").astype(np.float32)


def turn(degrees: float) -> np.ndarray:
    """The matrix that turns (row, column) offsets clockwise; exact at quarter turns."""
    cosine, sine = special.cosdg(degrees), special.sindg(degrees)
    return np.array([[cosine, sine], [-sine, cosine]])


def turned_size(size: Size, degrees: float) -> Size:
    return tuple(np.rint(np.abs(turn(degrees)) @ size).astype(int).tolist())


@lru_cache(maxsize=16)
def turn_weights(old: Size, degrees: float, new: Size) -> sparse.csr_array:
    """Bilinear weights for a turn about the centre. What lies outside the old frame is black."""
    offsets = np.indices(new).reshape(2, -1).T - (np.array(new) - 1) / 2
    origins = offsets @ turn(degrees) + (np.array(old) - 1) / 2
    corners = np.floor(origins).astype(int) + np.indices((2, 2)).reshape(2, 4, 1).transpose(1, 2, 0)
    shares = np.prod(1 - np.abs(corners - origins), axis=-1)
    used = (shares > 0) & np.all((corners >= 0) & (corners < old), axis=-1)
    entries = np.nonzero(used)[1], np.ravel_multi_index(tuple(corners[used].T), old)
    return sparse.csr_array((shares[used], entries), (len(offsets), math.prod(old)), np.float32)


def without_rim(weights: sparse.csr_array, size: Size) -> sparse.csr_array:
    """`weights` with the rim, which a turn blends with black, copied from the pixels inside it."""
    inside = ndimage.binary_erosion((weights.sum(1) > 0.999).reshape(size), np.ones((3, 3)))
    _, nearest = ndimage.distance_transform_edt(~inside, return_indices=True)
    return weights[np.ravel_multi_index(nearest, size).ravel()]


@kernel()
def _refresh(
    frame: np.ndarray,
    last: np.ndarray,
    result: np.ndarray,
    starts: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    reader_starts: np.ndarray,
    readers: np.ndarray,
) -> None:
    """Work out again each pixel of `result` that reads a pixel which differs from `last`."""
    channels = len(frame) // (len(reader_starts) - 1)
    fresh = np.zeros(len(starts) - 1, np.bool_)
    for block in range(0, len(frame), 256):
        now, before = frame[block : block + 256], last[block : block + 256]
        differs = np.uint8(0)
        for index in range(len(now)):  # No branch, so that the compiler vectorises it.
            differs |= now[index] ^ before[index]
        if not differs:
            continue
        for index in range(len(now)):
            if now[index] == before[index]:
                continue
            before[index] = now[index]
            pixel = (block + index) // channels
            for entry in range(reader_starts[pixel], reader_starts[pixel + 1]):
                reader = readers[entry]
                if fresh[reader]:
                    continue
                fresh[reader] = True
                for channel in range(channels):
                    total = 0.5
                    for tap in range(starts[reader], starts[reader + 1]):
                        total += weights[tap] * frame[inputs[tap] * channels + channel]
                    result[reader * channels + channel] = int(total)
