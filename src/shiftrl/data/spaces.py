"""Translation between an environment's own observations and actions and the arrays inside."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium import spaces

from shiftrl._errors import InputError
from shiftrl._storage import stored

MAX_STATES = 256
MAX_ACTIONS = 256
SMALLEST_IMAGE_SIDE = 12

Path = tuple[str | int, ...]
Shape = tuple[int, ...]


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"s{index}" for index in range(count))


def is_image(shape: Shape, dtype: Any) -> bool:
    return dtype == np.uint8 and len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_IMAGE_SIDE


@final
@stored
@dataclass(frozen=True)
class Vectors:
    """Observations that flatten to one vector of named states."""

    parts: tuple[tuple[Path, Shape], ...]
    names: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        return (len(self.names),)

    def encode(self, observation: Any) -> np.ndarray:
        """Flatten one observation, or a batch of them."""
        columns = []
        for path, shape in self.parts:
            try:
                part = np.asarray(reduce(getitem, path, observation), dtype=np.float64)
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"the observation does not fit its space: {error!r}") from error
            batch = part.shape[: part.ndim - len(shape)]
            if len(batch) > 1 or part.shape != batch + shape:
                raise InputError(f"expected an observation of shape {shape}, got {part.shape}")
            columns.append(part.reshape(*batch, math.prod(shape)))
        return np.concatenate(columns, axis=-1)

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        if self.parts[0][0] == ():
            return self.encode(observations)
        return np.array([self.encode(observation) for observation in observations])

    def __str__(self) -> str:
        return f"{len(self.names)} states ({', '.join(self.names)})"


@final
@stored
@dataclass(frozen=True)
class Images:
    """Grey or RGB frames of uint8, with any channels last."""

    shape: Shape

    def encode(self, observation: Any) -> np.ndarray:
        """Check one frame, or a batch of them."""
        frames = np.asarray(observation)
        if frames.dtype != np.uint8 or self.shape not in (frames.shape, frames.shape[1:]):
            raise InputError(f"expected {self}, got {frames.dtype} of shape {frames.shape}")
        return frames

    def stack(self, observations: Sequence[Any]) -> np.ndarray:
        return self.encode(observations)

    def check_kind(self, frames: np.ndarray) -> None:
        """Check a batch from any domain of the family, whose height and width are its own."""
        if not is_image(frames.shape[1:], frames.dtype) or frames.shape[3:] != self.shape[2:]:
            raise InputError(
                f"expected {self} or of another height and width, "
                f"got {frames.dtype} of shape {frames.shape[1:]}"
            )

    def __str__(self) -> str:
        return f"uint8 images of shape {self.shape}"


@final
@stored
@dataclass(frozen=True)
class Choices:
    """Discrete actions. Inside they count from zero."""

    count: int
    start: int = 0

    def encode(self, actions: Any) -> np.ndarray:
        indices = np.asarray(actions).reshape(len(actions), -1) - self.start
        if indices.shape[1] != 1 or not (indices == np.arange(self.count)).any(1).all():
            raise InputError(f"the data hold actions that are not among the {self}")
        return indices[:, 0].astype(np.int32)

    def decode(self, actions: Any) -> np.ndarray:
        return np.asarray(actions, dtype=np.int64) + self.start

    def blank(self, count: int) -> np.ndarray:
        return np.zeros(count, np.int32)

    def __str__(self) -> str:
        return f"discrete actions {self.start} to {self.start + self.count - 1}"


@final
@stored
@dataclass(frozen=True)
class Controls:
    """Continuous actions. Inside they are flat and run from −1 to 1."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: Shape
    dtype: str = "float32"

    @property
    def count(self) -> int:
        return len(self.low)

    def encode(self, actions: Any) -> np.ndarray:
        flat = np.asarray(actions).reshape(len(actions), -1)
        if flat.shape[1] != self.count:
            raise InputError(f"expected {self}, got {flat.shape[1]} numbers an action")
        width = np.subtract(self.high, self.low)
        return (2 * (flat - self.low) / np.where(width > 0, width, 1) - 1).astype(np.float32)

    def decode(self, actions: Any) -> np.ndarray:
        flat = self.low + (np.asarray(actions) + 1) / 2 * np.subtract(self.high, self.low)
        bounded = np.clip(flat, self.low, self.high).astype(self.dtype)
        return bounded.reshape(flat.shape[:-1] + self.shape)

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, self.count), np.float32)

    def __str__(self) -> str:
        return f"continuous actions from {list(self.low)} to {list(self.high)}"


