"""The structural equations: an ensemble of small networks for each effect, stacked to run as one.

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

from shiftrl._compilation import quick_jit
from shiftrl._storage import stored
from shiftrl.model.layout import Rows

MAX_FACTORS = 4
"""The most change factors that one block of mechanisms can have."""

NOISE_FLOOR = 0.02
"""The least noise, as a share of an effect's spread. It keeps exact dynamics from overfitting."""

WIDTH = 32
CHUNK = 1024
FEW_ROWS = 64
OUTLIER = 3.0

PerRow = Float[Array, "effects rows"]
PerMember = Float[Array, "members effects rows"]
Causes = Float[Array, "effects rows inputs"]
Factors = Float[Array, "effects #rows factors"]
Noise = TypeVar("Noise", Array, np.ndarray)


@final
@stored("weights")
class Weights(eqx.Module):
    direct: Float[Array, "effects members inputs outputs"]
    from_inputs: Float[Array, "effects members inputs width"]
    from_factors: Float[Array, "effects members factors width"]
    offsets: Float[Array, "effects members factors inputs"]
    first_bias: Float[Array, "effects members 1 width"]
    second: Float[Array, "effects members width width"]
    second_bias: Float[Array, "effects members 1 width"]
    last: Float[Array, "effects members width outputs"]
    last_bias: Float[Array, "effects members 1 outputs"]

    @classmethod
    def new(
        cls, reads: np.ndarray, rng: np.random.Generator, members: int = 1, width: int = WIDTH
    ) -> "Weights":
        """Untrained weights for equations that each read the marked inputs."""

        def normal(rows: int, columns: int, scale: Any) -> Any:
            return rng.normal(0, scale, (len(reads), members, rows, columns)).astype(np.float32)

        inputs, outputs = reads.shape[1], 2 * (1 + MAX_FACTORS)
        return cls(
            direct=normal(inputs, outputs, 0.0),
            from_inputs=normal(inputs, width, reads.sum(1).clip(2)[:, None, None, None] ** -0.5),
            from_factors=normal(MAX_FACTORS, width, 0.3),
            offsets=normal(MAX_FACTORS, inputs, 0.0),
            first_bias=normal(1, width, 0.5),
            second=normal(width, width, width**-0.5),
            second_bias=normal(1, width, 0.0),
            last=normal(width, outputs, 0.02),
            last_bias=normal(1, outputs, 0.0),
        )


