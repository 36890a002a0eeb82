"""θ from one step to the next: Bayes' rule on a fixed set of points, with the model frozen.

A log can be searched for its best θ. A running policy has one pass and no solver, so it weighs
points that were chosen beforehand. No point's odds fall below a floor, which lets the belief follow
a drift or a jump and still forget nothing while the steps say nothing.
"""

from dataclasses import replace
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.interpolate import RBFInterpolator

from shiftrl._storage import stored
from shiftrl.model.imagination import imagined_factors
from shiftrl.model.mechanisms import Mechanisms
from shiftrl.model.model import Model

REWARD_ERROR = 0.1
"""As a share of its spread. A policy sits at the reward's peak, which a model rounds off."""

POINTS = 128
ANCHORS = 24
"""Where θ bends the mechanisms. Where it is linear, one more than the factors is exact."""


class Grid(NamedTuple):
    """Each block's points on the standard axes, and how to reach them from a few `anchors`."""

    blocks: np.ndarray
    points: Float[np.ndarray, "blocks points axes"]
    anchors: Float[np.ndarray, "anchors axes"]
    interpolation: Float[np.ndarray, "blocks anchors points"]

    @classmethod
    def of(cls, model: Model) -> "Grid":
        axes, masks = model.calibration.axes, model.fit.mechanisms.masks
        blocks, sizes = np.unique(axes.block[axes.minimal], return_counts=True)
        count = sizes.max(initial=0) + 1
        if np.any(masks.factors.any(1) & (masks.bends | masks.shift.any(1))):
            count = ANCHORS
        sources = model.explanation.factor_table
        pool = np.concatenate([sources, imagined_factors(sources, axes, 16 * POINTS)])
        points, anchors = np.zeros((len(blocks), POINTS - 1, len(axes.block))), pool[:count].copy()
        interpolation = np.zeros((len(blocks), count, POINTS - 1))
        for index, block in enumerate(blocks):
            own = axes.block == block
            places = pool[:, own][_spread_out((pool * axes.importance**0.5)[:, own], POINTS - 1)]
            points[index][:, own], anchors[:, own] = places, places[_spread_out(places, count)]
            spline = RBFInterpolator(anchors[:, own], np.eye(count), kernel="cubic")
            interpolation[index] = spline(places).T
        return cls(blocks, points, anchors, interpolation)


def _spread_out(points: np.ndarray, count: int) -> list[int]:
    """Farthest-point sampling."""
    chosen, distances = [], np.linalg.norm(points - points.mean(0), axis=1)
    for _ in range(count):
        chosen.append(int(distances.argmax()))
        latest = np.linalg.norm(points - points[chosen[-1]], axis=1)
        distances = np.minimum(distances, latest) if len(chosen) > 1 else latest
    return chosen


