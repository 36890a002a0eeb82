"""A frame as a short list of the pixels that stand out from its background.

Everything after this step costs the same at any resolution.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

_ADJACENT = [(0, 1), (0, -1), (1, 0), (-1, 0)]
NEIGHBOURS = np.array(
    [
        *_ADJACENT,
        *[(3 * row, 3 * column) for row, column in _ADJACENT],
        *[(row, column) for row in (-2, 2) for column in (-2, 2)],
    ]
)


class Foreground(eqx.Module):
    """The pixels with the most contrast, which is distance from the background beyond the noise."""

    position: Float[Array, "2 pixel"]
    """x to the right and y upwards, in pixels from the frame's centre."""
    contrast: Float[Array, " pixel"]
    peak: Float[Array, " pixel"]
    """The most contrast on or beside the pixel, which tells the shade of a blurred rim."""
    shape: Float[Array, "neighbour pixel"]
    """The contrast of nearby pixels against this one's, from -1 to 1, whatever the colour."""
    colour: Float[Array, "channel pixel"]
    background: Float[Array, "channel pixel"]


def contrast_of(image: Array, background: Array, threshold: ArrayLike) -> Float[Array, " pixel"]:
    """Zero within the noise, and nearly the plain distance well beyond it."""
    squares = jnp.square(image - background).reshape(-1, image.shape[-1])
    squared = sum(squares[:, channel] for channel in range(image.shape[-1]))
    # Ending on a division makes XLA store the result, not work it out again at each look-up.
    return jnp.maximum(squared - jnp.square(threshold), 0) / jnp.sqrt(squared + 1e-12)


def find_foreground(
    image: Array, background: Array, threshold: ArrayLike, count: int
) -> Foreground:
    """The `count` strongest pixels. Spare places hold no contrast."""
    height, width, channels = image.shape
    contrasts = contrast_of(image, background, threshold)
    contrast, index = jax.lax.top_k(contrasts, count)
    row, column = index // width, index % width
    rows, columns = row + NEIGHBOURS[:, :1], column + NEIGHBOURS[:, 1:]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    around = inside * _pick(contrasts, index + (NEIGHBOURS @ [width, 1])[:, None])
    return Foreground(
        position=jnp.stack([column - (width - 1) / 2, (height - 1) / 2 - row]),
        contrast=contrast,
        peak=jnp.maximum(contrast, around[: len(_ADJACENT)].max(0)),
        shape=(around - contrast) / (around + contrast + 0.02),
        colour=_pick(image.reshape(-1, channels), index).T,
        background=_pick(background.reshape(-1, channels), index).T,
    )


def _pick(rows: Array, index: Array) -> Array:
    return jnp.asarray(rows).at[index].get(mode="clip", wrap_negative_indices=False)
