"""Transitions as the standardised causes and effects that the mechanisms are fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.data.spaces import MAX_STATES
from shiftrl.data.trajectories import Trajectories

REWARD, TERMINATED = "reward", "terminated"
MIN_TRANSITIONS = 20
MAX_ROWS = 400_000
"""Longer logs are thinned evenly to about this many rows, far more than the fit can use."""

MAX_CATEGORIES = 32
TERMINAL_SHARE = 0.25
TRAINING, VALIDATION, TEST = range(3)
_SPLIT_PATTERN = np.array([0, 2, 0, 0, 1, 0, 2, 0])


class Rows(NamedTuple):
    """Standardised transitions. The effects are the states, the reward and termination.

    `causes[0]` is the state and action; `causes[1]`, which termination reads, has the next state.
    """

    causes: Float[Any, "2 *rows inputs"]
    domains: Int[Any, "2 *rows"]
    effects: Float[Any, "*rows effects"]
    present: Bool[Any, "*rows effects"]

    def take(self, rows: Any, termination_rows: Any = None) -> "Rows":
        """The chosen rows. Termination may be given rows of its own."""
        ending = rows if termination_rows is None else termination_rows
        effects, present = np.array(self.effects[rows]), np.array(self.present[rows])
        effects[..., -1], present[..., -1] = self.effects[ending, -1], self.present[ending, -1]
        causes = np.stack([self.causes[0][rows], self.causes[1][ending]])
        domains = np.stack([self.domains[0][rows], self.domains[1][ending]])
        return Rows(causes, domains, effects, present)

    def padded(self, size: int) -> "Rows":
        """Exactly `size` rows; the extra ones are absent. Fixed sizes save compiling again."""
        count = len(self.effects)
        rows = self.take(np.arange(size) % count)
        return rows._replace(present=rows.present & (np.arange(size) < count)[:, None])


@final
@stored
class Layout(eqx.Module):
    """The names and scales of the causes and effects.

    A `persistent` state is predicted as a change from its last value. `categories` lists the
    values of a discrete action, and is empty for continuous actions. A reward that equals `unpaid`
    counts as absent, so that its mechanism says how large a rare reward is and not when it comes.
    """

    states: tuple[str, ...] = eqx.field(static=True)
    actions: tuple[str, ...] = eqx.field(static=True)
    ends_on_next_state: bool = eqx.field(static=True)
    categories: Float[np.ndarray, " categories"]
    cause_centre: Float[np.ndarray, " inputs"]
    cause_scale: Float[np.ndarray, " inputs"]
    persistent: Bool[np.ndarray, " states"]
    effect_centre: Float[np.ndarray, " effects"]
    effect_scale: Float[np.ndarray, " effects"]
    unpaid: float | None = eqx.field(static=True, default=None)

    @property
    def causes(self) -> tuple[str, ...]:
        return self.states + self.actions

    @property
    def effects(self) -> tuple[str, ...]:
        return (*self.states, REWARD, TERMINATED)

    @property
    def cause_of_input(self) -> Int[np.ndarray, " inputs"]:
        """Which cause each input column belongs to; a discrete action has several columns."""
        return np.minimum(np.arange(len(self.cause_centre)), len(self.causes) - 1)

    def inputs(self, states: Any, actions: Any) -> Any:
        """Standardised inputs, from states and flat actions in the environment's units."""
        columns = actions == self.categories if len(self.categories) else actions
        joined = states.__array_namespace__().concat([states, columns], axis=-1)
        return (joined - self.cause_centre) / self.cause_scale

    def outcome(self, states: Any, predicted: Any) -> tuple[Any, Any]:
        """The next states and the reward that standardised effects stand for."""
        effects = predicted * self.effect_scale + self.effect_centre
        return effects[..., :-2] + self.persistent * states, effects[..., -2]

    def rows(self, data: Trajectories, domain: int = 0) -> Rows:
        actions = data.actions.reshape(len(data), -1)
        ending = data.next_observations if self.ends_on_next_state else data.observations
        causes = np.stack([self.inputs(states, actions) for states in (data.observations, ending)])
        effects, present = _effects(data, self.persistent, self.unpaid)
        present[:, -1] = data.has_next | (not self.ends_on_next_state)
        effects = present * (effects - self.effect_centre) / self.effect_scale
        domains = np.full((2, len(data)), domain, np.int32)
        return Rows(causes.astype(np.float32), domains, effects.astype(np.float32), present)


