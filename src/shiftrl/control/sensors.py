"""Sensors: the part of perception that runs on the host, so that large frames go no further."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from shiftrl._storage import stored
from shiftrl.data.resampling import Resampler, Size, area_weights, turn_weights, without_rim
from shiftrl.data.spaces import Shape
from shiftrl.data.trajectories import Trajectories

Reader = Callable[[np.ndarray], np.ndarray]


class Sensor(eqx.Module):
    """A part of a context that turns each frame into a reading, which then stands in for it.

    Readings have one shape in all the domains of a family, even where frames do not.
    """

    reads_frames: ClassVar[bool] = True

    @abstractmethod
    def open(self, shape: Shape) -> Reader | None:
        """The function that reads frames of `shape`; None if they are their own readings."""


@final
@stored("reframe")
class Reframe(Sensor):
    """Brings frames upright and to one `size`.

    They are resized to `extent`, and then turned back by the `degrees` that they were turned.
    """

    size: Size = eqx.field(static=True)
    degrees: Float[np.ndarray, ""]
    extent: Int[np.ndarray, " 2"]

    @classmethod
    def of(cls, size: Size, degrees: float = 0.0, extent: ArrayLike | None = None) -> "Reframe":
        covered = np.array(size if extent is None else extent, np.int32)
        return cls(size, np.array(degrees, np.float32), covered)

    def coarseness(self, shape: Shape) -> float:
        """The width of the frames' pixels in those of the result; zero if no detail is lost."""
        widths = self.extent / shape[:2]
        return float(widths.max()) if self.degrees % 90 or widths.max() > 1 else 0.0

    def open(self, shape: Shape) -> Reader | None:
        degrees, extent = float(self.degrees), tuple(self.extent.tolist())
        if degrees == 0 and shape[:2] == extent == self.size:
            return None
        weights = turn_weights(extent, -degrees, self.size) @ area_weights(shape[:2], extent)
        if degrees % 90:
            weights = without_rim(weights, self.size)
        return Resampler(weights, shape, self.size)


def open_reader(context: PyTree, shape: Shape) -> Reader | None:
    """How one domain's `context` reads observations of `shape`, if it does."""
    parts = jax.tree.leaves(context, is_leaf=lambda part: isinstance(part, Sensor))
    sensor = next((part for part in parts if isinstance(part, Sensor)), None)
    return sensor.open(shape) if sensor and sensor.reads_frames == (len(shape) > 1) else None


def sensed(data: Trajectories, context: PyTree) -> Trajectories:
    """`data` with readings in place of frames."""
    read = open_reader(context, data.observations.shape[1:])
    if read is None:
        return data
    frames = data.observations, data.next_observations
    seen, reached = (np.array(list(map(read, rows))) for rows in frames)
    return replace(data, observations=seen, next_observations=reached, observation_space=None)
