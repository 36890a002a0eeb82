"""A trained MiSS-VAE as the perception of a model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.features import Step
from shiftrl.control.sensors import Reframe, sensed
from shiftrl.data.spaces import Actions, DiscreteActions, Images
from shiftrl.data.trajectories import Trajectories
from shiftrl.perception.base import Doubt, Gaps, Perception
from shiftrl.perception.encoders.base import Encoder
from shiftrl.perception.frames import block_size
from shiftrl.perception.objective import estimate_factors
from shiftrl.perception.posterior import Evidence, Posterior, RecurrentPosterior
from shiftrl.perception.prior import Prior
from shiftrl.perception.record import Record, action_features
from shiftrl.perception.registration import Registration

_ESTIMATION_STEPS = 1000
_WEAKEST_EDGE = 0.03


@final
@stored("observation-factors")
class ObservationFactors(eqx.Module):
    """What perception knows of one domain."""

    appearance: PyTree
    """theta_o, in the form that the encoder gives it."""
    dynamics: Float[Array, " factor"]
    """The prior's own theta, for the recurrent posterior. The default one gets zeros."""
    reframe: Reframe | None = None
    """Undoes a turn and a change of size, unless the appearance reads such frames itself."""
    turn_assumed: bool = False
    """Whether only the actions' effects speak for the turn."""
    coarseness: float = 0.0
    """As `Reframe.coarseness`, in the encoder's pixels."""


