"""Grid worlds: any ASCII map, the "tight" benchmark, and four rooms."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.mdp import check_size

Outcome = tuple[float, int, float, bool]
"""Probability, successor, reward, and whether the episode ends: a row of Gymnasium's `P`."""

# Left, down, right, up, as in FrozenLake. Neighbours in this order are at right angles.
_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
_FOUR_ROOMS = """
    S....#.....
    .....#.....
    ...........
    .....#.....
    .....#.....
    #.####.....
    .....###.##
    .....#.....
    .....#.....
    ...........
    .....#.....
"""


class GridEnv(gymnasium.Env):
    """A grid drawn in ASCII. The state is `row * width + column`, walls included.

    Args:
        layout: The rows, as one string or a list. `#` is a wall, `.` or `F` floor, `S` a start,
            `G` a goal and `H` a hole. Any other symbol needs an entry in `rewards`.
        slip: The chance of moving at right angles to the action, half to each side.
        rewards: What arriving on each symbol pays. `G` pays 1 and the rest 0, unless given.
        terminal: The symbols that end an episode.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Sequence[str] = ("S...", ".#..", "...G"),
        slip: float = 0.0,
        rewards: Mapping[str, float] | None = None,
        terminal: str = "GH",
        render_mode: str | None = None,
    ) -> None:
        if not 0 <= slip <= 1:
            raise InputError(f"slip is a probability, so it cannot be {slip}")
        self.slip, self.terminal, self.render_mode = slip, terminal, render_mode
        self.rewards = dict.fromkeys(".FSH#", 0.0) | {"G": 1.0} | dict(rewards or {})
        if not all(map(math.isfinite, self.rewards.values())):
            raise InputError(f"rewards must be finite, not {rewards}")
        self.rows = _read_layout(layout, "".join(self.rewards))
        self.shape = (len(self.rows), len(self.rows[0]))
        self.observation_space = gymnasium.spaces.Discrete(math.prod(self.shape))
        self.action_space = gymnasium.spaces.Discrete(len(_MOVES))
        starts = np.array([symbol == "S" for symbol in "".join(self.rows)])
        self.initial_state_distrib = starts / starts.sum()
        self._starts = np.flatnonzero(starts)
        self._state = int(self._starts[0])

    @cached_property
    def P(self) -> list[list[list[Outcome]]]:
        """The transition table `P[state][action]`, as in Gymnasium's toy-text environments."""
        return [
            [self._outcomes(state, action) for action in range(len(_MOVES))]
            for state in range(math.prod(self.shape))
        ]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self._starts[self.np_random.integers(len(self._starts))])
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if action not in range(len(_MOVES)):
            raise InputError(f"the action must be 0, 1, 2 or 3, not {action}")
        draw = self.np_random.random()
        for outcome in self._outcomes(self._state, int(action)):
            draw -= outcome[0]
            if draw < 0:
                break
        _, self._state, reward, terminated = outcome
        return self._state, reward, terminated, False, {}

    def render(self) -> Any:
        """The map as text, with `@` for the agent."""
        row, column = divmod(self._state, self.shape[1])
        rows = list(self.rows)
        rows[row] = f"{rows[row][:column]}@{rows[row][column + 1 :]}"
        return "\n".join(rows)

    def _outcomes(self, state: int, action: int) -> list[Outcome]:
        height, width = self.shape
        here = divmod(state, width)
        if self.rows[here[0]][here[1]] in self.terminal + "#":
            return [(1.0, state, 0.0, True)]
        outcomes = []
        for turn, probability in ((0, 1 - self.slip), (-1, self.slip / 2), (1, self.slip / 2)):
            down, right = _MOVES[(action + turn) % len(_MOVES)]
            row, column = here[0] + down, here[1] + right
            if not (0 <= row < height and 0 <= column < width) or self.rows[row][column] == "#":
                row, column = here
            symbol = self.rows[row][column]
            if probability > 0:
                reward = float(self.rewards[symbol])
                successor = row * width + column
                outcomes.append((probability, successor, reward, symbol in self.terminal))
        return outcomes


def tight(
    size: int = 11,
    slip: float = 0.05,
    rewards: Sequence[float] = (0.9, 0.9, 0.9),
    render_mode: str | None = None,
) -> GridEnv:
    """The benchmark of Lecarpentier et al. (2021): start in the centre of an open square.

    The three cells of the top right corner pay `rewards` on arrival and do not end the episode.
    The paper draws `slip` from [0, 0.1] and each reward from [0.8, 1].
    """
    if size < 3 or len(rewards) != 3:
        raise InputError("tight needs a size of at least 3, and three rewards")
    check_size(size * size, len(_MOVES))
    cells = np.full((size, size), ".")
    cells[size // 2, size // 2] = "S"
    cells[0, -1], cells[0, -2], cells[1, -1] = "ABC"
    paid = dict(zip("ABC", rewards, strict=True))
    return GridEnv(["".join(row) for row in cells], slip, paid, render_mode=render_mode)


def four_rooms(
    goal: Sequence[int] = (10, 10), slip: float = 0.0, render_mode: str | None = None
) -> GridEnv:
    """Four rooms joined by doors, 11×11. Reaching `goal`, a (row, column), pays 1 and ends."""
    cells = np.array([list(row) for row in _FOUR_ROOMS.split()])
    if list(goal) not in np.argwhere(cells == ".").tolist():
        raise InputError(f"the goal {tuple(goal)} is not a free (row, column) of the 11×11 rooms")
    cells[tuple(goal)] = "G"
    return GridEnv(["".join(row) for row in cells], slip, render_mode=render_mode)


def _read_layout(layout: str | Sequence[str], symbols: str) -> list[str]:
    lines = layout.removeprefix("\ufeff").splitlines() if isinstance(layout, str) else layout
    rows = [line.strip() for line in lines if line.strip()]
    if not any("S" in row for row in rows):
        raise InputError("the map needs a start: mark at least one cell S")
    check_size(len(rows) * len(rows[0]), len(_MOVES))
    for number, row in enumerate(rows, start=1):
        for symbol in sorted(set(row) - set(symbols)):
            raise InputError(
                f"row {number} of the map has the unknown symbol {symbol!r}; write floor as '.', "
                "or give the symbol an entry in rewards"
            )
        if len(row) != len(rows[0]):
            raise InputError(
                f"row {number} of the map has {len(row)} cells, but row 1 has {len(rows[0])}"
            )
    return rows
