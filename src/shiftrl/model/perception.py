"""Perception: from observations to states. For observed states it is the identity."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._storage import stored
from shiftrl.control.sensors import sensed
from shiftrl.control.views import Step, View
from shiftrl.data.trajectories import Trajectories


class Doubt(NamedTuple):
    """Why a domain's observation factors may be wrong: none fit, or the data were too few."""

    unexplained: bool
    reason: str


class Perception(View):
    """A view whose features are the state. Its context is a domain's observation factors, θ_o."""

    names: eqx.AbstractVar[tuple[str, ...]]

    @property
    def colliding_states(self) -> tuple[str, ...]:
        """The states of things that can collide, which happens too seldom for a graph to show."""
        return ()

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


@final
@stored
class ObservedStates(Perception):
    """The observation is the state."""

    names: tuple[str, ...] = eqx.field(static=True)

    def blank(self) -> None:
        return None

    def __call__(
        self, memory: None, step: Step, context: None
    ) -> tuple[None, Float[Array, " states"]]:
        return None, step.observation

    def calibrate(self, data: Trajectories) -> None:
        return None

    def infer(self, readings: Trajectories, observation_factors: None) -> Trajectories:
        return readings
