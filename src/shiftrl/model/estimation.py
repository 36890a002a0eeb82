"""The one estimator of θ: a Gaussian belief about one domain, updated with the model frozen."""

from dataclasses import dataclass
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftrl._compilation import quick_jit
from shiftrl._storage import stored
from shiftrl.model.layout import Rows
from shiftrl.model.mechanisms import FEW_ROWS, MAX_FACTORS, Mechanisms

ITERATIONS = 8
MOST_ROWS = 4096
PRIOR_WIDTH = 2.0

_STARTS = 0.7 / 3 * ((np.outer(np.arange(7), [1, 2, 3, 5]) + np.array([0, 3, 1, 5])) % 7 - 3)
"""Where the searches start, in standard deviations of the belief: a Latin hypercube."""


@final
@stored("belief")
@dataclass(frozen=True)
class Belief:
    mean: Float[np.ndarray, "blocks factors"]
    covariance: Float[np.ndarray, "blocks factors factors"]

    @classmethod
    def around(cls, sources: Float[np.ndarray, "blocks domains factors"]) -> "Belief":
        """The belief before any data: `PRIOR_WIDTH` times as wide as the sources' spread."""
        spread = PRIOR_WIDTH * (sources.std(1, dtype=float) + 1e-6)
        return cls(sources.mean(1, dtype=float), spread[..., None] ** 2 * np.eye(MAX_FACTORS))


def update(belief: Belief, rows: Rows, mechanisms: Mechanisms) -> Belief:
    """`belief` after `rows`, by Laplace's method. Rival optima widen the covariance."""
    mechanisms = mechanisms.take(np.any(mechanisms.masks.factors, axis=1))
    if len(mechanisms.columns) == 0:
        return belief

    size = int(mechanisms.masks.factors.sum(1).max())
    centre, spread = belief.mean[:, :size], belief.covariance[:, :size, :size]
    starts = centre + np.einsum("bij,sj->sbi", np.linalg.cholesky(spread), _STARTS[:, :size])
    if not (mechanisms.masks.bends.any() or mechanisms.masks.shift.any()):
        starts = centre[None]  # Mechanisms that are linear in θ have one optimum.
    count = min(len(rows.effects), MOST_ROWS)
    rows = rows.take(np.linspace(0, len(rows.effects) - 1, count).astype(int))
    rows = rows.padded(next(size for size in (FEW_ROWS, 512, MOST_ROWS) if size >= count))
    found = _search(mechanisms, rows, centre, np.linalg.inv(spread), starts)
    optima, losses, curvatures = jax.device_get(found)

    best, blocks = np.argmin(losses, axis=0), np.arange(len(centre))
    weights, gaps = np.exp(losses[best, blocks] - losses), optima - optima[best, blocks]
    rivals = np.einsum("sb,sbi,sbj->bij", weights / weights.sum(0), gaps, gaps)
    mean, covariance = belief.mean.copy(), belief.covariance.copy()
    mean[:, :size] = optima[best, blocks]
    covariance[:, :size, :size] = np.linalg.inv(curvatures[best, blocks].astype(float)) + rivals
    return Belief(mean, covariance)


@quick_jit
@partial(jax.vmap, in_axes=(None, None, None, None, 0))
def _search(
    mechanisms: Mechanisms, rows: Rows, centre: Array, precision: Array, start: Array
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
        # For outliers the loss is straight. Without this, steps from afar would be tiny.
        errors = jnp.abs(rows.effects.T[mechanisms.columns] - mean) / noise
        far = jnp.maximum(1, errors / mechanisms.outlier)
        mean_weight = present * jnp.where(binary, chance * (1 - chance), noise**-2 / far)
        noise_weight = present * ~binary * 2 * far * noise**-2
        fisher = jnp.sum(
            mean_weight * mean_slope[:, None] * mean_slope
            + noise_weight * noise_slope[:, None] * noise_slope,
            -1,
        )
        pull = jnp.einsum("bij,bj->bi", precision, factors - centre)
        return (
            losses.sum(1) @ membership + jnp.sum(pull * (factors - centre), 1) / 2,
            gradient.T + pull,
            jnp.moveaxis(fisher @ membership, -1, 0) + precision,
        )

    def iterate(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        factors, loss, curvature, step = carry
        trial_loss, gradient, trial_curvature = examine(factors + step)
        better = trial_loss < loss
        onward = -jnp.linalg.solve(trial_curvature, gradient[..., None])[..., 0]
        accepted = (factors + step, trial_loss, trial_curvature, onward)
        rejected = (factors, loss, curvature, step / 2)
        return jax.tree.map(partial(jax.vmap(jnp.where), better), accepted, rejected)

    first = (start, jnp.full(blocks, jnp.finfo(start.dtype).max), precision, jnp.zeros_like(start))
    return jax.lax.fori_loop(0, ITERATIONS, iterate, first)[:3]