@final
@stored("filter")
class Filter(eqx.Module):
    """A belief about θ as the log-odds of each block's points, and a watch on the model's fit.

    Attributes:
        mechanisms: Those of the effects that a policy needs. They are run at the `anchors` only.
        membership: Which effects speak of which block.
        prior: The log-odds before any step.
        fixed: The estimate and its error on the axes that are not followed.
        allowance: The variance that is added to each effect's noise.
        slack: The bias that each effect is allowed, in units of its noise. None ends the watch.
        resolution: A point stands for its neighbourhood. This share of the spread of θ's effect
            is added to the noise.
        tails: The degrees of freedom of the errors' Student-t distribution.
        outlier: An error of so many standard deviations says no more by being larger.
        floor: The nats by which a point can trail the best, and so the evidence that a jump needs.
        jump: The strain that a change of θ costs.
        alarm: The strain at which an effect misfits. A step adds at most about 2.
    """

    mechanisms: Mechanisms
    anchors: Float[np.ndarray, "effects anchors factors"]
    interpolation: Float[np.ndarray, "effects anchors points"]
    membership: Float[np.ndarray, "blocks effects"]
    points: Float[np.ndarray, "blocks points axes"]
    prior: Float[np.ndarray, "blocks points"]
    fixed: Float[np.ndarray, "2 axes"]
    allowance: Float[np.ndarray, "effects 1"]
    slack: Float[np.ndarray, " effects"] | None
    resolution: float = eqx.field(static=True, default=0.03)
    tails: float = eqx.field(static=True, default=5.0)
    outlier: float = eqx.field(static=True, default=5.0)
    floor: float = eqx.field(static=True, default=14.0)
    jump: float = eqx.field(static=True, default=14.0)
    alarm: float = eqx.field(static=True, default=12.0)

    @classmethod
    def of(cls, model: Model, grid: Grid, estimate: np.ndarray, error: np.ndarray) -> "Filter":
        """From a belief of `estimate` ± `error`, which becomes one more point and anchor."""
        axes, needed = model.calibration.axes, model.visible_states & ~model.exogenous
        effects = np.append(needed, [model.fit.mechanisms.masks.inputs[-2].any(), False])
        mechanisms = model.fit.mechanisms.take(effects)
        own = axes.block == grid.blocks[:, None]
        points = np.concatenate([grid.points, (own * estimate)[:, None]], axis=1)
        prior = -np.sum((own[:, None] * (points - estimate) / error.clip(1e-6)) ** 2, -1) / 2

        changes = mechanisms.masks.factors.any(1)
        membership = changes & (mechanisms.masks.block == grid.blocks[:, None])
        interpolation = np.einsum("be,bap->eap", membership, grid.interpolation)
        interpolation = np.pad(interpolation, ((0, 0), (0, 1), (0, 1)))
        interpolation[:, -1, -1] = interpolation[~membership.any(0), -1] = 1
        anchors = axes.raw(np.vstack([grid.anchors, estimate]))[:, mechanisms.masks.block]
        slack = 0.5 + model.calibration.usual_misfit[1, effects].clip(max=1)
        rough = np.maximum(model.calibration.transfer_error, 3 * model.calibration.lasting_error)
        rough[-2] = max(rough[-2], REWARD_ERROR)
        fixed, allowance = np.array([estimate, error]) * ~axes.minimal, rough[effects, None] ** 2
        belief = points, prior.clip(-cls.floor), fixed
        parts = anchors.swapaxes(0, 1), interpolation, membership, *belief, allowance, slack
        return cls(mechanisms, *jax.tree.map(np.float32, parts))

    def unwatched(self) -> "Filter":
        """Only what moves the belief, which is all that the actions depend on."""
        kept = self.membership.sum(0) > 0
        return replace(
            self,
            mechanisms=self.mechanisms.take(kept),
            anchors=self.anchors[kept],
            interpolation=self.interpolation[kept],
            membership=self.membership[:, kept],
            allowance=self.allowance[kept],
            slack=None,
        )

    def no_strain(self) -> np.ndarray | None:
        shape = 3, len(self.anchors), POINTS
        return None if self.slack is None else np.zeros(shape, np.float32)

    def mean(self, odds: Array) -> Float[Array, " axes"]:
        return jax.nn.softmax(odds).reshape(-1) @ self.points.reshape(odds.size, -1)

    def moments(self, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The belief's mean and standard deviation, on the host."""
        weights = np.exp(odds.astype(float))
        weights /= weights.sum(1, keepdims=True)
        mean, square = (np.einsum("bp,bpa->a", weights, self.points**power) for power in (1, 2))
        return mean + self.fixed[0], np.sqrt((square - mean**2).clip(0)) + self.fixed[1]

    def update(
        self,
        odds: Float[Array, "blocks points"],
        strain: Float[Array, "3 effects points"] | None,
        causes: Float[Array, " inputs"],
        effects: Float[Array, " effects"],
        present: Bool[Array, " effects"],
    ) -> tuple[Array, Array | None]:
        """The `odds` and the `strain` after one standardised transition."""
        means, noises = self.mechanisms(causes[None, None], jnp.asarray(self.anchors))
        blur = self.allowance + self.resolution**2 * means.var(1, keepdims=True)
        at_anchors = jnp.stack([effects[:, None] - means, jnp.log(noises**2 + blur) / 2], 1)
        errors, log_noise = jnp.unstack(at_anchors @ self.interpolation, axis=1)
        # An error within the model's own is no evidence, however long a steady machine repeats it.
        least, scale = self.mechanisms.noise_floor, jnp.exp(-log_noise)
        telling = (errors - errors.clip(-least, least)) * scale
        squares = jnp.minimum(telling**2, self.outlier**2)
        losses = (self.tails + 1) / 2 * jnp.log(self.tails + squares) + log_noise
        odds -= (self.membership * present) @ losses
        odds = jnp.maximum(odds - odds.max(1, keepdims=True), -self.floor)
        if strain is None or self.slack is None:
            return odds, None

        # Page's cumulative sums at each point: of errors to each side, and of their size. Any point
        # can take the best one's record at a price, so one jump fits and a restless θ does not.
        errors, slack = (errors * scale).clip(-3, 3), self.slack[:, None]
        excess = jnp.stack([errors - slack, -errors - slack, jnp.abs(errors) - 1 - slack])
        strain = jnp.clip(strain + present[:, None] * excess, 0, 2 * self.alarm)
        return odds, jnp.minimum(strain, strain.max(0).min(-1, keepdims=True) + self.jump)

    def misfitting(self, strain: np.ndarray) -> Int[np.ndarray, " found"]:
        """The effects that no θ has fitted of late."""
        return self.mechanisms.columns[strain.max(0).min(-1) >= self.alarm]
