"""Perception for vector observations: the identity."""

from collections.abc import Iterable
from typing import ClassVar, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from shiftrl._storage import stored
from shiftrl.control.features import Step
from shiftrl.control.sensors import Reader, Sensor
from shiftrl.data.spaces import Shape, Vectors
from shiftrl.data.trajectories import Trajectories
from shiftrl.perception.base import Perception

REMOTE = 100.0
"""A signal that lies this many times its spread from zero would lose its steps to float32."""


@final
@stored("origin")
class Origin(Sensor):
    """Measures the signals from `offsets`, in their own precision."""

    reads_frames: ClassVar[bool] = False

    offsets: tuple[float, ...] = eqx.field(static=True)

    def open(self, shape: Shape) -> Reader:
        offsets = np.array(self.offsets)
        return lambda observation: observation - offsets


@final
@stored("observed-states")
class ObservedStates(Perception):
    """The observation is the state."""

    names: tuple[str, ...] = eqx.field(static=True)
    origin: Origin | None = None

    @classmethod
    def of(cls, layout: Vectors, logs: Iterable[Trajectories]) -> "ObservedStates":
        seen = np.concatenate([log.observations for log in logs], dtype=float)
        low, middle, high = np.quantile(seen, [0.05, 0.5, 0.95], axis=0)
        continuous = np.array([not values for values in layout.categories])
        remote = continuous & (high > low) & (np.abs(middle) > REMOTE * (high - low))
        return cls(
            layout.names, Origin(tuple((remote * middle).tolist())) if remote.any() else None
        )

    def blank(self) -> None:
        return None

    def __call__(
        self, memory: None, step: Step, context: Origin | None
    ) -> tuple[None, Float[Array, " states"]]:
        return None, step.observation

    def calibrate(self, data: Trajectories) -> Origin | None:
        return self.origin

    def infer(self, readings: Trajectories, observation_factors: Origin | None) -> Trajectories:
        return readings
