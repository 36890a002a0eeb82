"""The patch encoder, which assumes nothing about the scene.

It is all matrix products: XLA's convolutions are many times slower on a CPU.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.perception.encoders.base import Code, Picture, ShrinkingEncoder
from shiftrl.perception.encoders.search import Found, Search
from shiftrl.perception.frames import Shrunk, evenly_spaced

_PATCH = 8
_FEATURES = 16
_HIDDEN = 64
_RECONSTRUCTION_WEIGHT = 20.0


@stored("lighting")
class Lighting(eqx.Module):
    """theta_o of the patch encoder: a frame is `gain` × the shared scene + `offset`."""

    gain: Float[Array, " channel"]
    offset: Float[Array, " channel"]


@stored("patch-encoder")
class PatchEncoder(ShrinkingEncoder):
    """Principal components, which a network over 8×8 patches learns to correct."""

    mean: Picture
    spread: Float[Array, ""]
    components: Float[Array, "code pixel"]
    """Orthonormal directions of the frames."""
    component_scale: Code
    gates: Code
    """How much of each dimension reaches the decoder."""
    encoder_layers: tuple[Array, Array, Array]
    decoder_layers: tuple[Array, Array, Array]
    names: tuple[str, ...] = eqx.field(static=True)
    resolution: int = eqx.field(static=True)

    @property
    def parts(self) -> tuple[str, ...]:
        return ("frame",)

    def calibrate(self, frames: Shrunk) -> Lighting:
        deviations = np.asarray(self.component_scale) * np.asarray(self.spread)
        return _lighting(frames, np.asarray(self.mean), np.asarray(self.components), deviations)

    def read(self, image: Picture, appearance: Lighting) -> Picture:
        scene = (image - appearance.offset) / appearance.gain
        return ((scene - self.mean) / self.spread).astype(jnp.float16)

    def encode(self, reading: Picture) -> tuple[Code, Code]:
        components, scale = jax.lax.stop_gradient((self.components, self.component_scale))
        image = reading.astype(jnp.float32)
        embed, gather, output = self.encoder_layers
        features = jax.nn.silu(_dense(_to_patches(image), embed)).ravel()
        code = components @ image.ravel() / scale
        code += _dense(jax.nn.silu(_dense(features, gather)), output)
        return code, jnp.ones_like(code)

    def reconstruction_loss(self, codes: Array, readings: Array) -> Array:
        """The share of variance lost, and the KL divergence that keeps the code white."""
        error = jnp.mean(jnp.square(jax.vmap(self._decode)(codes) - readings))
        moments = codes.T @ codes / len(codes) + 1e-3 * jnp.eye(codes.shape[1])
        unwhite = 0.5 * (jnp.trace(moments) - jnp.linalg.slogdet(moments)[1]) / len(moments)
        return _RECONSTRUCTION_WEIGHT * error + unwhite

    def draw(self, code: Code, appearance: Lighting) -> Picture:
        scene = self.mean + self.spread * self._decode(code)
        return appearance.gain * scene + appearance.offset

    def edge_strengths(self) -> Array:
        return jnp.abs(self.gates)[None]

    def jump_sizes(self) -> Code:
        return jnp.full(len(self.names), 1e3, jnp.float32)

    def _decode(self, code: Code) -> Picture:
        components, scale = jax.lax.stop_gradient((self.components, self.component_scale))
        expand, scatter, paint = self.decoder_layers
        code *= self.gates
        features = jax.nn.silu(_dense(jax.nn.silu(_dense(code, expand)), scatter))
        detail = _from_patches(_dense(features.reshape(-1, _FEATURES), paint), self.mean.shape)
        return ((code * scale) @ components).reshape(self.mean.shape) + detail


def discover(search: Search) -> Found:
    """An encoder that starts as the frames' principal components."""
    domains, size = search.shrunk, search.code_size
    generator = np.random.default_rng(np.asarray(jax.random.key_data(search.key)))
    reference = _principal(domains[0], size, generator)
    lightings = [_lighting(frames, *reference) for frames in domains]
    scenes = np.concatenate(
        [
            (frames - np.asarray(lighting.offset)) / np.asarray(lighting.gain)
            for frames, lighting in zip(domains, lightings, strict=True)
        ]
    )
    mean, components, deviations = _principal(scenes, size, generator)
    if not len(components):
        raise InputError("the frames never change, so there is no state to find in them")
    spread = np.sqrt(scenes.var(0).mean())

    def layer(inputs: int, outputs: int, scale: float = 1.0) -> Array:
        weights = generator.normal(0, scale, (inputs + 1, outputs))
        return jnp.asarray(np.float32(weights))

    patches, pixels = jax.eval_shape(_to_patches, mean).shape
    features, size = patches * _FEATURES, len(components)
    encoder = PatchEncoder(
        mean=jnp.asarray(mean),
        spread=jnp.asarray(spread),
        components=jnp.asarray(components),
        component_scale=jnp.asarray(deviations / spread),
        gates=jnp.asarray(np.ones(size, np.float32)),
        encoder_layers=(
            layer(pixels, _FEATURES),
            layer(features, _HIDDEN),
            layer(_HIDDEN, size, 0),
        ),
        decoder_layers=(
            layer(size, _HIDDEN),
            layer(_HIDDEN, features),
            layer(_FEATURES, pixels, 0),
        ),
        names=tuple(f"code{index}" for index in range(size)),
        resolution=search.resolution,
    )
    return Found(encoder, lightings)


