"""What an encoder is found from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

from jaxtyping import PRNGKeyArray, PyTree

from shiftrl.control.sensors import Reframe, sensed
from shiftrl.data.spaces import Actions
from shiftrl.perception.background import is_still
from shiftrl.perception.encoders.base import Encoder
from shiftrl.perception.frames import Shrunk
from shiftrl.perception.record import Record
from shiftrl.perception.registration import Registration, discover_registration


@final
@dataclass(frozen=True)
class Search:
    """The sources' frames. The fields from `resolution` to `code_size` are as in `MiSSVAE`.

    Attributes:
        insist: Whether the encoder was asked for by name, and so is wanted even if it suits badly.
        sampled_steps: About how many frames are in the `samples`.
    """

    records: Sequence[Record]
    actions: Actions
    key: PRNGKeyArray
    resolution: int
    most_objects: int
    restarts: int
    code_size: int
    insist: bool
    sampled_steps: int = 4000

    @cached_property
    def still(self) -> bool:
        """Whether the first source has a still background."""
        return is_still(self.records[0].thinned(100).shrunk(self.resolution))

    @cached_property
    def registered(self) -> tuple[Registration | None, list[Reframe]]:
        """How to bring each source upright, and to the first one's size."""
        if self.still:
            return discover_registration(self.records, self.actions)
        size = self.records[0].data.observations.shape[1:3]
        return None, [Reframe.of(size)] * len(self.records)

    @cached_property
    def upright(self) -> list[Record]:
        return self.seen_through(self.registered[1])

    @cached_property
    def samples(self) -> list[Record]:
        """Of each source's `upright` frames."""
        each = max(self.sampled_steps // len(self.records), 50)
        return [record.thinned(each) for record in self.upright]

    @cached_property
    def shrunk(self) -> list[Shrunk]:
        return [sample.shrunk(self.resolution) for sample in self.samples]

    def seen_through(self, sensors: Sequence[PyTree]) -> list[Record]:
        pairs = zip(self.records, sensors, strict=True)
        return [Record.of(sensed(record.data, sensor)) for record, sensor in pairs]


class Found(NamedTuple):
    """An untrained encoder, and each source's appearance under it."""

    encoder: Encoder
    appearances: Sequence[PyTree]


Discover = Callable[[Search], Found | None]
"""Gives None if the encoder does not suit the frames."""
