"""Linking each step to the one after it, never across a gap or the end of an episode."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.holding import held
from shiftrl.data.logs.ordering import adjacent, in_order
from shiftrl.data.logs.steps import Steps
from shiftrl.data.trajectories import Trajectories


class Linked(NamedTuple):
    """`domains` has the one key None if the table names no domain."""

    domains: dict[str | None, Trajectories]
    dropped: int
    notes: list[str]


def link(steps: Steps) -> Linked:
    _check_spellings(steps)
    unplaced, empty = _unplaced(steps)
    lost = np.cumsum(unplaced & ~empty)
    names: Sequence[str | None] = steps.domain_names or (None,)
    places = [steps.table + (f": the domain {name!r}" if name else "") for name in names]
    orders = []
    for code, place in enumerate(places):
        members = ~unplaced & ~empty & (steps.domain is None or steps.domain == code)
        if not members.any():
            raise InputError(f"{place} holds no transitions: every row is empty or has a gap")
        orders.append(in_order(steps, np.flatnonzero(members)))
    rows, same, moves = zip(*orders, strict=True)
    steps = held(steps, np.concatenate(rows), np.concatenate(same))

    domains: dict[str | None, Trajectories] = {}
    gaps, jumps = [np.flatnonzero(unplaced & ~empty)], 0
    for name, place, chosen, same_episode in zip(names, places, rows, same, strict=True):
        follows = adjacent(steps, chosen, same_episode, lost)
        jumps += int(np.sum(same_episode & ~follows))
        domains[name], incomplete = _transitions(steps, chosen, same_episode, follows)
        gaps.append(incomplete)
        if not domains[name].has_next.any():
            columns = steps.states | steps.actions
            blankest = max(columns, key=lambda each: _blanks([columns[each]], chosen).sum())
            cause = f"; {blankest!r} has the most gaps" * bool(len(incomplete))
            raise InputError(
                f"{place} holds no transitions: from row {steps.rows[chosen[0]]} on, "
                f"no complete step has a next state{cause}"
            )

    dropped, notes = np.concatenate(gaps), [*steps.notes, *chain(*moves)]
    if len(dropped):
        notes.append(
            f"{steps.table}: dropped {len(dropped)} {'row' if len(dropped) == 1 else 'rows'} "
            f"with gaps; the first is row {steps.rows[dropped.min()]}."
        )
    if jumps and steps.order is not None:
        notes.append(
            f"{steps.table}: {steps.order_name!r} skips ahead in {jumps} "
            f"{'place' if jumps == 1 else 'places'}, which no transition crosses."
        )
    return Linked(domains, len(dropped), notes)


def _check_spellings(steps: Steps) -> None:
    """Names that differ only in case are two domains only if both hold the same step somewhere."""
    counters = [column for column in (steps.episode, steps.order) if column is not None]
    codes: dict[str, int] = {}
    for code, name in enumerate(steps.domain_names):
        if (other := codes.setdefault(name.casefold(), code)) == code:
            continue
        own, theirs = (
            set(zip(*(column[steps.domain == one] for column in counters), strict=True))
            for one in (code, other)
        )
        if not own & theirs:
            raise InputError(
                f"{steps.table}, row {steps.rows[steps.domain == code][0]}: the domains {name!r} "
                f"and {steps.domain_names[other]!r} differ only in letter case; spell them alike "
                "if they are one, or else rename one"
            )


def _unplaced(steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """The rows that lack their domain, episode or order, and the rows that lack everything."""
    unplaced, empty = np.zeros(len(steps.rows), bool), np.ones(len(steps.rows), bool)
    absences = [codes < 0 for codes in (steps.domain, steps.episode) if codes is not None]
    for absent in absences + ([] if steps.order is None else [np.isnan(steps.order)]):
        unplaced |= absent
        empty &= absent
    for column in (*steps.states.values(), *steps.actions.values(), steps.reward):
        empty &= column is None or np.isnan(column)
    return unplaced, empty


def _transitions(
    steps: Steps, chosen: np.ndarray, same_episode: np.ndarray, follows: np.ndarray
) -> tuple[Trajectories, np.ndarray]:
    """The transitions among the `chosen` rows, and the rows that were dropped for gaps."""
    ended = steps.ended(chosen)
    has_state = _blanks(steps.states.values(), chosen) == 0
    blank_actions = _blanks(steps.actions.values(), chosen)
    closing = has_state & (blank_actions == len(steps.actions)) & bool(steps.actions)
    if steps.episode is None:
        closing &= (steps.reward is None) | (_blanks([steps.reward], chosen) == 1)
    else:
        closing &= ~same_episode | np.roll(ended, 1)
    outcomes = (steps.reward, steps.terminated, steps.truncated)
    complete = has_state & (blank_actions == 0) & (_blanks(outcomes, chosen) == 0)

    closed = follows & np.roll(closing, -1)
    has_next = closed | (follows & ~ended & np.roll(has_state, -1))
    runs_on = has_next & np.roll(complete, -1)
    # An input needs no next value of its own.
    later = steps.states | steps.next_states
    if steps.next_states:
        blanks = _blanks(steps.next_states.values(), chosen)
        has_next = blanks == 0
        complete &= has_next | ((blanks == len(steps.next_states)) & (ended | ~same_episode))
        runs_on &= np.roll(complete, -1)
        for name, column in steps.next_states.items():
            now = np.roll(steps.states[name][chosen], -1)
            runs_on &= np.isclose(column[chosen], now, rtol=1e-5, atol=0)

    # Some loggers put the flag beside the last state, on the closing row.
    terminated = steps.terminated[chosen] == 1
    terminated |= closed & np.roll(terminated, -1)
    truncated = (steps.truncated[chosen] == 1) | (~runs_on & ~terminated)

    kept, has_next = chosen[complete], has_next[complete]
    observations = _matrix(steps.states.values(), kept)
    reached = _matrix(later.values(), kept if steps.next_states else np.roll(chosen, -1)[complete])
    reached[~has_next] = observations[~has_next]
    actions = _matrix(steps.actions.values(), kept)
    if (actions == actions.round()).all() and (abs(actions) < 2**53).all():
        actions = actions.astype(np.int64)
    data = Trajectories(
        observations,
        actions[:, 0] if len(steps.actions) == 1 else actions,
        None if steps.reward is None else steps.reward[kept],
        reached,
        terminated[complete],
        truncated[complete],
        has_next=has_next,
        state_names=list(steps.states),
        action_names=list(steps.actions),
        input_names=steps.inputs,
        times=steps.order[kept] * steps.seconds
        if steps.seconds and steps.order is not None
        else None,
    )
    # Where time runs on, and nothing else shows an ending, a missing action is a gap.
    if steps.order is not None and steps.episode is None and steps.reward is None:
        closing &= ~follows
    return data, chosen[~complete & ~closing]


def _blanks(columns: Iterable[np.ndarray | None], rows: np.ndarray) -> np.ndarray:
    present = (column for column in columns if column is not None)
    return sum((np.isnan(column[rows]) for column in present), np.zeros(len(rows), int))


def _matrix(columns: Iterable[np.ndarray], rows: np.ndarray) -> np.ndarray:
    columns = list(columns)
    matrix = np.empty((len(rows), len(columns)))
    for index, column in enumerate(columns):
        matrix[:, index] = column[rows]
    return matrix
