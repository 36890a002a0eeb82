"""Feature extractors: how the history of an episode becomes the vector that a network reads."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self, final

import equinox as eqx
from jaxtyping import Array, Float, PyTree

from shiftrl._storage import stored


class Step(NamedTuple):
    """What an agent has just met: an observation, with the action and reward that led to it.

    When `first` is true an episode has begun, and the action and reward are zero.
    """

    observation: Array
    action: Array
    reward: Array
    first: Array


class FeatureExtractor(eqx.Module):
    """A function of one environment's history. `context` is whatever is fixed in a domain."""

    takes_gaps: ClassVar[bool] = False
    """Whether a step may hold NaN for what was not measured."""

    def for_export(self) -> Self:
        """This extractor with only what its features depend on."""
        return self

    @abstractmethod
    def blank(self) -> PyTree:
        """The memory before any step; None if the extractor needs none."""

    @abstractmethod
    def __call__(
        self, memory: PyTree, step: Step, context: PyTree
    ) -> tuple[PyTree, Float[Array, " features"]]:
        """The new memory and the features."""


@final
@stored("raw-features")
class RawFeatures(FeatureExtractor):
    """The observation itself."""

    def blank(self) -> None:
        return None

    def __call__(self, memory: None, step: Step, context: PyTree) -> tuple[None, Array]:
        return None, step.observation
