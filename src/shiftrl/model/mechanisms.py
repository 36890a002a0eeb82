"""The structural equations: one small network for each effect, stacked so that they run as one.

Each gives a mean and a noise level. θ can enter in three ways: `linear`, as f₀(x) + Σ θⱼ fⱼ(x);
as a `shift` of the states, f(x + Aθ); or as an input that `bends` it, f(x, θ). Termination's mean
is a logit. Every array has the effects on its first axis.
"""

from typing import Any, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from shiftrl._storage import stored
from shiftrl.model.table import Rows

MAX_FACTORS = 4
"""The most change factors that one block of mechanisms can have."""

NOISE_FLOOR = 0.02
"""The least noise, as a share of an effect's spread. It keeps exact dynamics from overfitting."""

WIDTH = 32
CHUNK = 1024
FEW_ROWS = 64
OUTLIER = 3.0

PerRow = Float[Array, "effects rows"]
Noise = TypeVar("Noise", Array, np.ndarray)


@final
@stored
class Weights(eqx.Module):
    direct: Float[Array, "effects inputs outputs"]
    from_inputs: Float[Array, "effects inputs width"]
    from_factors: Float[Array, "effects factors width"]
    offsets: Float[Array, "effects factors inputs"]
    first_bias: Float[Array, "effects 1 width"]
    second: Float[Array, "effects width width"]
    second_bias: Float[Array, "effects 1 width"]
    last: Float[Array, "effects width outputs"]
    last_bias: Float[Array, "effects 1 outputs"]

    @classmethod
    def new(cls, effects: int, inputs: int, rng: np.random.Generator) -> "Weights":
        def normal(rows: int, columns: int, scale: float) -> Any:
            return rng.normal(0, scale, (effects, rows, columns)).astype(np.float32)

        outputs = 2 * (1 + MAX_FACTORS)
        return cls(
            direct=normal(inputs, outputs, 0.0),
            from_inputs=normal(inputs, WIDTH, inputs**-0.5),
            from_factors=normal(MAX_FACTORS, WIDTH, 0.3),
            offsets=normal(MAX_FACTORS, inputs, 0.0),
            first_bias=normal(1, WIDTH, 0.5),
            second=normal(WIDTH, WIDTH, WIDTH**-0.5),
            second_bias=normal(1, WIDTH, 0.0),
            last=normal(WIDTH, outputs, 0.02),
            last_bias=normal(1, outputs, 0.0),
        )


@final
@stored
class Masks(eqx.Module):
    """The paper's binary masks c. Effects in one `block` share their change factors."""

    inputs: Bool[np.ndarray, "effects inputs"]
    factors: Bool[np.ndarray, "effects factors"]
    moves_noise: Bool[np.ndarray, " effects"]
    linear: Bool[np.ndarray, " effects"]
    shift: Bool[np.ndarray, "effects inputs"]
    bends: Bool[np.ndarray, " effects"]
    block: Int[np.ndarray, " effects"]


@final
@stored
class Mechanisms(eqx.Module):
    """`columns` says which of a table's effects each equation is for."""

    weights: Weights
    masks: Masks
    columns: Int[np.ndarray, " effects"]
    binary: Bool[np.ndarray, " effects"]

    def __call__(
        self,
        causes: Float[Array, "effects rows inputs"],
        factors: Float[Array, "effects #rows factors"],
    ) -> tuple[PerRow, PerRow]:
        """The standardised mean and standard deviation of every effect."""
        weights, masks = self.weights, self.masks
        factors = factors * masks.factors[:, None]
        offset = factors @ (weights.offsets * masks.shift[:, None])
        causes = (causes + offset) * masks.inputs[:, None]
        bent = (factors * masks.bends[:, None, None]) @ weights.from_factors
        hidden = jax.nn.silu(causes @ weights.from_inputs + bent + weights.first_bias)
        hidden = jax.nn.silu(hidden @ weights.second + weights.second_bias)
        outputs = hidden @ weights.last + causes @ weights.direct + weights.last_bias
        mean, noise = jnp.split(outputs, 2, axis=-1)
        noise_shift = jnp.sum(noise[..., 1:] * factors, -1) * masks.moves_noise[:, None]
        noise = jnp.exp(jnp.minimum(noise[..., 0] + noise_shift, 4.0))
        # A logit needs a far wider range than a standardised value.
        reach = jnp.where(self.binary, 4.0, 1.0)[:, None]
        mean = reach * (mean[..., 0] + jnp.sum(mean[..., 1:] * factors, -1) * masks.linear[:, None])
        return mean, jnp.sqrt(noise**2 + NOISE_FLOOR**2)

    def causes_in(self, rows: Rows) -> Float[Array, "effects rows inputs"]:
        return jnp.where(self.binary[:, None, None], rows.causes[1], rows.causes[0])

    def predict(
        self, rows: Rows, factors: Float[Array, "blocks domains factors"]
    ) -> tuple[PerRow, PerRow]:
        """As calling, with each row under the change factors of its own domain."""
        domains = jnp.where(self.binary[:, None], rows.domains[1], rows.domains[0])
        by_row = jax.nn.one_hot(domains, factors.shape[1]) @ factors[self.masks.block]
        return self(self.causes_in(rows), by_row)

    def losses(self, rows: Rows, mean: PerRow, noise: PerRow, bias: float = 0.0) -> PerRow:
        """Negative log-likelihoods, with tails heavy enough that one glitch cannot steer a fit.

        `bias` is the log-odds by which `rows` over-represent termination.
        """
        observed, present = rows.effects.T[self.columns], rows.present.T[self.columns]
        continuous = optax.huber_loss((observed - mean) / noise, delta=OUTLIER) + jnp.log(noise)
        binary = jax.nn.softplus(mean + bias) - observed * (mean + bias)
        return present * jnp.where(self.binary[:, None], binary, continuous)

    def take(self, effects: np.ndarray) -> "Mechanisms":
        return jax.tree.map(lambda leaf: np.asarray(leaf)[effects], self)

    def put(self, effects: np.ndarray, others: "Mechanisms") -> "Mechanisms":
        def merged(leaf: Array, other: Array) -> np.ndarray:
            result = np.array(leaf)
            result[effects] = other
            return result

        return jax.tree.map(merged, self, others)


def above_floor(noise: Noise) -> Noise:
    """The part of a mechanism's noise that the data show, without `NOISE_FLOOR`."""
    return (noise**2 - NOISE_FLOOR**2).clip(0) ** 0.5


def assess(
    mechanisms: Mechanisms, factors: np.ndarray, rows: Rows, bias: float = 0.0
) -> Float[np.ndarray, "3 effects rows"]:
    """The mean, the noise and the loss of any number of rows."""
    count = len(rows.effects)
    size = FEW_ROWS if count <= FEW_ROWS else CHUNK
    chunks = (rows.take(slice(start, start + CHUNK)) for start in range(0, count, CHUNK))
    results = [_assess(mechanisms, factors, chunk.padded(size), bias) for chunk in chunks]
    return np.concatenate(results, axis=-1)[..., :count]


@jax.jit
def _assess(mechanisms: Mechanisms, factors: Array, rows: Rows, bias: float) -> Array:
    mean, noise = mechanisms.predict(rows, factors)
    return jnp.stack([mean, noise, mechanisms.losses(rows, mean, noise, bias)])
