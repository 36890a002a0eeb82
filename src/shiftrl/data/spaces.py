"""Translation between an environment's own observations and actions and the arrays inside."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import islice
from operator import getitem
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium import spaces

from shiftrl._errors import InputError
from shiftrl._storage import stored

MAX_STATES = 256
MAX_ACTIONS = 256
MAX_COMBINATIONS = 2**31 - 1
MAX_CATEGORIES = 1024
SMALLEST_IMAGE_SIDE = 12

Path = tuple[str | int, ...]
Shape = tuple[int, ...]
Categories = tuple[tuple[int, ...], ...]
"""For each signal, the values that it can take; none if it is continuous."""


def default_names(count: int) -> tuple[str, ...]:
    return tuple(f"s{index}" for index in range(count))


def is_image(shape: Shape, dtype: Any) -> bool:
    return dtype == np.uint8 and len(shape) in (2, 3) and min(shape[:2]) >= SMALLEST_IMAGE_SIDE


@final
@stored("vectors")
@dataclass(frozen=True)
class Vectors:
    """Observations that flatten to one vector of named states.

    `own_names` are those that the environment gives them, and `names` may be the user's. `dtype`
    is that of the observations, or wide enough for all their parts.
    """

    parts: tuple[tuple[Path, Shape], ...]
    names: tuple[str, ...]
    own_names: tuple[str, ...]
    categories: Categories
    dtype: str = field(default="float32", compare=False)

    @property
    def shape(self) -> Shape:
        return (len(self.names),)

    def encode(self, observation: Any) -> np.ndarray:
        """Flatten one observation, or a batch of them."""
        if self.parts[0][0] == () and hasattr(observation, "keys"):
            observation = self._by_name(observation)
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

    def _by_name(self, row: Any) -> Any:
        """The states in a mapping or in pandas data. Order counts only if no label is a state's."""
        labels = {str(label).strip().casefold(): label for label in row.keys()}  # noqa: SIM118
        found = [name if name in row else labels.get(name.casefold()) for name in self.names]
        if all(label is None for label in found) and not isinstance(row, Mapping):
            return row
        if None in found:
            raise InputError(f"the observation has no {self.names[found.index(None)]!r}")
        columns = np.stack([row[label] for label in found], axis=-1)
        return columns.reshape(columns.shape[:-1] + self.parts[0][1])

    def __str__(self) -> str:
        return f"{len(self.names)} states ({', '.join(self.names)})"


@final
@stored("images")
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
@stored("discrete-actions")
@dataclass(frozen=True)
class DiscreteActions:
    """One discrete choice, or several at once. Inside, their combinations count from zero."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...] = (0,)
    shape: Shape = ()
    dtype: str = field(default="int64", compare=False)

    @property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def categories(self) -> Categories:
        ranges = zip(self.starts, self.sizes, strict=True)
        return tuple(tuple(range(start, start + size)) for start, size in ranges)

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.starts, np.add(self.starts, self.sizes) - 1])

    def encode(self, actions: Any) -> np.ndarray:
        choices = np.asarray(actions).reshape(len(actions), -1)
        if choices.shape[1] == len(self.sizes):
            choices = choices - self.starts
            if np.all((choices % 1 == 0) & (choices >= 0) & (choices < self.sizes)):
                return combination(choices.astype(int), self.sizes).astype(np.int32)
        raise InputError(f"the data hold actions that are not among the {self}")

    def in_units(self, actions: Any) -> Any:
        """Encoded actions as flat ones in the environment's units, in NumPy or JAX."""
        return digits(actions, self.sizes) + np.array(self.starts, np.int32)

    def decode(self, actions: Any) -> np.ndarray:
        flat = self.in_units(np.asarray(actions))
        return flat.reshape(flat.shape[:-1] + self.shape).astype(self.dtype)

    def blank(self, count: int) -> np.ndarray:
        return np.zeros(count, np.int32)

    def __str__(self) -> str:
        return "discrete actions " + ", ".join(f"{one[0]} to {one[-1]}" for one in self.categories)


def digits(combinations: Any, sizes: tuple[int, ...]) -> Any:
    """The choices, on a new last axis, that each number of a combination stands for."""
    return combinations[..., None] // _strides(sizes) % np.array(sizes, np.int32)


