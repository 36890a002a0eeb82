"""Pictures of what a trained MiSS-VAE sees and expects, at the encoder's resolution."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._errors import InputError
from shiftrl.control.sensors import sensed
from shiftrl.data.trajectories import Trajectories
from shiftrl.perception.encoders.base import Encoder
from shiftrl.perception.frames import Shrunk, shrink
from shiftrl.perception.pixels import ObservationFactors, PixelStateEstimator
from shiftrl.perception.prior import Prior
from shiftrl.perception.record import action_features


class Replay(NamedTuple):
    """Consecutive frames. The predictions see the first of them, then only the actions."""

    seen: Shrunk
    reconstructed: Shrunk
    predicted: Shrunk


def replay(
    estimator: PixelStateEstimator, data: Trajectories, factors: ObservationFactors, steps: int
) -> Replay:
    """The last `steps` steps of the longest episode in `data`, or as many as it has."""
    bounds = np.append(np.flatnonzero(data.episode_starts), len(data))
    longest = np.argmax(np.diff(bounds))
    episode = data[bounds[longest] : bounds[longest + 1]]
    if len(episode) < 2:
        raise InputError("a replay needs an episode of at least two steps")
    count = min(steps + 1, len(episode) - 1)
    codes, velocities = len(estimator.encoder.names), len(estimator.posterior.moving)
    states = estimator.states(episode, factors).next_observations[-count:, : codes + velocities]

    taken = action_features(estimator.actions, estimator.actions.encode(episode.actions)[-count:])
    dynamics = estimator.dynamics_factors(data, factors)
    ahead = _forecast(
        estimator.prior, states[0], np.stack([taken[:-1], taken[1:]], axis=1), dynamics
    )
    frames = sensed(episode, factors.reframe).next_observations[-count:]
    return Replay(
        np.stack([shrink(frame, estimator.encoder.resolution) for frame in frames]),
        _draw(estimator.encoder, states[:, :codes], factors.appearance),
        _draw(estimator.encoder, np.vstack([states[:1], ahead])[:, :codes], factors.appearance),
    )


def traversals(
    estimator: PixelStateEstimator, factors: ObservationFactors, levels: Float[np.ndarray, " level"]
) -> dict[str, Shrunk]:
    """For each dimension of the code, the frames drawn as it alone goes through `levels`."""
    names = estimator.encoder.names
    return {
        name: _draw(estimator.encoder, np.outer(levels, direction), factors.appearance)
        for name, direction in zip(names, np.eye(len(names)), strict=True)
    }


def _draw(encoder: Encoder, codes: np.ndarray, appearance: PyTree) -> Shrunk:
    return np.clip(np.asarray(_draw_all(encoder, codes, appearance)), 0, 1)


@jax.jit
def _draw_all(encoder: Encoder, codes: Array, appearance: PyTree) -> Array:
    return jax.vmap(encoder.draw, (0, None))(codes, appearance)


@jax.jit
def _forecast(prior: Prior, state: Array, actions: Array, dynamics: Array) -> Array:
    def advance(state: Array, pair: Array) -> tuple[Array, Array]:
        state = prior.next_state(state, pair, dynamics)
        return state, state

    return jax.lax.scan(advance, state, actions)[1]
