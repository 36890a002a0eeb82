"""The modified Cartpole seen through a camera: a compiled, anti-aliased renderer."""

import math
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float, PRNGKeyArray, UInt8
from scipy.special import ndtri

from shiftrl._errors import InputError
from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.data.spaces import SMALLEST_IMAGE_SIDE
from shiftrl.envs import cartpole, refuse_rendering
from shiftrl.envs.cartpole import POSITION_LIMIT, Cartpole, State

# The paper's scene, in its own 400 pixels, with heights from the bottom edge.
SCENE = 400
CART_WIDTH, CART_HEIGHT, CART_CENTRE = 50, 30, 100
POLE_WIDTH, POLE_LENGTH = 10, 125
AXLE_HEIGHT = CART_CENTRE + CART_HEIGHT / 4
POLE_COLOUR = (0.8, 0.6, 0.4)
LARGEST_SIZE = 1024

_LUMA = (0.299, 0.587, 0.114)
_QUANTILE_BITS = 12
_NORMAL_QUANTILES = ndtri((np.arange(2**_QUANTILE_BITS) + 0.5) / 2**_QUANTILE_BITS).astype("f")


def render(state: State, size: int, grey: bool = False) -> Float[Array, "size size channel"]:
    """A black cart and a brown pole on white, as if drawn large and shrunk bilinearly."""
    position, angle = state[0], state[2]
    pixel = SCENE / size
    centres = (np.arange(size, dtype=np.float32) + 0.5) * pixel
    x = (centres - SCENE / 2 * (1 + position / POSITION_LIMIT))[None, :]
    y = centres[::-1, None]
    cart = _cover(x, CART_WIDTH, pixel) * _cover(y - CART_CENTRE, CART_HEIGHT, pixel)

    sin, cos = jnp.sin(angle), jnp.cos(angle)
    across = x * cos - (y - AXLE_HEIGHT) * sin
    along = x * sin + (y - AXLE_HEIGHT) * cos - (POLE_LENGTH - POLE_WIDTH) / 2
    pole = _cover(across, POLE_WIDTH, pixel) * _cover(along, POLE_LENGTH, pixel)
    colour = np.array([np.dot(POLE_COLOUR, _LUMA)] if grey else POLE_COLOUR, np.float32)
    return ((1 - pole) * (1 - cart))[..., None] + pole[..., None] * colour


def _cover(offset: Array | np.ndarray, width: float, pixel: float) -> Array:
    """How much of a pixel's triangular filter lies in a band, `offset` from the band's middle."""

    def below(edge: Array | np.ndarray) -> Array:
        edge = jnp.clip(edge / pixel, -1, 1)
        return edge - 0.5 * edge * jnp.abs(edge)

    return below(offset + width / 2) - below(offset - width / 2)


def _gaussian(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Standard normal noise, looked up by a hash of each pixel's number. JAX's is far slower."""
    bits = jax.random.bits(key) + jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's finaliser
        bits = (bits ^ bits >> shift) * np.uint32(multiplier)
    quantile = bits >> (32 - _QUANTILE_BITS)
    return jnp.asarray(_NORMAL_QUANTILES).at[quantile].get(mode="promise_in_bounds")


@final
class CartpolePixels(Dynamics):
    """`noise` is the standard deviation of Gaussian noise on each channel, from 0 to 255."""

    physics: Cartpole
    noise: float | None = None
    size: int = eqx.field(static=True, default=32)
    grey: bool = eqx.field(static=True, default=False)

    def reset(self, key: PRNGKeyArray) -> State:
        return self.physics.reset(key)

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        return self.physics.step(key, state, action)

    def observe(self, key: PRNGKeyArray, state: State) -> UInt8[Array, "size size channel"]:
        levels = 255 * render(state, self.size, self.grey)
        if self.noise is not None:
            levels += self.noise * _gaussian(key, levels.shape)
        return jnp.clip(levels + 0.5, 0, 255).astype(jnp.uint8)


def make(
    gravity: float = 9.8,
    cart_mass: float = 1.0,
    gain: float = 1.0,
    noise: float | None = None,
    size: int = 32,
    grey: bool = False,
    render_mode: str | None = None,
) -> CompiledEnv:
    refuse_rendering(render_mode)
    if size not in range(SMALLEST_IMAGE_SIDE, LARGEST_SIZE + 1):
        raise InputError(f"size must be {SMALLEST_IMAGE_SIDE} to {LARGEST_SIZE}, got {size}")
    if noise is not None and not noise >= 0:
        raise InputError(f"noise must not be negative, got {noise}")
    physics = cartpole.make(gravity, cart_mass, gain).dynamics
    return CompiledEnv(
        CartpolePixels(physics, noise, int(size), bool(grey)),
        spaces.Box(0, 255, (int(size), int(size), 1 if grey else 3), np.uint8),
        spaces.Discrete(2),
    )