@final
@stored("masks")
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
@stored("mechanisms")
class Mechanisms(eqx.Module):
    """`columns` says which of a table's effects each equation is for."""

    weights: Weights
    masks: Masks
    columns: Int[np.ndarray, " effects"]
    binary: Bool[np.ndarray, " effects"]
    noise_floor: float = eqx.field(static=True, default=NOISE_FLOOR)
    outlier: float = eqx.field(static=True, default=OUTLIER)

    def members(self, causes: Causes, factors: Factors) -> tuple[PerMember, PerMember]:
        """Each member's standardised mean and standard deviation of every effect."""
        weights, masks = self.weights, self.masks
        factors = factors[:, None] * _gate(masks.factors)
        causes, hidden = self._layers(causes, factors)
        outputs = hidden @ weights.last + causes @ weights.direct + weights.last_bias
        mean, noise = jnp.split(outputs, 2, axis=-1)
        noise = noise[..., 0] + jnp.sum(noise[..., 1:] * factors * _gate(masks.moves_noise), -1)
        mean = mean[..., 0] + jnp.sum(mean[..., 1:] * factors * _gate(masks.linear), -1)
        # A logit needs a far wider range than a standardised value.
        mean *= jnp.where(self.binary, 4.0, 1.0)[:, None, None]
        noise = jnp.sqrt(jnp.exp(2 * jnp.minimum(noise, 4.0)) + self.noise_floor**2)
        return mean.swapaxes(0, 1), noise.swapaxes(0, 1)

    def _layers(self, causes: Causes, factors: Array) -> tuple[Array, Array]:
        """What the output layer reads: the masked causes, and the last hidden units."""
        weights, masks = self.weights, self.masks
        offset = factors @ (weights.offsets * _gate(masks.shift))
        causes = (causes[:, None] + offset) * _gate(masks.inputs)
        bent = (factors * _gate(masks.bends)) @ weights.from_factors
        hidden = jax.nn.silu(causes @ weights.from_inputs + bent + weights.first_bias)
        return causes, jax.nn.silu(hidden @ weights.second + weights.second_bias)

    @jax.jit
    def hidden_units(self, causes: Float[Any, "rows inputs"]) -> Float[Array, "rows width"]:
        """Those of the first equation's first member, where θ is zero."""
        return self._layers(causes[None], jnp.zeros((1, 1, 1, MAX_FACTORS)))[1][0, 0]

    def __call__(self, causes: Causes, factors: Factors) -> tuple[PerRow, PerRow]:
        """The ensemble's mean and standard deviation. The members' disagreement adds to it."""
        means, noises = self.members(causes, factors)
        mean = means.mean(0)
        return mean, jnp.sqrt(jnp.mean(noises**2 + (means - mean) ** 2, 0))

    def causes_in(self, rows: Rows) -> Causes:
        return jnp.where(self.binary[:, None, None], rows.causes[1], rows.causes[0])

    def factors_in(self, rows: Rows, factors: Float[Array, "blocks domains factors"]) -> Factors:
        """The change factors of each row's own domain."""
        domains = jnp.where(self.binary[:, None], rows.domains[1], rows.domains[0])
        return jax.nn.one_hot(domains, factors.shape[1]) @ factors[self.masks.block]

    def losses(self, rows: Rows, mean: Array, noise: Array, bias: float = 0.0) -> Array:
        """Negative log-likelihoods, with tails heavy enough that one glitch cannot steer a fit.

        `bias` is the log-odds by which `rows` over-represent termination.
        """
        observed, present = rows.effects.T[self.columns], rows.present.T[self.columns]
        errors = (observed - mean) / noise
        continuous = optax.huber_loss(errors, delta=self.outlier) + jnp.log(noise)
        binary = jax.nn.softplus(mean + bias) - observed * (mean + bias)
        return present * jnp.where(self.binary[:, None], binary, continuous)

    def loss(self, rows: Rows, factors: Array, bias: float) -> Array:
        """What training lowers: each member's own mean loss, summed over the effects."""
        outputs = self.members(self.causes_in(rows), self.factors_in(rows, factors))
        return self.losses(rows, *outputs, bias).mean((0, 2)).sum()

    def above_floor(self, noise: Noise) -> Noise:
        """The part of a mechanism's noise that the data show."""
        return (noise**2 - self.noise_floor**2).clip(1e-18) ** 0.5

    def take(self, effects: np.ndarray) -> "Mechanisms":
        return jax.tree.map(lambda leaf: np.asarray(leaf)[effects], self)

    def put(self, effects: np.ndarray, others: "Mechanisms") -> "Mechanisms":
        def merged(leaf: Array, other: Array) -> np.ndarray:
            result = np.array(leaf)
            result[effects] = other
            return result

        return jax.tree.map(merged, self, others)


def _gate(mask: Any) -> Array:
    return mask.reshape(len(mask), 1, 1, -1)


def assess(
    mechanisms: Mechanisms, factors: np.ndarray, rows: Rows, bias: float = 0.0
) -> Float[np.ndarray, "3 effects rows"]:
    """The mean, the noise and the loss of any number of rows."""
    count = len(rows.effects)
    size = FEW_ROWS if count <= FEW_ROWS else CHUNK
    chunks = (rows.take(slice(start, start + CHUNK)) for start in range(0, count, CHUNK))
    results = [_assess(mechanisms, factors, chunk.padded(size), bias) for chunk in chunks]
    return np.concatenate(results, axis=-1)[..., :count]


@quick_jit
def _assess(mechanisms: Mechanisms, factors: Array, rows: Rows, bias: float) -> Array:
    mean, noise = mechanisms(mechanisms.causes_in(rows), mechanisms.factors_in(rows, factors))
    return jnp.stack([mean, noise, mechanisms.losses(rows, mean, noise, bias)])


@quick_jit
def members_spread(mechanisms: Mechanisms, factors: Array, rows: Rows) -> PerRow:
    means, _ = mechanisms.members(mechanisms.causes_in(rows), mechanisms.factors_in(rows, factors))
    return means.std(0)