Observations = Vectors | Images
Actions = Choices | Controls


@final
@stored
@dataclass(frozen=True)
class Interface:
    """What an agent sees and what it can do. The domains of one family match in it."""

    observations: Observations
    actions: Actions

    @classmethod
    def of(cls, env: gymnasium.Env) -> "Interface":
        return cls(
            read_observation_space(env.observation_space, declared_names(env)),
            read_action_space(env.action_space),
        )

    def seeing(self, shape: Shape) -> "Interface":
        """This interface for frames with the height and width of `shape`, if it is for frames."""
        if not isinstance(self.observations, Images):
            return self
        return Interface(Images(shape[:2] + self.observations.shape[2:]), self.actions)

    def matches(self, other: "Interface") -> bool:
        """Whether the two are the same, but for the height and width of frames."""
        return self.seeing(other.observations.shape) == other

    def __str__(self) -> str:
        return f"{self.observations} and {self.actions}"


def declared_names(env: gymnasium.Env) -> Sequence[str] | None:
    """The environment's `state_names`, unless a wrapper has changed what is observed."""
    if env.observation_space != env.unwrapped.observation_space:
        return None
    return getattr(env.unwrapped, "state_names", None)


def read_observation_space(space: spaces.Space, names: Sequence[str] | None = None) -> Observations:
    if isinstance(space, spaces.Discrete):
        raise InputError(
            f"unsupported observation space {space}: tabular tasks belong to shiftrl.lifelong"
        )
    if isinstance(space, spaces.Box) and is_image(space.shape, space.dtype):
        if space.shape[2:] not in ((), (1,), (3,)):
            raise InputError(f"images must be grey or RGB, channels last; got {space.shape}")
        return Images(space.shape)

    parts = tuple(_parts(space, ()))
    size = sum(math.prod(shape) for _, shape in parts)
    if not 0 < size <= MAX_STATES:
        raise InputError(
            f"the observation space holds {size} numbers and must hold 1 to {MAX_STATES}; "
            "images must be uint8 with channels last"
        )
    if names is None:
        names = [name for path, shape in parts for name in _part_names(path, math.prod(shape))]
    if len(names) != size:
        raise InputError(f"{len(names)} state names were given for {size} states")
    return Vectors(parts, tuple(names))


def read_action_space(space: spaces.Space) -> Actions:
    actions: Actions
    if isinstance(space, spaces.Discrete):
        actions = Choices(int(space.n), int(space.start))
    elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        if not space.is_bounded():
            raise InputError(f"the action space {space} needs finite bounds to explore within")
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        actions = Controls(low, high, space.shape, str(space.dtype))
    else:
        raise InputError(f"unsupported action space {space}: use Discrete or a Box of floats")
    if actions.count > MAX_ACTIONS:
        raise InputError(f"the action space has size {actions.count}; the limit is {MAX_ACTIONS}")
    return actions


def _parts(space: spaces.Space, path: Path) -> Iterator[tuple[Path, Shape]]:
    if isinstance(space, spaces.Dict):
        for key, inner in space.items():
            yield from _parts(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from _parts(inner, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete
    ):
        yield path, tuple(int(length) for length in space.shape or ())
    else:
        raise InputError(f"unsupported observation space {space}: use Box, Dict or Tuple")


def _part_names(path: Path, size: int) -> Sequence[str]:
    if not path:
        return default_names(size)
    stem = ("s" if isinstance(path[0], int) else "") + ".".join(map(str, path))
    return [stem] if size == 1 else [f"{stem}_{index}" for index in range(size)]
