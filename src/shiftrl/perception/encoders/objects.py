"""The object-centric encoder, for a few things that move over a still background."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftrl._storage import stored
from shiftrl.perception.background import Background, find_background, is_still
from shiftrl.perception.encoders import object_grouping as grouping
from shiftrl.perception.encoders.base import Code, Picture, ShrinkingEncoder, misplacement
from shiftrl.perception.encoders.object_coordinates import MEASURES, Coordinate, choose_coordinates
from shiftrl.perception.encoders.object_grouping import PIXEL_VARIANCE, Grouper, Palette
from shiftrl.perception.encoders.search import Found, Search
from shiftrl.perception.foreground import Foreground, contrast_of, find_foreground
from shiftrl.perception.frames import Shrunk, evenly_spaced
from shiftrl.perception.inpainting import matching_background, source_backgrounds

Reading = tuple[Foreground, Palette]

_BLOBS = 4
_HIDDEN = 8
_SIZE = MEASURES.index("size")
_CALIBRATION_FRAMES = 64
_LOOSEST = 2.0
"""The nats a pixel by which blobs may miss the objects. Compact objects come near zero."""


@stored("appearance")
class Appearance(eqx.Module):
    """theta_o of the object encoder: how one domain's frames look, in colours from 0 to 1."""

    background: Picture
    palette: Palette
    threshold: Float[Array, ""]
    """A pixel nearer to the background than this is background."""
    noise: Float[Array, ""]
    """The standard deviation of the background, from 0 to 255."""


@stored("blob-decoder")
class BlobDecoder(eqx.Module):
    """Draws each object as a few Gaussian blobs, which the code moves and fades."""

    resting: Float[Array, "object 3 blob"]
    """Each blob's x, y and log area at the mean code."""
    log_spread: Float[Array, "object 2 blob"]
    linear: Float[Array, "object 3 blob code"]
    hidden: Float[Array, "object hidden code"]
    hidden_bias: Float[Array, "object hidden"]
    output: Float[Array, "object 3 blob hidden"]
    reach: Float[Array, "object 3"]
    """The scale of each object's motion, so that all weights are near 1 at any resolution."""

    def __call__(self, code: Code, position: Array) -> tuple[Array, Array]:
        """The log area of each object at each position, and of each object in all."""
        bend = jnp.einsum(
            "kabh,kh->kab", self.output, jnp.tanh(self.hidden @ code + self.hidden_bias)
        )
        reach = jax.lax.stop_gradient(self.reach)[..., None]
        blobs = self.resting + reach * (self.linear @ code + bend)
        variance = jnp.exp(2 * self.log_spread) + PIXEL_VARIANCE
        log_height = blobs[:, 2] - 0.5 * jnp.log(variance).sum(1) - jnp.log(2 * jnp.pi)
        fall = sum(
            jnp.square(position[axis] - blobs[:, axis, :, None]) / variance[:, axis, :, None]
            for axis in (0, 1)
        )
        density = jax.nn.logsumexp(log_height[..., None] - 0.5 * fall, axis=1)
        return density, jax.nn.logsumexp(blobs[:, 2], axis=1)


