"""What the MiSS-VAE asks of an encoder, which also decodes."""

import abc
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from shiftrl.data.spaces import Actions
from shiftrl.perception.base import Doubt, Gaps
from shiftrl.perception.frames import Shrunk, shrink
from shiftrl.perception.record import Record

Code = Float[Array, " code"]
Picture = Float[Array, "height width channel"]

CALIBRATION_STEPS = 200


def misplacement(coarseness: float, extra_noise: float, recoloured: bool) -> float:
    """About how many pixels a thing's place is misread by, in frames unlike those trained on."""
    return 0.25 * coarseness + 0.02 * max(extra_noise, 0) + 0.03 * recoloured


class Encoder(eqx.Module):
    """Turns one frame into a code of about unit scale, and a code back into a frame.

    A domain's *appearance* (theta_o) is any tree of arrays.
    """

    names: eqx.AbstractVar[tuple[str, ...]]
    resolution: eqx.AbstractVar[int]

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[str, ...]:
        """The names of the things that the decoder draws."""

    @property
    def colliding(self) -> tuple[str, ...]:
        """The names in the code of things whose paths are known to cross."""
        return ()

    @property
    def gaps(self) -> Gaps | None:
        """Between those things, from the code."""
        return None

    @abc.abstractmethod
    def appearance_of(self, record: Record, actions: Actions) -> Any:
        """The appearance of the domain that `record` comes from."""

    def common_appearance(self, appearances: Sequence[Any]) -> Any:
        """One appearance for a method that does not tell the domains apart."""
        return jax.tree.map(lambda *values: np.median(values, axis=0), *appearances)

    def doubt(self, appearance: Any) -> Doubt | None:
        return None

    def blur(self, appearance: Any, coarseness: float) -> Float[np.ndarray, " code"]:
        """The errors that a new appearance may add to the code, if the encoder can tell.

        `coarseness` is the width of the pixels that the frames were resampled from, or else zero.
        """
        return np.zeros(len(self.names))

    @abc.abstractmethod
    def see(self, observation: Array, appearance: Any) -> Any:
        """The part of encoding that has nothing to learn, which training does only once."""

    @abc.abstractmethod
    def encode(self, reading: Any) -> tuple[Code, Code]:
        """The code, and how well each of its dimensions is in view, from 0 to 1."""

    @abc.abstractmethod
    def reconstruction_loss(self, codes: Float[Array, "frame code"], readings: Any) -> Array:
        """How badly the codes of a batch explain its frames."""

    @abc.abstractmethod
    def draw(self, code: Code, appearance: Any) -> Picture:
        """The frame that a code stands for."""

    @abc.abstractmethod
    def edge_strengths(self) -> Float[Array, "part code"]:
        """The soft mask from the code to each part of the picture."""

    @abc.abstractmethod
    def jump_sizes(self) -> Code:
        """A step larger than this is a reappearance elsewhere, and says nothing of speed."""


class ShrinkingEncoder(Encoder):
    """An encoder that works on frames averaged down to its `resolution`."""

    @abc.abstractmethod
    def calibrate(self, frames: Shrunk) -> Any:
        """As `appearance_of`, from shrunk frames."""

    @abc.abstractmethod
    def read(self, image: Picture, appearance: Any) -> Any:
        """As `see`, from a shrunk frame."""

    def appearance_of(self, record: Record, actions: Actions) -> Any:
        return self.calibrate(record.thinned(CALIBRATION_STEPS).shrunk(self.resolution))

    def see(self, observation: Array, appearance: Any) -> Any:
        return self.read(shrink(observation, self.resolution), appearance)
