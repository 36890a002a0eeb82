"""Linking each step to the one after it, never across a gap or the end of an episode."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.cells import refuse
from shiftrl.data.logs.steps import Steps
from shiftrl.data.trajectories import Trajectories

LONGEST_STRIDE = 1.5
"""Rows further apart than this many usual strides have lost a row between them."""


class Linked(NamedTuple):
    """`domains` has the one key None if the table names no domain."""

    domains: dict[str | None, Trajectories]
    dropped: int
    notes: list[str]


def link(steps: Steps) -> Linked:
    _check_spellings(steps)
    unplaced, empty = _unplaced(steps)
    lost = np.cumsum(unplaced & ~empty)
    gaps = [np.flatnonzero(unplaced & ~empty)]
    domains: dict[str | None, Trajectories] = {}
    jumps = 0
    for code, name in enumerate(steps.domain_names or [None]):
        members = ~unplaced & ~empty & (steps.domain is None or steps.domain == code)
        place = steps.table if name is None else f"{steps.table}: the domain {name!r}"
        if not members.any():
            raise InputError(f"{place} holds no transitions: every row is empty or has a gap")
        chosen, same_episode = _in_order(steps, np.flatnonzero(members))
        adjacent = same_episode & _adjacent(steps, chosen, same_episode, lost)
        jumps += int(np.sum(same_episode & ~adjacent))
        domains[name], incomplete = _transitions(steps, chosen, same_episode, adjacent)
        gaps.append(incomplete)
        if not domains[name].has_next.any():
            raise InputError(
                f"{place} holds no transitions: from row {steps.rows[chosen[0]]} on, "
                "no complete step has a next state"
            )

    dropped, notes = np.concatenate(gaps), list(steps.notes)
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


def _in_order(steps: Steps, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One domain's rows in order, and whether the row after each is of the same episode."""
    if steps.episode is not None:
        episode = steps.episode[members]
    elif steps.order is not None:
        episode = _restarts(steps.order[members], _ended(steps, members))
    else:
        episode = np.zeros(len(members), int)
    order = members if steps.order is None else steps.order[members]
    ranks = np.lexsort((order, episode))
    chosen, same_episode = members[ranks], np.diff(episode[ranks], append=-1) == 0

    if len(repeats := np.flatnonzero(same_episode[:-1] & (np.diff(order[ranks]) == 0))):
        first, second = steps.rows[chosen[repeats[0] : repeats[0] + 2]]
        fault = f"duplicate step: row {first} of the same episode has this value too"
        if steps.episode is None or steps.domain is None:
            lacking = "episode" if steps.episode is None else "domain"
            fault += f"; if they are from different {lacking}s, the column {lacking!r} is missing"
        refuse(steps.table, second, steps.order_name, fault)
    return chosen, same_episode


def _restarts(order: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Episode numbers for a log that has none, but counts up from its start again and again."""
    starts = order == order.min()
    rises = np.diff(order) > 0
    is_repeat = starts[:-1] & starts[1:] & ~ended[:-1]
    if starts[0] and (rises | starts[1:]).all() and not is_repeat.any():
        return np.cumsum(starts)
    return np.zeros(len(order), int)


def _adjacent(
    steps: Steps, chosen: np.ndarray, same_episode: np.ndarray, lost: np.ndarray
) -> np.ndarray:
    """Whether no row is missing after each row."""
    none_lost = np.diff(lost[chosen], append=0) == 0
    if steps.order is None or not same_episode.any():
        return none_lost
    strides = np.diff(steps.order[chosen], append=np.inf)
    if steps.is_timed:
        usual = np.quantile(strides[same_episode], 0.5, method="lower")
        return none_lost & (strides <= LONGEST_STRIDE * usual)
    return strides <= LONGEST_STRIDE * strides[same_episode].min()


def _transitions(
    steps: Steps, chosen: np.ndarray, same_episode: np.ndarray, adjacent: np.ndarray
) -> tuple[Trajectories, np.ndarray]:
    """The transitions among the `chosen` rows, and the rows that were dropped for gaps."""
    ended = _ended(steps, chosen)
    has_state = _blanks(steps.states.values(), chosen) == 0
    blank_actions = _blanks(steps.actions.values(), chosen)
    closing = has_state & (blank_actions == len(steps.actions))
    if steps.episode is None:
        closing &= (steps.reward is None) | (_blanks([steps.reward], chosen) == 1)
    else:
        closing &= ~same_episode | np.roll(ended, 1)
    outcomes = (steps.reward, steps.terminated, steps.truncated)
    complete = has_state & (blank_actions == 0) & (_blanks(outcomes, chosen) == 0)

    closed = adjacent & np.roll(closing, -1)
    has_next = closed | (adjacent & ~ended & np.roll(has_state, -1))
    runs_on = has_next & np.roll(complete, -1)
    if steps.next_states:
        blanks = _blanks(steps.next_states, chosen)
        has_next = blanks == 0
        complete &= has_next | ((blanks == len(steps.states)) & (ended | ~same_episode))
        runs_on &= np.roll(complete, -1)
        for now, later in zip(steps.states.values(), steps.next_states, strict=True):
            runs_on &= np.isclose(later[chosen], np.roll(now[chosen], -1), rtol=1e-5, atol=0)

    # Some loggers put the flag beside the last state, on the closing row.
    terminated = _is_set(steps.terminated, chosen)
    terminated |= closed & np.roll(terminated, -1)
    truncated = _is_set(steps.truncated, chosen) | (~runs_on & ~terminated)

    kept, has_next = chosen[complete], has_next[complete]
    observations = _matrix(steps.states.values(), kept)
    if steps.next_states:
        reached = _matrix(steps.next_states, kept)
    else:
        reached = _matrix(steps.states.values(), np.roll(chosen, -1)[complete])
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
    )
    return data, chosen[~complete & ~closing]


def _is_set(flags: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), bool) if flags is None else flags[rows] == 1


def _ended(steps: Steps, rows: np.ndarray) -> np.ndarray:
    return _is_set(steps.terminated, rows) | _is_set(steps.truncated, rows)


def _blanks(columns: Iterable[np.ndarray | None], rows: np.ndarray) -> np.ndarray:
    present = (column for column in columns if column is not None)
    return sum((np.isnan(column[rows]) for column in present), np.zeros(len(rows), int))


def _matrix(columns: Iterable[np.ndarray], rows: np.ndarray) -> np.ndarray:
    columns = list(columns)
    matrix = np.empty((len(rows), len(columns)))
    for index, column in enumerate(columns):
        matrix[:, index] = column[rows]
    return matrix