@final
@dataclass(frozen=True)
class Table:
    """The rows of all domains, split in runs of consecutive rows into three parts."""

    layout: Layout
    domains: tuple[str, ...]
    rows: Rows
    part: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, data: Mapping[str, Trajectories], unpaid: float | None = None) -> "Table":
        _check(data)
        total = sum(map(len, data.values()))
        share = MAX_ROWS // len(data) if total > MAX_ROWS else total
        logs = [log.thinned(share) for log in data.values()]
        layout = _layout(logs, unpaid)
        blocks = [layout.rows(log, domain) for domain, log in enumerate(logs)]
        axes = Rows(*[1, 1, 0, 0])
        rows = jax.tree.map(lambda axis, *parts: np.concatenate(parts, axis), axes, *blocks)
        runs = [np.arange(len(log)) // np.clip(len(log) // 64, 1, 50) for log in logs]
        part = _SPLIT_PATTERN[np.concatenate(runs) % len(_SPLIT_PATTERN)]
        return cls(layout, tuple(data), rows, part)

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


def _check(data: Mapping[str, Trajectories]) -> None:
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
        if log.actions.size // len(log) != first.actions.size // len(first):
            raise InputError(
                f"the domains' actions do not match: {first_name!r} has shape "
                f"{first.actions.shape[1:]}, but {name!r} has {log.actions.shape[1:]}"
            )
    if len(first.names) > MAX_STATES:
        raise InputError(f"the data hold {len(first.names)} states; the limit is {MAX_STATES}")
    if taken := {REWARD, TERMINATED, *_action_names(first)} & set(first.names):
        raise InputError(f"a state may not be named {taken.pop()!r}")


def _action_names(log: Trajectories) -> tuple[str, ...]:
    width = log.actions.size // len(log)
    default = ("action",) if width == 1 else tuple(f"action_{index}" for index in range(width))
    return log.action_names or default


def _effects(
    data: Trajectories, persistent: np.ndarray, unpaid: float | None
) -> tuple[np.ndarray, np.ndarray]:
    rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
    moves = data.next_observations - persistent * data.observations.astype(float)
    effects = np.column_stack([moves, rewards, data.terminations])
    present = np.ones(effects.shape, bool)
    present[:, :-2], present[:, -2] = data.has_next[:, None], data.rewards is not None
    present[:, -2] &= rewards != unpaid
    return effects, present


def _layout(logs: Sequence[Trajectories], unpaid: float | None) -> Layout:
    states = np.concatenate([log.observations for log in logs], dtype=float)
    reached = np.concatenate([log.next_observations for log in logs], dtype=float)
    has_next = np.concatenate([log.has_next for log in logs])
    if not has_next.any():
        raise InputError("no row has a next state: every episode is a single row")
    persistent = (reached - states)[has_next].std(0) <= reached[has_next].std(0)

    actions = np.concatenate([log.actions.reshape(len(log), -1) for log in logs], dtype=float)
    values = np.unique(actions)
    discrete = actions.shape[1] == 1 and len(values) <= MAX_CATEGORIES and not (values % 1).any()
    categories = values if discrete else np.zeros(0)
    causes = np.hstack([states, actions == categories if discrete else actions])

    effects, present = map(
        np.concatenate, zip(*(_effects(log, persistent, unpaid) for log in logs), strict=True)
    )
    columns = [
        column[seen] if seen.any() else column
        for column, seen in zip(effects.T, present.T, strict=True)
    ]
    centre = np.array([column.mean() if np.ptp(column) else column[0] for column in columns])
    scale = np.array([column.std() if np.ptp(column) else 1.0 for column in columns])
    for index, column in enumerate(columns[:-2]):
        # Rare jumps, such as an angle wrapping round, must not set the scale of ordinary steps.
        usual = np.clip(column, *np.quantile(column, [0.02, 0.98])).std()
        scale[index] = max(usual, scale[index] / 10) if usual > 0 else scale[index]
    centre[-1], scale[-1] = 0.0, 1.0

    return Layout(
        states=logs[0].names,
        actions=_action_names(logs[0]),
        ends_on_next_state=all(log.has_next[log.terminations].all() for log in logs),
        categories=categories,
        cause_centre=causes.mean(0),
        cause_scale=np.where(np.ptp(causes, axis=0) > 0, causes.std(0), 1.0),
        persistent=persistent,
        effect_centre=centre,
        effect_scale=scale,
        unpaid=unpaid,
    )