@stored("object-encoder")
class ObjectEncoder(ShrinkingEncoder):
    """The code is a chosen few of the objects' positions, sizes and orientations."""

    grouper: Grouper
    decoder: BlobDecoder
    selection: Float[Array, "code object measure"]
    centre: Code
    scale: Code
    usual: Float[Array, "object 3"]
    """The objects' `grouping.profile` in the sources."""
    sources: Appearance
    """The sources' appearances, stacked."""
    names: tuple[str, ...] = eqx.field(static=True)
    resolution: int = eqx.field(static=True)
    pixel_count: int = eqx.field(static=True)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(f"object{index}" for index in range(len(self.usual)))

    def calibrate(self, frames: Shrunk) -> Appearance:
        still, known = find_background(frames), list(np.asarray(self.sources.background))
        threshold = still.threshold / 255
        background = matching_background(frames, known, threshold)
        sample = frames[evenly_spaced(len(frames), _CALIBRATION_FRAMES, repeat=True)]
        pixels = _foreground_of(sample, background, threshold, self.pixel_count)
        palette = grouping.matching_palette(self.grouper, pixels, self.sources.palette, self.usual)
        return _appearance(still, background, palette)

    def blur(self, appearance: Appearance, coarseness: float) -> np.ndarray:
        known = np.all(np.asarray(self.sources.palette) == appearance.palette, axis=(1, 2)).any()
        extra_noise = float(appearance.noise - self.sources.noise.max())
        return misplacement(coarseness, extra_noise, not known) / np.asarray(self.scale)

    def read(self, image: Picture, appearance: Appearance) -> Reading:
        pixels = find_foreground(
            image, appearance.background, appearance.threshold, self.pixel_count
        )
        return pixels, appearance.palette

    def encode(self, reading: Reading) -> tuple[Code, Code]:
        selection, centre, scale, usual = jax.lax.stop_gradient(
            (self.selection, self.centre, self.scale, self.usual)
        )
        measures, in_view = _measure(self.grouper, reading, usual)
        code = ((selection * measures).sum((1, 2)) - centre) / scale
        in_view = jnp.where(jnp.arange(len(MEASURES)) == _SIZE, 1, in_view[:, None])
        return code, jnp.where(selection == 0, 1, jax.lax.stop_gradient(in_view)).min((1, 2))

    def reconstruction_loss(self, codes: Array, readings: Reading) -> Array:
        """Nats a pixel under the blobs, plus the error in each object's area."""
        pixels, palettes = readings
        shares = jax.vmap(self.grouper)(pixels, palettes)
        density, log_area = jax.vmap(self.decoder)(codes, pixels.position)
        log_chance = density - jax.nn.logsumexp(log_area, axis=1)[:, None, None]
        # A stray pixel far from every blob is noise, and must not drag the blobs to it.
        log_chance = jnp.logaddexp(log_chance, -12.0)
        weights = shares * pixels.contrast[:, None]
        placing = (weights * (jnp.log(shares + 1e-9) - log_chance)).sum() / (weights.sum() + 1e-9)
        area = (weights / jax.vmap(grouping.full_contrast)(pixels, palettes)).sum(2)
        area, usual_area = jax.lax.stop_gradient((area, jnp.exp(self.usual[:, 0])))
        return placing + jnp.mean((jnp.exp(log_area) - area * log_area) / usual_area)

    def draw(self, code: Code, appearance: Appearance) -> Picture:
        image = appearance.background
        height, width, _ = image.shape
        x, y = jnp.meshgrid(jnp.arange(width), jnp.arange(height))
        position = jnp.stack([x.ravel() - (width - 1) / 2, (height - 1) / 2 - y.ravel()])
        covers = jnp.minimum(jnp.exp(self.decoder(code, position)[0]), 1)
        for cover, colour in zip(covers, appearance.palette, strict=True):
            image += cover.reshape(height, width, 1) * (colour - image)
        return image

    def edge_strengths(self) -> Array:
        moves = jnp.square(self.decoder.linear).sum(1).mean(1)
        return jnp.sqrt(moves + jnp.square(self.decoder.hidden).mean(1) + 1e-8)

    def jump_sizes(self) -> Code:
        side = max(self.sources.background.shape[1:3])
        return jax.lax.stop_gradient(side / 3 / self.scale)


