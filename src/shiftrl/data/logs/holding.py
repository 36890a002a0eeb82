"""Blank cells that mean "as before": slow sensors, and actions logged only when they change."""

from dataclasses import replace

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.steps import Steps


def held(steps: Steps, chosen: np.ndarray, same_episode: np.ndarray) -> Steps:
    """`steps` with such cells filled in place, and without states that are still mostly blank.

    `chosen` are the rows in order, and `same_episode` says whether each has another after it.
    """
    notes, states = list(steps.notes), dict(steps.states)
    # A row with a state alone closes an episode, and has no action to hold.
    acting = same_episode & ~np.roll(steps.ended(chosen), 1)
    if steps.reward is not None:
        unpaid = np.isnan(steps.reward[chosen])
        if unpaid[acting].sum() > max(acting.sum() / 2, 1):
            raise InputError(
                f"{steps.table}: the column {steps.reward_name!r} is blank on {unpaid.sum()} of "
                f"{len(chosen)} rows; write 0 where nothing was earned, or `ignore` the column"
            )
        acting &= ~unpaid
    placed = any(each is not None for each in (steps.order, steps.episode, steps.reward))

    for name, column in (steps.states | steps.actions).items():
        values = column[chosen]
        if not (blank := np.isnan(values)).any():
            continue
        spacing, fillable = np.diff(np.flatnonzero(~blank)), blank
        if name in steps.actions or name in steps.inputs:
            fillable = blank & acting if name in steps.actions else blank
            on_change = np.diff(values[~blank]).all() and fillable.mean() > 0.1
            closing = not (placed or np.any(spacing > 2))
            longest = np.inf if (on_change or fillable.mean() > 1 / 3) and not closing else 0
        else:
            slow = len(spacing) > 1 and np.median(spacing) > 1 and not steps.next_states
            longest = 2 * np.quantile(spacing, 0.9) if slow else 0

        places = np.arange(len(chosen))
        last = np.maximum.accumulate(places * (~blank | ~np.roll(same_episode, 1)))
        filled = fillable & ~blank[last] & (places - last <= longest)
        column[chosen[filled]] = values[last[filled]]
        if name in steps.optional and np.mean(blank & ~filled) > 0.5 and len(states) > 1:
            del states[name]
            notes.append(f"{steps.table}: left out {name!r}, which is blank on most rows.")
        elif filled.any():
            notes.append(f"{steps.table}: held {name!r} at its last value in {filled.sum()} rows.")
    later = {name: column for name, column in steps.next_states.items() if name in states}
    return replace(steps, states=states, next_states=later, notes=notes)
