"""Sorting pixels into objects, and finding out without labels how many objects there are."""

from functools import reduce

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from shiftrl._storage import stored
from shiftrl.perception.foreground import NEIGHBOURS, Foreground

Palette = Float[Array, "object channel"]
Shares = Float[Array, "object pixel"]

PIXEL_VARIANCE = 0.15
"""No blob is narrower than this, in square pixels."""
OBJECT_COST = 0.12
"""The nats a pixel that one more object must save. Cutting a bar in two saves less."""
POSITION_COST = 0.3
"""Likewise for telling objects apart by where they are, which fails when they go elsewhere."""

_HIDDEN = 12
_STEPS = 250
_BATCH = 24
_PALETTE_DRAWS = 24
_SAME_COLOUR = 0.08


@stored("grouper")
class Grouper(eqx.Module):
    """Shares each pixel between the objects by its colour, the shape around it, and its place."""

    hidden: Float[Array, "hidden feature"]
    output: Float[Array, "object hidden"]
    log_sharpness: Float[Array, " 2"]
    position_scale: Float[Array, ""]
    """Zero if place is ignored."""

    def __call__(self, pixels: Foreground, palette: Palette, active: Array | None = None) -> Shares:
        place = pixels.position * jax.lax.stop_gradient(self.position_scale)
        features = jnp.concatenate([pixels.shape, place, jnp.ones_like(place[:1])])
        by_form = self.output @ jax.nn.relu(self.hidden @ features)
        by_hue, by_shade = _colour_mismatch(pixels, palette)
        hue_weight, shade_weight = jnp.exp(self.log_sharpness)
        logits = by_form - hue_weight * by_hue - shade_weight * by_shade
        if active is not None:
            logits = jnp.where(active[:, None], logits, -1e4)
        # The built-in softmax and sum are several times slower along so short an axis.
        odds = jnp.exp(logits - jax.lax.stop_gradient(reduce(jnp.maximum, logits)))
        return odds / sum(odds)


def full_contrast(pixels: Foreground, palette: Palette) -> Shares:
    """The contrast of each pixel if each object covered it fully."""
    gaps = [
        level[:, None] - under for level, under in zip(palette.T, pixels.background, strict=True)
    ]
    return jnp.sqrt(sum(gap**2 for gap in gaps) + 1e-3)


def _colour_mismatch(pixels: Foreground, palette: Palette) -> tuple[Shares, Shares]:
    """How far each pixel is from each object in hue, which blur leaves alone, and in shade."""
    seen = pixels.colour - pixels.background
    full = full_contrast(pixels, palette)
    channels = zip(palette.T, pixels.background, seen, strict=True)
    overlap = sum((level[:, None] - under) * change for level, under, change in channels)
    cosine = overlap / (full * jnp.sqrt(sum(seen**2) + 1e-8))
    return 1 - cosine, jnp.square((pixels.peak - full) / (pixels.peak + full))


def mean_colours(pixels: Foreground, shares: Float[Array, "frame object pixel"]) -> Palette:
    """Each object's colour over a batch of frames, read mostly from its fully covered pixels."""
    weights = (
        shares**2 * (pixels.contrast * (pixels.contrast / (pixels.peak + 1e-6)) ** 4)[:, None]
        + 1e-12
    )
    return jnp.einsum("fkn,fcn->kc", weights, pixels.colour) / weights.sum((0, 2))[:, None]


def scatter(pixels: Foreground, shares: Float[Array, "frame object pixel"]) -> Float[Array, ""]:
    """Nats to place a pixel of a batch, if each object is one Gaussian blob that only moves.

    This is the mixture's variational bound, with its weights and shapes at their best values.
    """
    weights = shares * pixels.contrast[:, None] / (pixels.contrast.sum() + 1e-9)
    x, y = pixels.position[:, None, 0], pixels.position[:, None, 1]
    mass = weights.sum(2, keepdims=True) + 1e-9
    x, y = (axis - (weights * axis).sum(2, keepdims=True) / mass for axis in (x, y))
    share = mass.sum((0, 2))
    xx, yy, xy = ((weights * product).sum((0, 2)) / share for product in (x * x, y * y, x * y))
    area = 0.5 * jnp.log((xx + PIXEL_VARIANCE) * (yy + PIXEL_VARIANCE) - xy**2)
    ambiguity = (weights * jnp.log(shares + 1e-9)).sum()
    return share @ (area - jnp.log(share)) + ambiguity + jnp.log(2 * jnp.pi * jnp.e)


def find_objects(
    pixels: Foreground,
    held_out: Foreground,
    *,
    side: int,
    most: int,
    restarts: int,
    key: PRNGKeyArray,
) -> tuple[Grouper, Palette, float]:
    """Try more and more objects, several times each, and keep the best on held-out frames.

    Returns the grouper, the objects' colours, and their held-out `scatter`.
    """
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    attempts = []
    best_count = 1
    for count in range(1, most + 1):
        if count > best_count + 2:
            break
        for attempt in range(restarts if count > 1 else 1):
            by_place = attempt % 2
            key, attempt_key = jax.random.split(key)
            grouper, palette, loss = _fit_grouper(
                pixels,
                held_out,
                _distinct_colours(pixels, most, generator),
                np.arange(most) < count,
                np.float32(by_place * 6 / side),
                attempt_key,
            )
            cost = float(loss) + OBJECT_COST * count + POSITION_COST * by_place
            attempts.append((cost, count, grouper, palette, float(loss)))
        _, best_count, grouper, palette, best_loss = min(attempts, key=lambda tried: tried[0])
    output = np.asarray(grouper.output)[:best_count]
    grouper = eqx.tree_at(lambda grouper: grouper.output, grouper, jnp.asarray(output))
    return grouper, jnp.asarray(np.asarray(palette)[:best_count]), best_loss