def discover(search: Search) -> Found | None:
    """An encoder, if things move over a still background and a few blobs draw them well."""
    domains = search.shrunk
    if not (search.insist or all(map(is_still, domains))):
        return None
    samples = [frames[evenly_spaced(len(frames), 200)] for frames in domains]
    stills = list(map(find_background, samples))
    thresholds = [still.threshold / 255 for still in stills]
    backgrounds = source_backgrounds(samples, thresholds)
    scenes = list(zip(domains, backgrounds, thresholds, strict=True))
    foreground = np.concatenate([_foreground_sizes(*scene) for scene in scenes])
    if not foreground.any():
        return None
    pixel_count = min(
        16 * int(1.15 * np.quantile(foreground, 0.99) / 16 + 1), backgrounds[0][..., 0].size
    )
    pixels = [_foreground_of(*scene, pixel_count) for scene in scenes]

    # Colours may differ between domains, so the search sees one and the rest are matched to it.
    search_key, decoder_key = jax.random.split(search.key)
    clearest = max(range(len(pixels)), key=lambda domain: _range_of_motion(pixels[domain]))
    split = len(domains[clearest]) * 4 // 5
    held_out = jax.tree.map(lambda leaf: leaf[split:], pixels[clearest])
    grouper, palette, scatter = grouping.find_objects(
        jax.tree.map(lambda leaf: leaf[:split], pixels[clearest]),
        held_out,
        side=max(backgrounds[0].shape[:2]),
        most=search.most_objects,
        restarts=search.restarts,
        key=search_key,
    )
    if not search.insist and scatter - _contrast_entropy(np.asarray(held_out.contrast)) >= _LOOSEST:
        return None
    grouper, palette, usual = _largest_first(grouper, palette, pixels[clearest])

    palettes = [palette]
    for domain_pixels in pixels:
        rows = evenly_spaced(len(domain_pixels.contrast), _CALIBRATION_FRAMES, repeat=True)
        sample = jax.tree.map(lambda leaf, rows=rows: leaf[rows], domain_pixels)
        palettes.append(grouping.matching_palette(grouper, sample, palette[None], usual))
    appearances = list(map(_appearance, stills, backgrounds, palettes[1:]))

    measured = [
        _measure_all(grouper, pair, usual) for pair in zip(pixels, palettes[1:], strict=True)
    ]
    measures, in_view = (np.concatenate(part) for part in zip(*measured, strict=True))
    visible = in_view > 0.99
    coordinates = choose_coordinates(measures, visible, [sample.first for sample in search.samples])
    if not coordinates:
        return None
    selection = np.stack([coordinate.weights(len(palette)) for coordinate in coordinates])
    values = np.einsum("fkm,ckm->fc", measures, selection)
    seen = np.ma.array(values, mask=~_in_view(coordinates, visible))
    centre, scale = np.array([seen.mean(0), seen.std(0)], np.float32)
    codes = ((seen - centre) / scale).filled(0)
    encoder = ObjectEncoder(
        grouper=grouper,
        decoder=_first_decoder(codes, measures, visible, np.asarray(usual), decoder_key),
        selection=jnp.asarray(selection),
        centre=jnp.asarray(centre),
        scale=jnp.asarray(scale),
        usual=usual,
        sources=jax.tree.map(lambda *leaves: jnp.asarray(np.stack(leaves)), *appearances),
        names=tuple(coordinate.name for coordinate in coordinates),
        resolution=search.resolution,
        pixel_count=pixel_count,
    )
    return Found(encoder, appearances)


def _measure(grouper: Grouper, reading: Reading, usual: Array) -> tuple[Array, Array]:
    """Each object's `MEASURES`, and how well it is in view."""
    pixels, palette = reading
    cover = grouper(pixels, palette) * pixels.contrast / grouping.full_contrast(pixels, palette)
    x, y = pixels.position
    area = cover.sum(1) + 1e-4
    x, y, stretch, tilt = (
        (cover * term).sum(1) / area for term in (x, y, x * x - y * y, 2 * x * y)
    )
    radius = jnp.exp(usual[:, 1:]).sum(1)
    stretch, tilt = (stretch - x * x + y * y) / radius, (tilt - 2 * x * y) / radius
    in_view = jnp.clip(5 * area / jnp.exp(usual[:, 0]) - 0.5, 0, 1)
    return jnp.stack([x, y, jnp.sqrt(area), stretch, tilt], axis=1), in_view


