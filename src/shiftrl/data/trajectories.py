"""Transitions from one domain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.data.spaces import default_names, is_image

_COLUMNS = (
    "observations",
    "actions",
    "rewards",
    "next_observations",
    "terminations",
    "truncations",
    "has_next",
    "times",
)


@final
@stored("trajectories")
@dataclass(init=False, eq=False, repr=False)
class Trajectories:
    """One row per transition, in the environment's own units, each episode in order.

    `rewards` is None for a log without them. `has_next` is false on a row whose next observation
    was not logged: such a row teaches only the reward and termination. `actions` may be None.
    `input_names` are those of the states that act on the machine, such as a setpoint, and are
    never effects. `times` are in seconds, since 1970 if they were dates.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None
    next_observations: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    has_next: np.ndarray
    times: np.ndarray | None
    state_names: tuple[str, ...] | None
    input_names: tuple[str, ...]
    action_names: tuple[str, ...] | None
    observation_space: spaces.Space | None
    action_space: spaces.Space | None

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike | None,
        rewards: ArrayLike | None,
        next_observations: ArrayLike,
        terminations: ArrayLike | None = None,
        truncations: ArrayLike | None = None,
        *,
        has_next: ArrayLike | None = None,
        times: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        input_names: Sequence[str] = (),
        action_names: Sequence[str] | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
    ) -> None:
        self.observations = _observations("observations", observations)
        rows = len(self.observations)
        self.next_observations = _observations("next_observations", next_observations)
        self.actions = _numbers("actions", np.zeros((rows, 0)) if actions is None else actions)
        self.rewards = None if rewards is None else _column("rewards", rewards).astype(float)
        self.terminations = _flags("terminations", terminations, np.zeros(rows, bool))
        self.truncations = _flags("truncations", truncations, np.zeros(rows, bool))
        self.has_next = _flags("has_next", has_next, np.ones(rows, bool))
        self.times = None if times is None else _column("times", times).astype(float)
        self.state_names = _names("state", state_names, self.observations)
        self.input_names = tuple(input_names)
        self.action_names = _names("action", action_names, self.actions)
        self.observation_space = observation_space
        self.action_space = action_space

        for name, column in self._columns().items():
            if len(column) != rows:
                raise InputError(
                    f"{name} has {len(column)} rows but observations has {rows}; "
                    "every array needs one row per transition"
                )
        if unknown := [name for name in self.input_names if name not in self.names]:
            raise InputError(f"the input {unknown[0]!r} is not among the state_names")
        if self.next_observations.shape != self.observations.shape:
            raise InputError(
                f"next_observations has shape {self.next_observations.shape} "
                f"but observations has {self.observations.shape}"
            )

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        return f"Trajectories({len(self)} transitions, observations {self.observations.shape[1:]})"

    def __getitem__(self, rows: slice | np.ndarray) -> "Trajectories":
        """The chosen rows. Where rows are skipped, the row before the gap ends its episode."""
        columns: dict[str, Any] = {name: column[rows] for name, column in self._columns().items()}
        kept = np.arange(len(self))[rows]
        before_gap = np.diff(kept, append=kept[-1:] + 1) != 1
        columns["truncations"] = columns["truncations"] | (before_gap & ~columns["terminations"])
        return replace(self, **columns)

    @property
    def has_images(self) -> bool:
        return self.observations.ndim > 2

    @property
    def names(self) -> tuple[str, ...]:
        """The states' names: those given, or else s0, s1, ..."""
        return self.state_names or default_names(self.observations.shape[1])

    @property
    def flat_actions(self) -> np.ndarray:
        """The actions with one row of numbers for each transition."""
        return self.actions.reshape(len(self), int(np.prod(self.actions.shape[1:])))

    @property
    def action_labels(self) -> tuple[str, ...]:
        """The actions' names: those given, or else action, or action_0, action_1, ..."""
        width = self.flat_actions.shape[1]
        numbered = tuple(f"action_{index}" for index in range(width))
        return self.action_names or (("action",) if width == 1 else numbered)

    @property
    def episode_starts(self) -> np.ndarray:
        """Whether each row begins a run of consecutive transitions."""
        ended = self.terminations | self.truncations | ~self.has_next
        return np.concatenate([[True], ended[:-1]])[: len(self)]

    @property
    def lasting_pays(self) -> bool:
        """Whether the usual reward is positive, so that an episode which ends early earns less."""
        return self.rewards is not None and bool(np.median(self.rewards) > 0)

    @property
    def ages(self) -> np.ndarray:
        """How many rows of its run come before each row."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(rows * self.episode_starts)

    def thinned(self, size: int) -> "Trajectories":
        """About `size` rows, in runs spread over the whole log, and any rare terminal rows."""
        if len(self) <= size:
            return self
        share = size / len(self)
        kept = (np.arange(len(self)) // np.clip(size // 25, 50, 400) * share) % 1 < share
        return self[kept | self.terminations if self.terminations.sum() < size // 10 else kept]

    @staticmethod
    def concatenate(parts: Sequence["Trajectories"]) -> "Trajectories":
        """Join logs of one domain. No episode runs on from one part into the next."""
        if len({part.rewards is None for part in parts}) > 1:
            raise InputError("some logs of a domain have rewards and others have none")
        if any(part.times is None for part in parts):
            parts = [replace(part, times=None) for part in parts]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in parts[0]._columns()
        }
        last_rows = np.cumsum([len(part) for part in parts if len(part)], dtype=int) - 1
        columns["truncations"][last_rows] |= ~columns["terminations"][last_rows]
        return replace(parts[0], **columns)

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}


def _numbers(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from error
    if array.ndim == 0:
        raise InputError(f"{name} needs one row per transition, not a single value")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(array))[0, 0]
        raise InputError(f"{name} holds NaN or infinity, first in row {row}")
    return array


def _observations(name: str, values: ArrayLike) -> np.ndarray:
    array = _numbers(name, values)
    if is_image(array.shape[1:], array.dtype):
        return array
    flat = array.reshape(len(array), int(np.prod(array.shape[1:])))
    return flat if flat.dtype.kind == "f" else flat.astype(float)


def _column(name: str, values: ArrayLike) -> np.ndarray:
    array = _numbers(name, values)
    if array.size != len(array):
        raise InputError(f"{name} needs one number per transition, not shape {array.shape}")
    return array.ravel()


def _flags(name: str, values: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    return default if values is None else _column(name, values).astype(bool)


def _names(kind: str, names: Sequence[str] | None, values: np.ndarray) -> tuple[str, ...] | None:
    if names is None:
        return None
    width = int(np.prod(values.shape[1:]))
    if len(set(names)) != len(names) or len(names) != width:
        raise InputError(f"{kind}_names needs {width} different names, got {list(names)}")
    return tuple(names)
