"""Transitions as a record of steps, in which every frame stands once and stays uint8."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, UInt8

from shiftrl.data.spaces import Actions, DiscreteActions
from shiftrl.data.trajectories import Trajectories
from shiftrl.perception.frames import Shrunk, evenly_spaced, shrink

CHUNK = 64
"""Frames are decoded this many at a time, which bounds memory and needs one compilation."""

_RUN = 50


def action_features(actions: Actions, encoded: Any) -> Any:
    """Actions as vectors that average zero under random play, in NumPy or JAX as they came."""
    if isinstance(actions, DiscreteActions):
        taken = (encoded[..., None] == np.arange(actions.count)).astype(np.float32)
        return 2 * (taken - 1 / actions.count)
    return encoded


class Footage(NamedTuple):
    """Frames in order of time, each with the features of the action that led to it."""

    frames: UInt8[np.ndarray, "frame row column channel"]
    actions: Float[np.ndarray, "frame action"]
    first: Bool[np.ndarray, " frame"]


@dataclass(frozen=True)
class Record:
    """Step t shows the frame that transition `row[t]` reached, or began from if `opens[t]`."""

    data: Trajectories
    row: np.ndarray
    opens: np.ndarray
    first: np.ndarray
    """Whether the step does not follow the one before it."""

    @classmethod
    def of(cls, data: Trajectories) -> "Record":
        starts = data.episode_starts
        # A log may hold several episodes and no flags.
        for at in np.flatnonzero(~starts):
            starts[at] = not np.array_equal(data.observations[at], data.next_observations[at - 1])
        row = np.repeat(np.arange(len(data)), 1 + starts)
        opens = np.append(row[1:] == row[:-1], False)
        return cls(data, row, opens, opens | ~data.has_next[row])

    def __len__(self) -> int:
        return len(self.row)

    def thinned(self, steps: int) -> "Record":
        """At most about `steps` steps, in runs from all over the record."""
        if len(self) <= steps:
            return self
        starts = evenly_spaced(len(self) // _RUN, max(steps // _RUN, 1)) * _RUN
        kept = (starts[:, None] + np.arange(_RUN)).ravel()
        first = self.first[kept] | (np.diff(kept, prepend=-2) != 1)
        return Record(self.data, self.row[kept], self.opens[kept], first)

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The steps and their frames, `CHUNK` at a time; the last step repeats to fill up."""
        for start in range(0, len(self), CHUNK):
            steps = np.minimum(start + np.arange(CHUNK), len(self) - 1)
            yield steps, self.frames(steps)

    def frames(self, steps: np.ndarray) -> np.ndarray:
        rows, opens = self.row[steps], self.opens[steps]
        frames = self.data.next_observations[rows]
        frames[opens] = self.data.observations[rows[opens]]
        return frames

    def shrunk(self, resolution: int) -> Shrunk:
        parts = [_shrink_all(frames, resolution) for _, frames in self.chunks()]
        return np.concatenate(parts)[: len(self)]

    def footage(self, actions: Actions, steps: int) -> Footage:
        """At most about `steps` frames, at their full size."""
        record = self.thinned(steps)
        frames = record.frames(np.arange(len(record)))
        taken = action_features(actions, record.actions(actions))
        return Footage(frames.reshape(*frames.shape[:3], -1), taken, record.first)

    def actions(self, actions: Actions) -> np.ndarray:
        """The encoded action that led to each step."""
        return (actions.encode(self.data.actions)[self.row].T * ~self.first).T

    @property
    def rewards(self) -> np.ndarray:
        rewards = np.zeros(len(self.data)) if self.data.rewards is None else self.data.rewards
        return (rewards[self.row] * ~self.first).astype(np.float32)

    @property
    def terminations(self) -> np.ndarray:
        return self.data.terminations[self.row] & ~self.opens


_shrink_all = jax.jit(jax.vmap(shrink, (0, None)), static_argnums=1)
