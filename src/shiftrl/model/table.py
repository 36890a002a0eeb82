"""The rows of all domains, split for training, validation and testing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import final

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from shiftrl._errors import InputError
from shiftrl.data.spaces import MAX_STATES
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.layout import REWARD, TERMINATED, Layout, Rows
from shiftrl.model.window import Window

MIN_TRANSITIONS = 20
MAX_ROWS, MAX_CELLS = 400_000, 24_000_000
"""Longer logs are thinned evenly to about this many rows and inputs, more than a fit can use."""

TERMINAL_SHARE = 0.25
TRAINING, VALIDATION, TEST = range(3)
_SPLIT_PATTERN = np.array([0, 2, 0, 0, 1, 0, 2, 0])


@final
@dataclass(frozen=True)
class Table:
    """Each part holds runs of consecutive rows. `glitches` counts the rows left out by domain."""

    layout: Layout
    domains: tuple[str, ...]
    rows: Rows
    part: Int[np.ndarray, " rows"]
    transition_of_row: Int[np.ndarray, " rows"]
    glitches: tuple[int, ...]
    actions: Float[np.ndarray, "rows actions"]
    ages: Int[np.ndarray, " rows"]

    @classmethod
    def of(
        cls,
        data: Mapping[str, Trajectories],
        window: Window,
        unpaid: float | None = None,
        most_rows: int = MAX_ROWS,
    ) -> "Table":
        total, most_rows = (
            sum(map(len, data.values())),
            min(most_rows, MAX_CELLS // len(window.owners)),
        )
        share = most_rows // len(data) if total > most_rows else total
        # Numbered in place of their times, the rows that are kept say where they came from.
        whole = [replace(log, times=np.arange(len(log))).thinned(share) for log in data.values()]
        layout = Layout.of(whole, window, unpaid)
        logs = list(map(layout.without_glitches, whole))
        glitches = tuple(len(before) - len(log) for before, log in zip(whole, logs, strict=True))
        blocks = [layout.rows(log, domain) for domain, log in enumerate(logs)]
        axes = Rows(*[1, 1, 0, 0])
        rows = jax.tree.map(lambda axis, *parts: np.concatenate(parts, axis), axes, *blocks)
        runs = [np.arange(len(log)) // np.clip(len(log) // 64, 1, 50) for log in logs]
        part = _SPLIT_PATTERN[np.concatenate(runs) % len(_SPLIT_PATTERN)]
        numbers = np.concatenate([np.asarray(log.times, int) for log in logs])
        actions, ages = map(
            np.concatenate, zip(*((log.flat_actions, log.ages) for log in logs), strict=True)
        )
        return cls(layout, tuple(data), rows, part, numbers, glitches, actions, ages)

    def windows(self, rows: np.ndarray) -> Float[np.ndarray, "*rows columns"]:
        """The window before each of `rows`, in its own units."""
        causes = self.rows.causes[0][rows] * self.layout.cause_scale + self.layout.cause_centre
        return causes[..., : self.layout.window.size]

    @property
    def domain_of_row(self) -> Int[np.ndarray, " rows"]:
        return self.rows.domains[0]

    @property
    def run_of_row(self) -> Int[np.ndarray, " rows"]:
        return np.cumsum(np.diff(self.part, prepend=0) != 0)

    @property
    def varying_effects(self) -> Bool[np.ndarray, " effects"]:
        return np.ptp(self.rows.effects, axis=0) > 0

    @property
    def varying_inputs(self) -> Bool[np.ndarray, " inputs"]:
        return np.ptp(self.rows.causes[0], axis=0) > 0

    @property
    def termination_bias(self) -> float:
        """The log-odds by which `sample` makes termination more common than it is."""
        rate = float(self.rows.effects[:, -1].mean())
        if not 0 < rate < TERMINAL_SHARE:
            return 0.0
        return float(np.log(TERMINAL_SHARE / (1 - TERMINAL_SHARE) * (1 - rate) / rate))

    def sample(self, among: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> Rows:
        """Random rows from `among`. Termination sees extra terminal rows, which are rare."""
        rows = rng.choice(among, shape)
        ends = self.rows.effects[among, -1] > 0
        if self.termination_bias == 0 or ends.all() or not ends.any():
            return self.rows.take(rows)
        terminal = rng.random(shape) < TERMINAL_SHARE
        ending = np.where(terminal, rng.choice(among[ends], shape), rng.choice(among[~ends], shape))
        return self.rows.take(rows, ending)


def check_domains(data: Mapping[str, Trajectories]) -> None:
    (first_name, first), *_ = data.items()
    for name, log in data.items():
        if log.has_images:
            raise InputError(f"domain {name!r} holds images; fit AdaRL and read its explanation")
        if len(log) < MIN_TRANSITIONS:
            raise InputError(
                f"domain {name!r} has {len(log)} transitions; at least {MIN_TRANSITIONS} are needed"
            )
        if log.names != first.names:
            raise InputError(
                f"the domains' states do not match: {first_name!r} has {list(first.names)}, "
                f"but {name!r} has {list(log.names)}"
            )
        if log.flat_actions.shape[1] != first.flat_actions.shape[1]:
            raise InputError(
                f"the domains' actions do not match: {first_name!r} has shape "
                f"{first.actions.shape[1:]}, but {name!r} has {log.actions.shape[1:]}"
            )
    if len(first.names) > MAX_STATES:
        raise InputError(f"the data hold {len(first.names)} states; the limit is {MAX_STATES}")
    if taken := {REWARD, TERMINATED, *first.action_labels} & set(first.names):
        raise InputError(f"a state may not be named {taken.pop()!r}")