@final
@stored("pixel-state-estimator")
class PixelStateEstimator(Perception):
    """The state is the frame's code, its velocities, and the previous action."""

    names: tuple[str, ...] = eqx.field(static=True)
    encoder: Encoder
    posterior: Posterior
    prior: Prior
    reward_centre_and_scale: Float[Array, " 2"]
    held_out_loss: Float[Array, ""]
    images: Images = eqx.field(static=True)
    actions: Actions = eqx.field(static=True)
    reframe: Reframe | None = None
    """For frames that are not turned."""
    registration: Registration | None = None

    @property
    def colliding_states(self) -> tuple[str, ...]:
        colliding = self.encoder.colliding
        return tuple(name for name in self.names if name.removesuffix("_velocity") in colliding)

    @property
    def gaps(self) -> Gaps | None:
        return self.encoder.gaps

    @property
    def observation_edges(self) -> set[tuple[str, str]]:
        """The mask from state to observation, as (state, the part of the picture that it moves)."""
        parts, codes = np.nonzero(np.asarray(self.encoder.edge_strengths()) > _WEAKEST_EDGE)
        names = self.encoder.names
        return {(names[c], self.encoder.parts[p]) for p, c in zip(parts, codes, strict=True)}

    def blank(self) -> PyTree:
        return self.posterior.blank(jax.random.key(0))

    def __call__(
        self, memory: PyTree, step: Step, context: ObservationFactors
    ) -> tuple[PyTree, Float[Array, " states"]]:
        return self._believe(memory, self._evidence(step, context.appearance), context.dynamics)

    def calibrate(self, data: Trajectories) -> ObservationFactors:
        self.images.check_kind(data.observations)
        if len(data) == 0:
            raise InputError("the log is empty: it holds no transitions")
        reframe, assumed = self.reframe, False
        if self.registration is not None:
            reframe, assumed = self.registration.alignment_of(Record.of(data), self.actions)
        appearance = self.encoder.appearance_of(Record.of(sensed(data, reframe)), self.actions)
        dynamics = jnp.asarray(np.zeros(self.prior.transition.bias.shape[1] - 1, np.float32))
        shrinking = block_size(self.images.shape[:2], self.encoder.resolution)
        coarseness = reframe.coarseness(data.observations.shape[1:]) / shrinking if reframe else 0.0
        factors = ObservationFactors(appearance, dynamics, reframe, assumed, coarseness)
        if isinstance(self.posterior, RecurrentPosterior):
            return replace(factors, dynamics=self.dynamics_factors(data, factors))
        return factors

    def common_factors(self, calibrated: Sequence[PyTree]) -> ObservationFactors:
        """The middle of the domains' factors, for a method that does not tell them apart."""
        appearance = self.encoder.common_appearance([one.appearance for one in calibrated])
        dynamics = jnp.asarray(np.median([one.dynamics for one in calibrated], axis=0))
        return ObservationFactors(appearance, dynamics, self.reframe)

    def doubt(self, observation_factors: ObservationFactors) -> Doubt | None:
        reframe = observation_factors.reframe
        if reframe is None or not observation_factors.turn_assumed:
            return self.encoder.doubt(observation_factors.appearance)
        return Doubt(
            unexplained=False,
            reason=f"The frames were taken as turned by {reframe.degrees:g}°, since the actions "
            "then push as in the sources. They look alike upright, so it may be the controls that "
            "changed.",
        )

    def blur(self, observation_factors: ObservationFactors) -> Float[np.ndarray, " states"]:
        codes = self.encoder.blur(observation_factors.appearance, observation_factors.coarseness)
        velocities = 2**0.5 * codes[list(self.posterior.moving)] / np.asarray(self.posterior.rate)
        return np.concatenate([codes, velocities, np.zeros(len(_remembered(self.actions)))])

    def infer(
        self, readings: Trajectories, observation_factors: ObservationFactors
    ) -> Trajectories:
        """The states, less each episode's first row, whose velocities are unknown."""
        record = Record.of(readings)
        memory, parts = _blank(self), []
        for steps in self._steps(record):
            memory, part = _follow(self, memory, steps, observation_factors)
            parts.append(part)
        states = np.concatenate(parts)
        reached = np.flatnonzero(~record.opens)
        opening = record.opens[reached - 1]
        cut_short = np.append(opening[1:], False) & ~readings.terminations
        latent = replace(
            readings,
            observations=states[reached - 1],
            next_observations=states[reached],
            truncations=readings.truncations | cut_short,
            state_names=self.names,
            observation_space=None,
        )
        return latent[~opening] if self.posterior.moving and not opening.all() else latent

    def dynamics_factors(self, data: Trajectories, factors: ObservationFactors) -> Array:
        """The prior's theta for `data`, with all else frozen."""
        record = Record.of(sensed(data, factors)).thinned(_ESTIMATION_STEPS)
        parts = [_gather(self, steps, factors.appearance) for steps in self._steps(record)]
        evidence = jax.tree.map(lambda *rows: np.concatenate(rows), *parts)
        evidence.first[len(record) :] = True
        return estimate_factors(self.posterior, self.prior, evidence)

    def _evidence(self, step: Step, appearance: PyTree) -> Evidence:
        code, in_view = self.encoder.encode(self.encoder.see(step.observation, appearance))
        action = jnp.where(step.first, 0, action_features(self.actions, step.action))
        centre, scale = self.reward_centre_and_scale
        return Evidence(code, in_view, action, (step.reward - centre) / scale, step.first)

    def _believe(self, memory: PyTree, evidence: Evidence, dynamics: Array) -> tuple[PyTree, Array]:
        memory, belief = self.posterior(memory, evidence, dynamics)
        previous = evidence.action[_remembered(self.actions).start :]
        return memory, jnp.append(belief.sample, previous)

    def _steps(self, record: Record) -> Iterator[Step]:
        actions, rewards = record.actions(self.actions), record.rewards
        for at, frames in record.chunks():
            yield Step(*jax.device_put((frames, actions[at], rewards[at], record.first[at])))


def state_names(encoder: Encoder, posterior: Posterior, actions: Actions) -> tuple[str, ...]:
    velocities = [f"{encoder.names[index]}_velocity" for index in posterior.moving]
    previous = [f"previous_action{index}" for index in _remembered(actions)]
    return (*encoder.names, *velocities, *previous)


def _remembered(actions: Actions) -> range:
    """The features of a discrete action sum to zero, so the first adds nothing."""
    return range(isinstance(actions, DiscreteActions), actions.count)


_blank = jax.jit(PixelStateEstimator.blank)


@jax.jit
def _gather(estimator: PixelStateEstimator, steps: Step, appearance: PyTree) -> Evidence:
    return jax.vmap(estimator._evidence, (0, None))(steps, appearance)


@jax.jit
def _follow(
    estimator: PixelStateEstimator, memory: PyTree, steps: Step, factors: ObservationFactors
) -> tuple[PyTree, Array]:
    evidence = _gather(estimator, steps, factors.appearance)
    return jax.lax.scan(
        lambda m, row: estimator._believe(m, row, factors.dynamics), memory, evidence
    )
