"""Transitions as the standardised causes and effects that the mechanisms are fitted to."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Bool, Float, Int

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.window import Vector, Window

REWARD, TERMINATED = "reward", "terminated"

LARGEST = 1000.0
"""Standardised values are cut here, so that no reading overflows a loss."""

WILD = 10.0
"""A glitch lies this many times the usual range outside it."""


class Rows(NamedTuple):
    """Standardised transitions. The effects are the states, the reward and termination.

    `causes[0]` is the window and action; `causes[1]`, which termination reads, has the next window.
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
@stored("layout")
class Layout(eqx.Module):
    """The names and scales of the causes and effects.

    A `persistent` state is predicted as a change from its last value, and one with `momentum` as
    a change in its last move. A reward that equals `unpaid` counts as absent, so that its
    mechanism says how large a sparse reward is and not when it comes. So does a reward within
    `ending_reward` on a terminal step, since termination's mechanism foretells it. Rows with a
    reading beyond `plausible` are glitches. An `external` state is an input, and never an effect.
    """

    states: tuple[str, ...] = eqx.field(static=True)
    actions: tuple[str, ...] = eqx.field(static=True)
    window: Window = eqx.field(static=True)
    ends_on_next_state: bool = eqx.field(static=True)
    plausible: Float[np.ndarray, "2 causes+1"]
    cause_centre: Float[np.ndarray, " inputs"]
    cause_scale: Float[np.ndarray, " inputs"]
    persistent: Bool[np.ndarray, " states"]
    momentum: Bool[np.ndarray, " states"]
    effect_centre: Float[np.ndarray, " effects"]
    effect_scale: Float[np.ndarray, " effects"]
    unpaid: float | None
    ending_reward: Float[np.ndarray, " 2"] | None
    external: Bool[np.ndarray, " states"]

    @classmethod
    def of(cls, logs: Sequence[Trajectories], window: Window, unpaid: float | None) -> "Layout":
        plausible = _plausible(logs)
        logs = [_without_glitches(log, plausible) for log in logs]
        befores, afters, fulls = zip(*map(window.over, logs), strict=True)
        before, after, full = map(np.concatenate, (befores, afters, fulls))
        actions = np.concatenate([log.flat_actions for log in logs])
        known = full & np.concatenate([log.has_next for log in logs])
        if not known.any():
            raise InputError("no row has a next state: every episode is a single row")

        states = len(window.states)
        reached = after[known, :states]
        steps = reached - before[known, :states]
        forms = [reached, steps, steps - window.last_move(before[known])]
        # Extrapolating the last move also doubles a sensor's noise, so it must clearly pay.
        form = np.argmin([forms[0].std(0), 0.999 * forms[1].std(0), 2 * forms[2].std(0)], axis=0)
        centre, scale = _robust_scale(np.choose(form, forms))

        paying = [log for log in logs if log.rewards is not None]
        rewards = np.concatenate([[], *(np.asarray(log.rewards) for log in paying)])
        ends = np.concatenate([[], *(log.terminations for log in paying)]).astype(bool)
        ending_reward = _ending_reward(rewards, ends)
        paid = rewards[_is_paid(rewards, ends, unpaid, ending_reward)]
        varies = len(paid) > 0 and np.ptp(paid) > 0
        level, spread = (paid.mean(), paid.std()) if varies else (paid[:1].sum(), 1.0)

        cause_centre, cause_scale = _robust_scale(window.with_action(before, actions))
        cause_centre[window.flags], cause_scale[window.flags] = 0.0, 1.0
        return cls(
            states=logs[0].names,
            actions=logs[0].action_labels,
            window=window,
            ends_on_next_state=all(log.has_next[log.terminations].all() for log in logs),
            plausible=plausible,
            cause_centre=cause_centre,
            cause_scale=cause_scale,
            persistent=form > 0,
            momentum=form > 1,
            effect_centre=np.append(centre, [level, 0.0]),
            effect_scale=np.append(scale, [spread, 1.0]),
            unpaid=unpaid,
            ending_reward=ending_reward,
            external=np.isin(logs[0].names, [name for log in logs for name in log.input_names]),
        )

    @property
    def causes(self) -> tuple[str, ...]:
        return self.states + self.actions

    @property
    def effects(self) -> tuple[str, ...]:
        return (*self.states, REWARD, TERMINATED)

    @property
    def cause_of_input(self) -> Int[np.ndarray, " inputs"]:
        """Which cause each input column belongs to. A cause's past is part of it."""
        return self.window.owners

    def inputs(self, window: Vector, action: Vector) -> Vector:
        joined = self.window.with_action(window, action)
        return ((joined - self.cause_centre) / self.cause_scale).clip(-LARGEST, LARGEST)

    def outcome(self, window: Vector, predicted: Vector) -> tuple[Vector, Any]:
        """The next states and the reward that standardised effects stand for."""
        effects = predicted * self.effect_scale + self.effect_centre
        return effects[..., :-2] + self.extrapolated(window), effects[..., -2]

    def without_glitches(self, data: Trajectories) -> Trajectories:
        return _without_glitches(data, self.plausible)

    def rows(self, data: Trajectories, domain: int = 0) -> Rows:
        actions = data.flat_actions
        before, after, full = self.window.over(data)
        ending = after if self.ends_on_next_state else before
        causes = np.stack([self.inputs(window, actions) for window in (before, ending)], dtype="f")

        rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
        moves = data.next_observations - self.extrapolated(before)
        effects = np.column_stack([moves, rewards, data.terminations])
        present = np.ones(effects.shape, bool)
        present[:, :-2] = (full & data.has_next)[:, None] & ~self.external
        present[:, -2] = full & _is_paid(
            rewards, data.terminations, self.unpaid, self.ending_reward
        )
        present[:, -2] &= data.rewards is not None
        present[:, -1] = data.has_next | (not self.ends_on_next_state)
        effects = present * ((effects - self.effect_centre) / self.effect_scale)
        domains = np.full((2, len(data)), domain, np.int32)
        return Rows(causes, domains, effects.clip(-LARGEST, LARGEST).astype("f"), present)

    def extrapolated(self, window: Vector) -> Vector:
        states = window[..., : len(self.states)]
        return self.persistent * states + self.momentum * self.window.last_move(window)