_measure_all = jax.jit(jax.vmap(_measure, (None, (0, None), None)))
_find_all_foreground = jax.jit(jax.vmap(find_foreground, (0, None, None, None)), static_argnums=3)


def _foreground_of(
    frames: np.ndarray, background: np.ndarray, threshold: float, count: int
) -> Foreground:
    return jax.device_get(_find_all_foreground(frames, background, np.float32(threshold), count))


@jax.jit
def _foreground_sizes(frames: Array, background: Array, threshold: Array) -> Array:
    return jax.vmap(lambda image: jnp.count_nonzero(contrast_of(image, background, threshold)))(
        frames
    )


def _range_of_motion(pixels: Foreground) -> float:
    contrast, position = np.asarray(pixels.contrast), np.asarray(pixels.position)
    centres = (position * contrast[:, None]).sum(2) / (contrast.sum(1, keepdims=True) + 1e-9)
    return float(centres.var(0).sum())


def _contrast_entropy(contrast: np.ndarray) -> float:
    """The fewest nats that could place a pixel, which a perfect drawing of each frame needs."""
    chances = contrast / (contrast.sum(1, keepdims=True) + 1e-9)
    return float(-(contrast * np.log(chances + 1e-12)).sum() / (contrast.sum() + 1e-9))


def _appearance(still: Background, painted_out: np.ndarray, palette: Palette) -> Appearance:
    threshold, noise = jnp.float32(still.threshold / 255), jnp.float32(still.noise)
    return Appearance(jnp.asarray(painted_out), palette, threshold, noise)


@jax.jit
def _largest_first(
    grouper: Grouper, palette: Palette, pixels: Foreground
) -> tuple[Grouper, Palette, Array]:
    """Order the objects by their contrast, so that their names do not depend on the seed."""
    shares = jax.vmap(grouper, (0, None))(pixels, palette)
    order = jnp.argsort(-(shares * pixels.contrast[:, None]).sum((0, 2)))
    ordered = eqx.tree_at(lambda grouper: grouper.output, grouper, grouper.output[order])
    return ordered, palette[order], grouping.profile(pixels, shares, palette)[order]


def _in_view(coordinates: Sequence[Coordinate], visible: np.ndarray) -> np.ndarray:
    return np.column_stack([visible[:, one.owner] | (one.measure == _SIZE) for one in coordinates])


def _first_decoder(
    codes: np.ndarray, measures: np.ndarray, visible: np.ndarray, usual: np.ndarray, key: Array
) -> BlobDecoder:
    """Blobs scattered over each object, which follow its centre by least squares."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    objects, size = len(usual), codes.shape[1]
    inputs = np.column_stack([codes, np.ones(len(codes))])
    fits = np.zeros((objects, 3, size + 1))
    for owner, rows in enumerate(visible.T):
        fits[owner, :2] = np.linalg.lstsq(inputs[rows], measures[rows, owner, :2])[0].T
    fits[:, 2, -1] = usual[:, 0] - np.log(_BLOBS)
    reach = np.ones((objects, 3))
    reach[:, :2] += np.linalg.norm(fits[:, :2, :-1], axis=(1, 2))[:, None] / 2
    extent = np.pad(np.exp(usual[:, 1:]), ((0, 0), (0, 1)))[..., None]
    places = np.stack([generator.permutation(np.linspace(-1, 1, _BLOBS)) for _ in range(3)])
    arrays = (
        fits[..., -1:] + extent * places,
        np.log(0.5 * extent[:, :2]).repeat(_BLOBS, 2),
        (fits[..., :-1] / reach[..., None])[:, :, None].repeat(_BLOBS, 2),
        generator.normal(0, 0.3, (objects, _HIDDEN, size)),
        generator.normal(0, 0.5, (objects, _HIDDEN)),
        generator.normal(0, 0.02, (objects, 3, _BLOBS, _HIDDEN)),
        reach,
    )
    return BlobDecoder(*(jnp.asarray(array.astype(np.float32)) for array in arrays))