def _dense(inputs: Array, layer: Array) -> Array:
    """An affine map whose weights are all of order 1, so that one learning rate suits them."""
    return (inputs @ layer[:-1] + layer[-1]) / np.sqrt(len(layer))


def _to_patches(image: Picture) -> Float[Array, "patch patch_pixel"]:
    height, width, channels = image.shape
    image = jnp.pad(image, ((0, -height % _PATCH), (0, -width % _PATCH), (0, 0)))
    grid = image.reshape(len(image) // _PATCH, _PATCH, -1, _PATCH * channels)
    return grid.swapaxes(1, 2).reshape(-1, _PATCH * _PATCH * channels)


def _from_patches(patches: Array, shape: tuple[int, ...]) -> Picture:
    height, width, channels = shape
    rows = -(-height // _PATCH)
    grid = patches.reshape(rows, -1, _PATCH, _PATCH * channels).swapaxes(1, 2)
    return grid.reshape(rows * _PATCH, -1, channels)[:height, :width]


def _principal(
    frames: Shrunk, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean frame, up to `size` principal components, and the frames' spread along each."""
    mean = frames.mean(0)
    centred = (frames - mean).reshape(len(frames), -1)
    basis = generator.normal(size=(centred.shape[1], size + 8)).astype(np.float32)
    for _ in range(3):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, singular, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    deviations = singular[:size] / np.float32(np.sqrt(len(frames)))
    kept = deviations > max(0.03 * deviations[0], 1e-3)
    return mean, (turn @ basis.T)[:size][kept], deviations[kept]


def _lighting(
    frames: Shrunk, mean: np.ndarray, components: np.ndarray, deviations: np.ndarray
) -> Lighting:
    """The gain and offset under which the components explain the frames.

    It is no change at all unless one clearly helps: a few frames may be bright by chance.
    """
    frames = frames[evenly_spaced(len(frames), 100)]
    axes, channels = (0, 1, 2), frames.shape[-1]

    def explain(gain: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, float]:
        centred = ((frames - offset) / gain - mean).reshape(len(frames), -1)
        scenes = mean + (centred @ components.T @ components).reshape(frames.shape)
        return scenes, float(np.mean((gain * scenes + offset - frames) ** 2))

    unchanged = np.ones(channels, np.float32), np.zeros(channels, np.float32)
    _, plain_error = explain(*unchanged)

    # Start by matching each channel's mean and variance, then refine by least squares.
    motion = np.square(components.T * deviations).sum(1).reshape(mean.shape)
    gain = np.sqrt((frames.var(axes) + 1e-5) / (mean.var((0, 1)) + motion.mean((0, 1)) + 1e-5))
    gain = np.copysign(gain, ((mean - mean.mean((0, 1))) * frames).mean(axes) + 1e-5)
    scenes, error = explain(gain, frames.mean(axes) - gain * mean.mean((0, 1)))
    for _ in range(4):
        contrast = scenes - scenes.mean(axes)
        gain = ((contrast * frames).mean(axes) + 1e-5) / (contrast.var(axes) + 1e-5)
        gain = np.copysign(np.maximum(np.abs(gain), 0.05), gain)
        offset = frames.mean(axes) - gain * scenes.mean(axes)
        scenes, error = explain(gain, offset)
    return Lighting(*map(jnp.asarray, (gain, offset) if error < 0.7 * plain_error else unchanged))
