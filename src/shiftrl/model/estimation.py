"""The change factors of one domain, with everything else frozen."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftrl.model.fitting import Fit
from shiftrl.model.mechanisms import FEW_ROWS, MAX_FACTORS, OUTLIER, Mechanisms
from shiftrl.model.table import Rows

STARTS = 6
ITERATIONS = 8
MOST_ROWS = 4096
PRIOR_WIDTH = 2.0
"""The prior's standard deviation, in standard deviations of the sources."""


class Posterior(NamedTuple):
    mean: Float[np.ndarray, "blocks factors"]
    covariance: Float[np.ndarray, "blocks factors factors"]


def estimate(fit: Fit, rows: Rows, sources: np.ndarray | slice = slice(None)) -> Posterior:
    """The most probable factors for `rows`, under a wide prior around those of the `sources`.

    The search starts from several sources, and rival optima widen the covariance.
    """
    mechanisms = fit.mechanisms.take(np.any(fit.mechanisms.masks.factors, axis=1))
    known = fit.factors[:, sources]
    centre, spread = known.mean(1), known.std(1) + 1e-6
    covariance = (PRIOR_WIDTH * spread[..., None]) ** 2 * np.eye(MAX_FACTORS)
    if len(mechanisms.columns) == 0:
        return Posterior(centre, covariance)

    size = int(mechanisms.masks.factors.sum(1).max())
    ranked = np.take_along_axis(known, np.argsort(known[..., :1], axis=1), axis=1)
    starts = ranked[:, np.linspace(0, known.shape[1] - 1, STARTS).round().astype(int)]
    count = min(len(rows.effects), MOST_ROWS)
    rows = rows.take(np.linspace(0, len(rows.effects) - 1, count).astype(int))
    rows = rows.padded(next(size for size in (FEW_ROWS, 512, MOST_ROWS) if size >= count))
    problem = (centre[:, :size], PRIOR_WIDTH * spread[:, :size], starts[..., :size].swapaxes(0, 1))
    optima, losses, curvatures = jax.device_get(_search(mechanisms, rows, *problem))

    best, blocks = np.nanargmin(losses, axis=0), np.arange(len(centre))
    mean = optima[best, blocks]
    weights = np.nan_to_num(np.exp(losses[best, blocks] - losses))
    gaps = np.nan_to_num(optima - mean)
    rivals = np.einsum("sb,sbi,sbj->bij", weights / weights.sum(0), gaps, gaps)
    covariance[:, :size, :size] = np.linalg.inv(curvatures[best, blocks].astype(float)) + rivals
    return Posterior(np.concatenate([mean, centre[:, size:]], axis=1), covariance)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def _search(
    mechanisms: Mechanisms, rows: Rows, centre: Array, width: Array, start: Array
) -> tuple[Array, Array, Array]:
    """Fisher scoring with step halving. Blocks are independent, so all of them move at once."""
    blocks, size = centre.shape
    membership = jax.nn.one_hot(mechanisms.masks.block, blocks)
    causes, present = mechanisms.causes_in(rows), rows.present.T[mechanisms.columns]

    def predict(factors: Array) -> tuple[Array, Array]:
        padded = jnp.pad(factors, ((0, 0), (0, MAX_FACTORS - size)))
        return mechanisms(causes, (membership @ padded)[:, None])

    def examine(factors: Array) -> tuple[Array, Array, Array]:
        (mean, noise), slope = jax.linearize(predict, factors)
        directions = jnp.broadcast_to(jnp.eye(size)[:, None], (size, blocks, size))
        mean_slope, noise_slope = jax.vmap(slope)(directions)
        losses, pull_back = jax.vjp(partial(mechanisms.losses, rows), mean, noise)
        by_mean, by_noise = pull_back(jnp.ones_like(losses))
        gradient = jnp.sum(mean_slope * by_mean + noise_slope * by_noise, -1) @ membership

        binary, chance = mechanisms.binary[:, None], jax.nn.sigmoid(mean)
        # Past OUTLIER the loss is straight. Without this, steps from afar would be tiny.
        far = jnp.maximum(1, jnp.abs(rows.effects.T[mechanisms.columns] - mean) / noise / OUTLIER)
        mean_weight = present * jnp.where(binary, chance * (1 - chance), noise**-2 / far)
        noise_weight = present * ~binary * 2 * far * noise**-2
        fisher = jnp.sum(
            mean_weight * mean_slope[:, None] * mean_slope
            + noise_weight * noise_slope[:, None] * noise_slope,
            -1,
        )
        offset = (factors - centre) / width
        return (
            losses.sum(1) @ membership + jnp.sum(offset**2, 1) / 2,
            gradient.T + offset / width,
            jnp.moveaxis(fisher @ membership, -1, 0) + jnp.eye(size) / width[..., None] ** 2,
        )

    def iterate(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        factors, loss, curvature, step = carry
        trial_loss, gradient, trial_curvature = examine(factors + step)
        better = trial_loss < loss
        onward = -jnp.linalg.solve(trial_curvature, gradient[..., None])[..., 0]
        accepted = (factors + step, trial_loss, trial_curvature, onward)
        rejected = (factors, loss, curvature, step / 2)
        return jax.tree.map(partial(jax.vmap(jnp.where), better), accepted, rejected)

    unit = jnp.broadcast_to(jnp.eye(size), (blocks, size, size))
    first = (start, jnp.full(blocks, jnp.inf), unit, jnp.zeros_like(start))
    return jax.lax.fori_loop(0, ITERATIONS, iterate, first)[:3]
