"""What an agent may know of a task before it acts: its spaces and the range of its rewards."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from shiftrl._errors import InputError
from shiftrl.data.mdp import MDP, check_size
from shiftrl.lifelong._checks import Range, check_count

Task = MDP | gymnasium.Env


class Numbering:
    """Numbers the elements of a finite space from 0, with the last component varying fastest."""

    def __init__(self, space: gymnasium.Space, role: str) -> None:
        self.space, self.role = space, role
        self._parts: dict[Any, Numbering] = {}
        if isinstance(space, spaces.Discrete):
            self._first, self.size = int(space.start), int(space.n)
            return
        if isinstance(space, spaces.Tuple | spaces.Dict):
            parts: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        else:
            lows, highs = _integer_limits(space, role)
            parts = (
                (index, spaces.Discrete(int(highs[index]) - int(low) + 1, start=int(low)))
                for index, low in np.ndenumerate(lows)
            )
        self.size = 1
        for key, part in parts:
            self._parts[key] = Numbering(part, role)
            self.size *= self._parts[key].size
            check_size(self.size, 1)

    def number(self, element: Any) -> int:
        try:
            if isinstance(self.space, spaces.Discrete):
                number = operator.index(element) - self._first
            else:
                indexable = element if self.space.shape is None else np.asarray(element)
                number = 0
                for key, part in self._parts.items():
                    number = number * part.size + part.number(indexable[key])
        except (TypeError, LookupError):
            number = -1
        if not 0 <= number < self.size:
            raise InputError(f"the {self.role} {element!r} is not in {self.space}")
        return number

    def element(self, number: int) -> Any:
        if isinstance(self.space, spaces.Discrete):
            return number + self._first
        digits = np.unravel_index(number, [part.size for part in self._parts.values()])
        components = {
            key: part.element(int(digit))
            for (key, part), digit in zip(self._parts.items(), digits, strict=True)
        }
        if isinstance(self.space, spaces.Dict):
            return components
        if isinstance(self.space, spaces.Tuple):
            return tuple(components.values())
        return np.array(list(components.values()), self.space.dtype).reshape(self.space.shape or ())


@dataclass(frozen=True)
class Outline:
    """A task's spaces, the rewards in its table if it has one, and whether episodes can end."""

    states: Numbering
    actions: Numbering
    paid: tuple[Range, ...]
    can_end: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.states.size, self.actions.size


def outline_of(task: Task | tuple[int, int] | Outline) -> Outline:
    if isinstance(task, Outline):
        return task
    paid: tuple[Range, ...] = ()
    states: gymnasium.Space
    actions: gymnasium.Space
    if isinstance(task, MDP):
        states = spaces.Discrete(task.n_states - task.has_sink)
        actions, paid = spaces.Discrete(task.n_actions), (task.reward_range,)
    elif isinstance(task, gymnasium.Env):
        states, actions = task.observation_space, task.action_space
    elif isinstance(task, tuple) and len(task) == 2:
        check_count("the number of states", task[0])
        check_count("the number of actions", task[1])
        check_size(*task)
        states, actions = map(spaces.Discrete, task)
    else:
        raise InputError(f"a task must be an MDP or a gymnasium.Env, not {type(task).__name__}")
    numberings = Numbering(states, "observation"), Numbering(actions, "action")
    check_size(numberings[0].size, numberings[1].size)
    if isinstance(task, gymnasium.Env):
        paid = _paid_in_table(getattr(task.unwrapped, "P", None))
    return Outline(*numberings, paid, can_end=not isinstance(task, MDP) or task.has_sink)


def _paid_in_table(table: Any) -> tuple[Range, ...]:
    def rows(container: Any) -> Any:
        return container.values() if isinstance(container, dict) else container

    try:
        rewards = [
            float(reward)
            for state in rows(table)
            for outcomes in rows(state)
            for _, _, reward, _ in outcomes
        ]
    except (TypeError, ValueError):
        return ()  # no table, or a P that means something else
    if not all(map(math.isfinite, rewards)):
        raise InputError(
            "rewards must be finite, but the environment's table has some that are not"
        )
    return ((min(rewards), max(rewards)),) if rewards else ()


def _integer_limits(space: gymnasium.Space, role: str) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    if isinstance(space, spaces.Box) and space.dtype.kind in "iu" and space.is_bounded():
        return space.low, space.high
    raise InputError(
        f"lifelong agents need a discrete {role} space, but {space} is continuous or unbounded; "
        "discretise it with a wrapper, or use shiftrl.AdaRL"
    )
