"""Gradient descent on the mechanisms and the change factors of all domains at once."""

import math
from dataclasses import dataclass, replace
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from scipy.special import expit

from shiftrl._compilation import quick_jit
from shiftrl._errors import DivergedError
from shiftrl._progress import track
from shiftrl._storage import stored
from shiftrl.model.layout import Rows
from shiftrl.model.mechanisms import MAX_FACTORS, WIDTH, Masks, Mechanisms, Weights, assess
from shiftrl.model.table import TRAINING, VALIDATION, Table

BATCH = 128
STEPS_PER_CHECK = 200
VALIDATION_ROWS = 2048
PRIOR_PRECISION = 3.0
LASSO = 0.1
SLACK = 0.02
"""The nats per row by which a later checkpoint may trail the best; it has settled further."""

ROWS_PER_INPUT, FEW_EFFECTS = 400, 3.6
"""With fewer rows and more effects, a fit takes a share of its steps. The rest would fit noise."""

_ADAM = optax.scale_by_adam(b2=0.99)


@final
@stored("fit")
@dataclass(frozen=True)
class Fit:
    """Mechanisms, with the change factors of each of their blocks in each domain."""

    mechanisms: Mechanisms
    factors: Float[np.ndarray, "blocks domains factors"]

    @classmethod
    def free(cls, table: Table, rng: np.random.Generator) -> "Fit":
        """An untrained start in which every effect reads every cause and changes on its own."""
        effects, inputs = len(table.layout.effects), len(table.varying_inputs)
        varies, order = table.varying_effects, np.arange(effects)
        masks = Masks(
            inputs=np.outer(varies, table.varying_inputs),
            factors=np.outer(varies, np.arange(MAX_FACTORS) < len(table.domains) - 1),
            moves_noise=varies,
            linear=varies,
            shift=np.zeros((effects, inputs), bool),
            bends=varies,
            block=order,
        )
        mechanisms = Mechanisms(Weights.new(masks.inputs, rng), masks, order, order == order[-1])
        factors = rng.normal(0, 0.1, (effects, len(table.domains), MAX_FACTORS))
        return cls(mechanisms, factors.astype(np.float32))

    def masked(self, **masks: np.ndarray) -> "Fit":
        changed = replace(self.mechanisms.masks, **masks)
        return Fit(replace(self.mechanisms, masks=changed), self.factors)

    def untrained(self, rng: np.random.Generator, members: int = 1, width: int = WIDTH) -> "Fit":
        """The same masks and factors, with new networks."""
        weights = Weights.new(self.mechanisms.masks.inputs, rng, members, width)
        return Fit(replace(self.mechanisms, weights=weights), self.factors)

    def mixed(self, other: "Fit", blocks: np.ndarray) -> "Fit":
        """This fit, with the marked blocks taken from `other`."""
        effects = blocks[self.mechanisms.masks.block]
        mechanisms = self.mechanisms.put(effects, other.mechanisms.take(effects))
        return Fit(mechanisms, np.where(blocks[:, None, None], other.factors, self.factors))

    def assess(self, rows: Rows, bias: float = 0.0) -> Float[np.ndarray, "3 effects rows"]:
        return assess(self.mechanisms, self.factors, rows, bias)

    def in_every_domain(self, rows: Rows) -> Float[np.ndarray, "2 domains effects rows"]:
        """The mean and the noise that each domain would give `rows`; termination's probability."""
        moved = (
            rows._replace(domains=np.full_like(rows.domains, domain))
            for domain in range(self.factors.shape[1])
        )
        mean, noise = np.stack([self.assess(each)[:2] for each in moved], axis=1)
        binary = np.asarray(self.mechanisms.binary)[:, None]
        return np.stack([np.where(binary, expit(mean), mean), np.where(binary, 0.5, noise)])


def share_of_steps(table: Table) -> float:
    rows_per_input = len(table.part) / table.varying_inputs.sum().clip(1)
    least = FEW_EFFECTS / table.varying_effects.sum().clip(1)
    return float(min(max(rows_per_input / ROWS_PER_INPUT, least), 1))


