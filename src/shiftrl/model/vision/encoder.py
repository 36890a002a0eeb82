"""What the MiSS-VAE asks of an encoder, which also decodes."""

import abc
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float

from shiftrl.model.vision.scenery import Frames

Code = Float[Array, " code"]
Picture = Float[Array, "height width channel"]


class Encoder(eqx.Module):
    """Turns one frame into a code of about unit scale, and a code back into a frame.

    A domain's *appearance* (theta_o) is any tree of arrays. Frames arrive shrunk to `resolution`.
    """

    names: eqx.AbstractVar[tuple[str, ...]]
    resolution: eqx.AbstractVar[int]

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[str, ...]:
        """The names of the things that the decoder draws."""

    @abc.abstractmethod
    def calibrate(self, frames: Frames) -> Any:
        """The appearance of the domain that these frames come from."""

    @abc.abstractmethod
    def read(self, image: Picture, appearance: Any) -> Any:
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
