"""Perception: from observations to states."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, final

import equinox as eqx
import numpy as np
from jaxtyping import Float, PyTree

from shiftrl._storage import stored
from shiftrl.control.features import FeatureExtractor
from shiftrl.control.sensors import sensed
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.window import Vector


class Doubt(NamedTuple):
    """Why a domain's observation factors may be wrong: none fit, or the data were too few."""

    unexplained: bool
    reason: str


@final
@stored("gaps")
class Gaps(eqx.Module):
    """How far apart things are that can collide, in units of the distance at which they touch.

    From their places alone, a network needs many times the samples to tell a hit from a near miss.
    """

    weights: Float[np.ndarray, "leading_states gaps"]
    offsets: Float[np.ndarray, " gaps"]
    limit: float = eqx.field(static=True, default=2.0)

    def __call__(self, states: Vector) -> Vector:
        """Each gap, squashed to ±`limit` so that the last few pixels fill most of its range."""
        gaps = states[..., : len(self.weights)] @ self.weights + self.offsets
        return self.limit * gaps.__array_namespace__().tanh(gaps)


class Perception(FeatureExtractor):
    """An extractor whose features are the state. Its context is a domain's θ_o."""

    names: eqx.AbstractVar[tuple[str, ...]]

    @property
    def colliding_states(self) -> tuple[str, ...]:
        """The states of things that can collide, which happens too seldom for a graph to show."""
        return ()

    @property
    def gaps(self) -> Gaps | None:
        """Between those things."""
        return None

    @abstractmethod
    def calibrate(self, data: Trajectories) -> PyTree:
        """Estimate the observation factors of the domain that `data` came from."""

    @abstractmethod
    def infer(self, readings: Trajectories, observation_factors: PyTree) -> Trajectories:
        """As `states`, for data that have been through the factors' sensor already."""

    def states(self, data: Trajectories, observation_factors: PyTree) -> Trajectories:
        """`data` with states in place of observations. Rows with too little history may go."""
        return self.infer(sensed(data, observation_factors), observation_factors)

    def common_factors(self, calibrated: Sequence[PyTree]) -> PyTree:
        """One set of observation factors for a method that does not tell domains apart."""
        return calibrated[0]

    def doubt(self, observation_factors: PyTree) -> Doubt | None:
        """What speaks against these calibrated factors, if anything does."""
        return None

    def blur(self, observation_factors: PyTree) -> Float[np.ndarray, " states"]:
        """How far each state may be misread, because the frames look unlike the sources'."""
        return np.zeros(len(self.names))


class PerceptionLearner(Protocol):
    """The settings of a way to learn perception."""

    def fit(self, data: Mapping[str, Trajectories], seed: int) -> Perception: ...
