"""The window: the latest signals and actions as one vector, which stands in for hidden state."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from jaxtyping import Bool, Float, Int

from shiftrl._storage import stored
from shiftrl.data.spaces import (
    Categories,
    Vectors,
    read_observation_space,
)
from shiftrl.data.trajectories import Trajectories

MOST_GUESSED_CATEGORIES = 32

Vector = Float[Any, "*batch columns"]


@final
@stored("window")
@dataclass(frozen=True)
class Window:
    """The signals, the discrete ones again one-hot, their last moves, then the last actions.

    There are `state_lags` moves and `action_lags` actions, newest first. Actions are flat and in
    the environment's units. The methods take NumPy or JAX arrays with any batch axes.
    """

    states: Categories
    actions: Categories
    state_lags: int = 0
    action_lags: int = 0

    @classmethod
    def guess(cls, logs: list[Trajectories]) -> "Window":
        """No history. The observation space and the actions taken show what is discrete."""
        first = logs[0]
        states: Categories = ((),) * len(first.names)
        if first.observation_space is not None:
            layout = read_observation_space(first.observation_space)
            if isinstance(layout, Vectors) and layout.shape == first.observations.shape[1:]:
                states = layout.categories
        width = first.flat_actions.shape[1]
        values = np.unique(np.concatenate([log.actions.ravel() for log in logs]).astype(float))
        if width == 1 and len(values) <= MOST_GUESSED_CATEGORIES and not (values % 1).any():
            return cls(states, (tuple(map(int, values)),))
        return cls(states, ((),) * width)

    @property
    def length(self) -> int:
        return max(self.state_lags, self.action_lags)

    @property
    def size(self) -> int:
        return len(self.owners) - len(self._action_columns[0])

    @property
    def discrete(self) -> Bool[np.ndarray, " states"]:
        return np.array([len(values) > 0 for values in self.states])

    @property
    def owners(self) -> Int[np.ndarray, " inputs"]:
        """The signal, or after them the action, behind each column of `with_action`."""
        signals = np.arange(len(self.states))
        actions = len(signals) + self._action_columns[0]
        lags = np.tile(signals, self.state_lags), np.tile(actions, self.action_lags + 1)
        return np.concatenate([signals, self._flags[0], *lags])

    @property
    def lags(self) -> Int[np.ndarray, " inputs"]:
        """How many steps each column of `with_action` reaches back."""
        moves = np.repeat(np.arange(self.state_lags) + 1, len(self.states))
        past = np.roll(np.arange(self.action_lags + 1), -1).repeat(len(self._action_columns[0]))
        return np.concatenate([np.zeros(self.flags.stop, int), moves, past])

    @property
    def acting(self) -> Int[np.ndarray, " columns"]:
        """The columns of `with_action` that hold the present action."""
        return np.arange(self.size, len(self.owners))

    @property
    def flags(self) -> slice:
        """The one-hot columns of the signals."""
        return slice(len(self.states), len(self.states) + len(self._flags[0]))

    def begin(self, states: Vector, idle: Any) -> Vector:
        """At an episode's start nothing has moved, and any continuous action has been `idle`."""
        xp, (_, values) = states.__array_namespace__(), self._action_columns
        moves = xp.zeros(self.state_lags * len(self.states))
        rest = xp.zeros(0)
        if self.action_lags:
            rest = xp.tile(self._encoded(idle) * np.isnan(values), self.action_lags)
        past = xp.concat([moves, rest])
        past = xp.broadcast_to(past, (*states.shape[:-1], len(past)))
        return xp.concat([self.present(states), past], axis=-1)

    def advance(self, window: Vector, action: Vector, states: Vector) -> Vector:
        """The window after `action` has led to `states`."""
        xp, signals = states.__array_namespace__(), len(self.states)
        edge = self.flags.stop + self.state_lags * signals

        parts = [self.present(states)]
        if self.state_lags:
            parts += [states - window[..., :signals], window[..., self.flags.stop : edge - signals]]
        if self.action_lags:
            parts += [self._encoded(action), window[..., edge : self.size - len(self.acting)]]
        return xp.concat(parts, axis=-1)

    def last_move(self, window: Vector) -> Vector | float:
        return window[..., self.flags.stop :][..., : len(self.states)] if self.state_lags else 0.0

    def with_action(self, window: Vector, action: Vector) -> Vector:
        return window.__array_namespace__().concat([window, self._encoded(action)], axis=-1)

    def over(self, data: Trajectories) -> tuple[Vector, Vector, Bool[np.ndarray, " rows"]]:
        """The window before and after each row of a log, and whether the first is full."""
        states, actions = data.observations.astype(float), data.flat_actions
        starts = data.episode_starts
        before = fresh = self.begin(states, actions.mean(0))
        for _ in range(self.length):
            moved = self.advance(np.roll(before, 1, 0), np.roll(actions, 1, 0), states)
            before = np.where(starts[:, None], fresh, moved)
        after = self.advance(before, actions, data.next_observations.astype(float))
        return before, after, data.ages >= self.length

    @property
    def _flags(self) -> tuple[np.ndarray, np.ndarray]:
        """The signal and the value of each one-hot column. Two values need none."""
        return _columns([values if len(values) > 2 else () for values in self.states])

    @property
    def _action_columns(self) -> tuple[np.ndarray, np.ndarray]:
        return _columns([values or (np.nan,) for values in self.actions])

    def present(self, states: Vector) -> Vector:
        """The columns that need no history."""
        signals, values = self._flags
        if not len(signals):
            return states
        return states.__array_namespace__().concat(
            [states, states[..., signals] == values], axis=-1
        )

    def _encoded(self, action: Vector) -> Vector:
        owners, values = self._action_columns
        if np.isnan(values).all():
            return action
        picked, xp = action[..., owners], action.__array_namespace__()
        return xp.where(np.isnan(values), picked, picked == values)


def _columns(values: list[tuple[float, ...]]) -> tuple[np.ndarray, np.ndarray]:
    owners = np.repeat(np.arange(len(values)), list(map(len, values)))
    return owners, np.array([value for each in values for value in each], float)