def combination(choices: Any, sizes: tuple[int, ...]) -> Any:
    """The inverse of `digits`."""
    return (choices * _strides(sizes)).sum(-1)


@cache
def _strides(sizes: tuple[int, ...]) -> np.ndarray:
    return math.prod(sizes) // np.cumprod(sizes, dtype=np.int32)


@final
@stored("continuous-actions")
@dataclass(frozen=True)
class ContinuousActions:
    """Continuous actions. Inside they are flat and run from −1 to 1."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    shape: Shape
    dtype: str = "float32"

    @property
    def count(self) -> int:
        return len(self.low)

    @property
    def categories(self) -> Categories:
        return ((),) * self.count

    @property
    def bounds(self) -> np.ndarray:
        return np.array([self.low, self.high])

    def encode(self, actions: Any) -> np.ndarray:
        flat = np.asarray(actions).reshape(len(actions), -1)
        if flat.shape[1] != self.count:
            raise InputError(f"expected {self}, got {flat.shape[1]} numbers an action")
        width = np.subtract(self.high, self.low)
        return (2 * (flat - self.low) / np.where(width > 0, width, 1) - 1).astype(np.float32)

    def in_units(self, actions: Any) -> Any:
        """Encoded actions as flat ones in the environment's units, in NumPy or JAX."""
        return np.array(self.low) + (actions + 1) / 2 * np.subtract(self.high, self.low)

    def decode(self, actions: Any) -> np.ndarray:
        flat = self.in_units(np.asarray(actions))
        bounded = np.clip(flat, self.low, self.high).astype(self.dtype)
        return bounded.reshape(flat.shape[:-1] + self.shape)

    def blank(self, count: int) -> np.ndarray:
        return np.zeros((count, self.count), np.float32)

    def __str__(self) -> str:
        low, high = ([float(f"{bound:.6g}") for bound in side] for side in self.bounds)
        return f"continuous actions from {low} to {high}"


Observations = Vectors | Images
Actions = DiscreteActions | ContinuousActions


@final
@stored("interface")
@dataclass(frozen=True)
class Interface:
    """What an agent sees and what it can do. The domains of one family match in it.

    An interface that was read off logs names their action columns in `logged`.
    """

    observations: Observations
    actions: Actions
    logged: tuple[str, ...] = field(default=(), compare=False)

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

    def named(self, names: Sequence[str]) -> "Interface":
        """This interface with the user's names for its states."""
        layout = self.observations
        if not isinstance(layout, Vectors):
            raise InputError("state_names are for vector observations, but these are images")
        if isinstance(names, str) or not len(set(names)) == len(names) == len(layout.names):
            raise InputError(f"state_names needs {len(layout.names)} different names, got {names}")
        return replace(self, observations=replace(layout, names=tuple(map(str, names))))

    def within(self, other: "Interface") -> "Interface | None":
        """This interface as it meets an environment's `other`; None if they do not match.

        The size of frames and the order of keys may differ. Logs need not have used every action.
        """
        mine, theirs = self.observations, other.observations
        if not (isinstance(mine, Vectors) and isinstance(theirs, Vectors)):
            return other if self.seeing(theirs.shape) == other else None
        if self.actions == other.actions and _by_part(mine) == _by_part(theirs):
            return self
        # Order is all there is to go by, unless a name stands elsewhere on the other side.
        pairs = zip(mine.own_names, theirs.own_names, strict=False)
        moved = any(name != same and name in theirs.own_names for name, same in pairs)
        if not self.logged or moved or mine.shape != theirs.shape:
            return None
        if not _holds(other.actions, self.actions):
            return None
        actions = replace(self.actions, shape=other.actions.shape, dtype=other.actions.dtype)
        return Interface(replace(theirs, names=mine.names), actions, self.logged)

    def __str__(self) -> str:
        return f"{self.observations} and {self.actions}"


def declared_names(env: gymnasium.Env) -> Sequence[str] | None:
    """The environment's `state_names`, unless a wrapper has changed what is observed."""
    if env.observation_space != env.unwrapped.observation_space:
        return None
    return getattr(env.unwrapped, "state_names", None)