def _distinct_colours(pixels: Foreground, count: int, generator: np.random.Generator) -> np.ndarray:
    """Colours of solid pixels, each drawn to be unlike the ones before, as in k-means++."""
    contrast, peak = np.asarray(pixels.contrast), np.asarray(pixels.peak)
    colours = np.moveaxis(np.asarray(pixels.colour), 1, 2)[(contrast > 0) & (contrast >= peak)]
    chosen = [generator.choice(colours)]
    for _ in range(count - 1):
        gaps = np.square(colours[:, None] - np.array(chosen)).sum(2).min(1).astype(float)
        odds = gaps**2 + 1e-12
        chosen.append(generator.choice(colours, p=odds / odds.sum()))
    return np.array(chosen)


@jax.jit
def _fit_grouper(
    pixels: Foreground,
    held_out: Foreground,
    palette: Palette,
    active: Bool[Array, " object"],
    position_scale: Array,
    key: PRNGKeyArray,
) -> tuple[Grouper, Palette, Array]:
    """One attempt. Unused objects are masked, so that every count shares one compilation."""
    hidden_key, output_key, batch_key = jax.random.split(key, 3)
    grouper = Grouper(
        hidden=0.3 * jax.random.normal(hidden_key, (_HIDDEN, len(NEIGHBOURS) + 3)),
        output=0.3 * jax.random.normal(output_key, (len(active), _HIDDEN)),
        log_sharpness=jnp.log(jnp.array([30.0, 10.0])),
        position_scale=position_scale,
    )
    optimiser = optax.adam(optax.cosine_decay_schedule(0.04, _STEPS, 0.1), b2=0.95)

    def loss(grouper: Grouper, palette: Palette, batch: Foreground) -> tuple[Array, Array]:
        shares = jax.vmap(grouper, (0, None, None))(batch, palette, active)
        return scatter(batch, shares), shares

    def update(carry: tuple, rows: Array) -> tuple[tuple, None]:
        grouper, palette, moments = carry
        batch = jax.tree.map(lambda leaf: leaf[rows], pixels)
        gradient, shares = jax.grad(loss, has_aux=True)(grouper, palette, batch)
        changes, moments = optimiser.update(gradient, moments)
        palette += 0.05 * (mean_colours(batch, shares) - palette)
        return (eqx.apply_updates(grouper, changes), palette, moments), None

    rows = jax.random.randint(batch_key, (_STEPS, _BATCH), 0, len(pixels.contrast))
    start = (grouper, palette, optimiser.init(eqx.filter(grouper, eqx.is_array)))
    (grouper, palette, _), _ = jax.lax.scan(update, start, rows)
    return grouper, palette, loss(grouper, palette, held_out)[0]


def profile(
    pixels: Foreground, shares: Float[Array, "frame object pixel"], palette: Palette
) -> Array:
    """What tells objects apart when their colours change: log area, width and height."""
    weights = (
        shares * pixels.contrast[:, None] / jax.vmap(full_contrast, (0, None))(pixels, palette)
    )
    mass = weights.sum(2) + 1e-6
    centres = jnp.einsum("fkn,fan->fka", weights, pixels.position) / mass[..., None]
    offsets = pixels.position[:, None] - centres[..., None]
    variances = jnp.einsum("fkn,fkan->ka", weights, offsets**2) / mass.sum(0)[:, None]
    return jnp.log(jnp.column_stack([mass.mean(0) + 0.01, jnp.sqrt(variances + PIXEL_VARIANCE)]))


def matching_palette(
    grouper: Grouper, pixels: Foreground, known: Float[Array, "known object channel"], usual: Array
) -> Palette:
    """The objects' colours in a domain: a known palette if one fits, or else the best new one.

    `usual` is the objects' `profile` in the sources.
    """
    known_palettes = np.asarray(known)
    if not np.any(pixels.contrast):
        return jnp.asarray(known_palettes[0])
    generator = np.random.default_rng(0)
    draws = [_distinct_colours(pixels, known.shape[1], generator) for _ in range(_PALETTE_DRAWS)]
    starts = np.concatenate([known_palettes, draws])
    palettes, costs = map(np.asarray, _settled_palettes(grouper, pixels, starts, usual))
    drifts = np.linalg.norm(palettes[:, None] - known_palettes, axis=-1).max(-1)
    best = np.argmin(costs + drifts.min(1))
    unchanged = drifts[best].min() < _SAME_COLOUR
    return jnp.asarray(known_palettes[drifts[best].argmin()] if unchanged else palettes[best])


@jax.jit
def _settled_palettes(
    grouper: Grouper, pixels: Foreground, starts: Array, usual: Array
) -> tuple[Array, Array]:
    """Expectation-maximisation from each start, and how badly each result fits."""
    share_out = jax.vmap(grouper, (0, None))

    def refine(_: int, palette: Palette) -> Palette:
        shares = share_out(pixels, palette)
        in_view = (shares * pixels.contrast[:, None]).sum((0, 2)) > 0.1
        return jnp.where(in_view[:, None], mean_colours(pixels, shares), palette)

    def settle(start: Palette) -> tuple[Palette, Array]:
        palette = jax.lax.fori_loop(0, 5, refine, start)
        shares = share_out(pixels, palette)
        unlikeness = jnp.minimum(jnp.abs(profile(pixels, shares, palette) - usual), 1).sum()
        return palette, scatter(pixels, shares) + unlikeness

    return jax.lax.map(settle, starts)
