"""Frames: shrinking them to the size that the encoders work at."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

Shrunk = Float[np.ndarray, "frame height width channel"]


def block_size(size: Sequence[int], resolution: int) -> int:
    """The side of the blocks of pixels that `shrink` averages in a frame of `size`."""
    return math.ceil(max(size) / resolution)


def shrink(frame: ArrayLike, resolution: int) -> Float[Array, "height width channel"]:
    """Average blocks of pixels until no side exceeds `resolution`, and scale to [0, 1]."""
    image = jnp.atleast_3d(frame).astype(jnp.float32) / 255
    height, width, channels = image.shape
    block = block_size((height, width), resolution)
    if block == 1:
        return image
    image = jnp.pad(image, ((0, -height % block), (0, -width % block), (0, 0)), mode="edge")
    rows = sum(image[offset::block] for offset in range(block))
    return jnp.reshape(rows, (-1, image.shape[1] // block, block, channels)).mean(2) / block


def evenly_spaced(length: int, count: int, *, repeat: bool = False) -> np.ndarray:
    """`count` indices across `length` rows; fewer if there are fewer rows, unless `repeat`."""
    return np.linspace(0, length - 1, count if repeat else min(count, length)).astype(int)