def descend(
    fit: Fit,
    table: Table,
    rng: np.random.Generator,
    *,
    steps: int,
    rate: float = 1e-2,
    sparse: bool = False,
    without: int | None = None,
) -> Fit:
    """Improve `fit`, and keep each block as it was when it did best on the validation rows.

    `sparse` adds a group lasso on each cause. `without` is a domain to leave out.
    """
    included = table.domain_of_row != without
    training = np.flatnonzero(included & (table.part == TRAINING))
    held_out = np.flatnonzero(included & (table.part == VALIDATION))
    validation = table.sample(held_out, (VALIDATION_ROWS,), rng)
    bias, decay = table.termination_bias, PRIOR_PRECISION / len(training)

    steps = STEPS_PER_CHECK * math.ceil(share_of_steps(table) * steps / STEPS_PER_CHECK)
    progress = np.arange(steps, dtype=np.float32) / steps
    rates = rate * np.minimum(progress / 0.02, 0.505 + 0.495 * np.cos(np.pi * progress))
    # Small samples need a stronger penalty to keep chance associations out.
    strength = np.clip(np.sqrt(BATCH / len(training)), LASSO, 3 * LASSO) if sparse else 0.0
    penalties = strength * np.clip((progress - 0.05) / 0.15, 0, 1)
    schedule = (
        np.column_stack([rates, penalties]).astype(np.float32).reshape(-1, STEPS_PER_CHECK, 2)
    )

    zeros = jax.tree.map(np.zeros_like, (fit.mechanisms.weights, fit.factors))
    moments: Any = optax.ScaleByAdamState(jnp.zeros((), int), zeros, zeros)
    best, best_loss = fit, np.full(len(fit.factors), np.inf)
    for stretch in track(list(schedule), "fitting the model"):
        batches = table.sample(training, (STEPS_PER_CHECK, BATCH), rng)
        weights, factors, moments = jax.device_get(
            _descend(fit.mechanisms, fit.factors, moments, batches, stretch, decay, bias)
        )
        fit = Fit(replace(fit.mechanisms, weights=weights), factors)
        loss = fit.assess(validation, bias)[2].mean(1)
        if not np.isfinite(loss).all():
            raise DivergedError("the model's fit diverged; look for extreme values in the data")
        by_block = np.bincount(fit.mechanisms.masks.block, loss, len(factors))
        better = by_block <= best_loss + SLACK
        best_loss = np.minimum(by_block, best_loss)
        best = best.mixed(fit, better)
    return best


def _shrink(weights: Weights, amount: Array) -> Weights:
    """The proximal step of a group lasso on all the weights that leave each input.

    It follows Adam's step, which is scale-free, so an input survives if its gradient is steady.
    """
    size = jnp.sqrt(jnp.sum(weights.from_inputs**2, -1) + jnp.sum(weights.direct**2, -1))
    kept = jnp.maximum(0, 1 - amount * WIDTH**0.5 / (size + 1e-12))[..., None]
    return replace(weights, from_inputs=weights.from_inputs * kept, direct=weights.direct * kept)


@quick_jit
def _descend(
    mechanisms: Mechanisms,
    factors: Array,
    moments: optax.OptState,
    batches: Rows,
    schedule: Float[Array, "steps 2"],
    decay: float,
    bias: float,
) -> tuple[Weights, Array, optax.OptState]:
    def loss(free: tuple[Weights, Array], rows: Rows) -> Array:
        weights, factors = free
        return replace(mechanisms, weights=weights).loss(rows, factors, bias)

    def step(carry: PyTree, index: Array) -> tuple[PyTree, None]:
        free, moments = carry
        rate, penalty = schedule[index]
        rows = Rows(
            batches.causes[:, index],
            batches.domains[:, index],
            batches.effects[index],
            batches.present[index],
        )
        gradients = jax.grad(loss)(free, rows)
        gradients = jax.tree.map(lambda g, w: g + decay * w, gradients, free)
        directions, moments = _ADAM.update(gradients, moments)
        weights, factors = jax.tree.map(lambda w, d: w - rate * d, free, directions)
        return ((_shrink(weights, rate * penalty), factors), moments), None

    start = ((mechanisms.weights, factors), moments)
    ((weights, factors), moments), _ = jax.lax.scan(step, start, jnp.arange(len(schedule)))
    return weights, factors, moments