def read_observation_space(space: spaces.Space, names: Sequence[str] | None = None) -> Observations:
    """`names` count if there is one for each state, or for each state of the first part."""
    if isinstance(space, spaces.Box) and is_image(space.shape, space.dtype):
        if space.shape[2:] not in ((), (1,), (3,)):
            raise InputError(f"images must be grey or RGB, channels last; got {space.shape}")
        return Images(space.shape)
    if isinstance(space, spaces.Discrete) and space.n > MAX_CATEGORIES:
        raise InputError(
            f"the observation space {space} has over {MAX_CATEGORIES} values; observe the parts "
            "of the state, or use shiftrl.lifelong"
        )

    leaves = dict(_leaves(space, ()))
    parts = tuple((path, tuple(map(int, leaf.shape or ()))) for path, leaf in leaves.items())
    sizes = [math.prod(shape) for _, shape in parts]
    if not 0 < sum(sizes) <= MAX_STATES:
        raise InputError(
            f"the observation space holds {sum(sizes)} numbers and must hold 1 to {MAX_STATES}; "
            "images must be uint8 with channels last"
        )
    own = [name for part in zip(leaves, sizes, strict=True) for name in _part_names(*part)]
    if names is not None and len(names) in (sizes[0], len(own)):
        own[: len(names)] = map(str, names)
    ranges = [each for leaf in leaves.values() for each in _ranges(leaf)]
    # A counter with very many values is better read as a number.
    ranges = [each if len(each) <= MAX_CATEGORIES else range(0) for each in ranges]
    if sum(map(len, ranges)) > 2 * MAX_CATEGORIES:
        ranges = [range(0)] * len(own)
    dtype = np.result_type(*(leaf.dtype for leaf in leaves.values()))
    return Vectors(parts, tuple(own), tuple(own), tuple(map(tuple, ranges)), str(dtype))


def read_action_space(space: spaces.Space) -> Actions:
    actions: Actions
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        ranges, shape = _ranges(space), space.shape or ()
        sizes, starts = tuple(map(len, ranges)), tuple(each.start for each in ranges)
        actions, size = DiscreteActions(sizes, starts, shape, str(space.dtype)), sum(sizes)
        if actions.count > MAX_COMBINATIONS:
            raise InputError(
                f"the action space has {actions.count:,} combinations; "
                f"the limit is {MAX_COMBINATIONS:,}"
            )
    elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        if not space.is_bounded():
            raise InputError(f"the action space {space} needs finite bounds to explore within")
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        actions, size = ContinuousActions(low, high, space.shape, str(space.dtype)), len(low)
    else:
        raise InputError(
            f"unsupported action space {space}: "
            "use Discrete, MultiDiscrete, MultiBinary or a Box of floats"
        )
    if size > MAX_ACTIONS:
        raise InputError(f"the action space has size {size}; the limit is {MAX_ACTIONS}")
    return actions


def _leaves(space: spaces.Space, path: Path) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, inner in space.items():
            yield from _leaves(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space):
            yield from _leaves(inner, (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete
    ):
        yield path, space
    else:
        raise InputError(f"unsupported observation space {space}: use Box, Discrete, Dict or Tuple")


def _ranges(space: Any) -> list[range]:
    """The values that each number of a flat space can take; none if it is continuous."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return [range(2 * isinstance(space, spaces.MultiBinary))] * math.prod(space.shape)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    pairs = zip(np.ravel(space.start).tolist(), np.ravel(sizes).tolist(), strict=True)
    return [range(start, start + size) for start, size in pairs]


def _holds(outer: Actions, inner: Actions) -> bool:
    if len(outer.categories) != len(inner.categories):
        return False
    if isinstance(outer, DiscreteActions) and isinstance(inner, ContinuousActions):
        return False
    (least, most), (low, high) = outer.bounds, inner.bounds
    rounding = 1e-5 * (most - least)
    return bool(np.all((low >= least - rounding) & (high <= most + rounding)))


def _by_part(layout: Vectors) -> dict[Path, tuple[Shape, list[str]]]:
    names = iter(layout.own_names)
    return {path: (shape, list(islice(names, math.prod(shape)))) for path, shape in layout.parts}


def _part_names(path: Path, size: int) -> Sequence[str]:
    if not path:
        return default_names(size)
    stem = ("s" if isinstance(path[0], int) else "") + ".".join(map(str, path))
    return [stem] if size == 1 else [f"{stem}_{index}" for index in range(size)]
