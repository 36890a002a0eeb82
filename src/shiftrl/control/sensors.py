"""Sensors: the part of perception that runs on the host, so that large frames go no further."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from shiftrl._storage import stored
from shiftrl.data.resampling import Resampler, area_weights
from shiftrl.data.spaces import Shape
from shiftrl.data.trajectories import Trajectories

Reader = Callable[[np.ndarray], np.ndarray]


class Sensor(eqx.Module):
    """A part of a context that turns each frame into a reading, which views then get instead.

    Readings have one shape in all the domains of a family, even where frames do not.
    """

    @abstractmethod
    def open(self, shape: Shape) -> Reader | None:
        """The function that reads frames of `shape`; None if they are their own readings."""


@final
@stored
class Resize(Sensor):
    """Brings frames to one height and width."""

    size: tuple[int, ...] = eqx.field(static=True)

    def open(self, shape: Shape) -> Reader | None:
        if shape[:2] == self.size:
            return None
        return Resampler(area_weights(shape[:2], self.size), shape, self.size)


def open_reader(context: PyTree, shape: Shape) -> Reader | None:
    """How one domain's `context` reads observations of `shape`, if it does."""
    parts = jax.tree.leaves(context, is_leaf=lambda part: isinstance(part, Sensor))
    sensor = next((part for part in parts if isinstance(part, Sensor)), None)
    return None if sensor is None or len(shape) < 2 else sensor.open(shape)


def sensed(data: Trajectories, context: PyTree) -> Trajectories:
    """`data` with readings in place of frames. Doing this twice changes nothing."""
    read = open_reader(context, data.observations.shape[1:])
    if read is None:
        return data
    frames = data.observations, data.next_observations
    seen, reached = (np.array(list(map(read, rows))) for rows in frames)
    return replace(data, observations=seen, next_observations=reached, observation_space=None)