def _robust_scale(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rare jumps, such as an angle wrapping round, must not set the scale of ordinary values."""
    varies, spread = np.ptp(columns, axis=0) > 0, columns.std(0)
    usual = columns.clip(*np.quantile(columns, [0.02, 0.98], axis=0))
    scale = np.where(np.ptp(usual, axis=0) > 0, np.maximum(usual.std(0), spread / 10), spread)
    return np.where(varies, columns.mean(0), columns[0]), np.where(varies, scale, 1.0)


def _readings(data: Trajectories, states: np.ndarray) -> np.ndarray:
    rewards = np.zeros(len(data)) if data.rewards is None else data.rewards
    return np.column_stack([states, data.flat_actions, rewards])


def _plausible(logs: Sequence[Trajectories]) -> Float[np.ndarray, "2 causes+1"]:
    """Bounds far outside all but a few readings. A signal that seldom moves gets none."""
    lows, highs = [], []
    for log in logs:
        ordered = np.sort(_readings(log, log.observations), axis=0)
        # A large reward that recurs is the task itself, however rare.
        few = np.append(np.full(ordered.shape[1] - 1, len(log) // 200), 0) + min(1, len(log) // 3)
        lows.append(np.take_along_axis(ordered, few[None], 0)[0])
        highs.append(np.take_along_axis(ordered, -1 - few[None], 0)[0])
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    margin = np.where(high > low, WILD * (high - low), np.inf)
    return np.stack([low - margin, high + margin])


def _without_glitches(data: Trajectories, plausible: np.ndarray) -> Trajectories:
    """Many wild readings are no glitches, but a machine that behaves differently."""
    readings = np.stack(
        [_readings(data, data.observations), _readings(data, data.next_observations)]
    )
    before, after = np.any(readings != readings.clip(*plausible), axis=2)
    wild = before | (after & data.has_next)
    return data[~wild] if 0 < wild.sum() <= len(data) // 5 else data


def _ending_reward(rewards: np.ndarray, ends: np.ndarray) -> Float[np.ndarray, " 2"] | None:
    """The range of the reward on terminal steps, if it is one bonus or penalty of its own."""
    last, others = rewards[ends], rewards[~ends]
    if min(len(last), len(others)) < 5:
        return None
    apart = last.min() > others.max() or last.max() < others.min()
    alike = np.ptp(last) <= min(np.ptp(others), abs(last.mean() - others.mean()) / 10)
    return np.array([last.min(), last.max()]) if apart and alike else None


def _is_paid(
    rewards: np.ndarray, ends: np.ndarray, unpaid: float | None, ending: np.ndarray | None
) -> Bool[np.ndarray, " rows"]:
    if ending is None:
        return rewards != unpaid
    return (rewards != unpaid) & ~(ends & np.isclose(rewards, rewards.clip(*ending), rtol=0.01))
