"""`shiftrl.explain`: what changed, where it began and when, with no policy trained."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl._progress import shown_on_terminal
from shiftrl.data.domain import check_domain_count
from shiftrl.data.intervals import at_one_interval
from shiftrl.data.logs import Logs, Source, read_logs
from shiftrl.data.logs.columns import quoted
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.changes import Findings
from shiftrl.model.discovery import Structure
from shiftrl.model.explanation import Explanation
from shiftrl.model.history import choose_window
from shiftrl.model.model import FALSE_ALARM_RATE, describe, find_structure, model_of
from shiftrl.model.segments import find_timeline
from shiftrl.model.suspects import find_suspects
from shiftrl.model.table import MAX_ROWS, MIN_TRANSITIONS, Table, check_domains

COMPARED_ROWS = 150_000
"""More rows show no more of a difference between domains, though they do of its time."""

PIECES = 4
"""A single log is cut into so many domains, so that a change within it does not blur the graph."""


@entry_point
def explain(
    data: Mapping[str, Trajectories] | Trajectories | Source,
    seed: int = 0,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    *,
    baseline: str | None = None,
) -> Explanation:
    """Find the graph that the named domains share, and the mechanisms in which they differ.

    `baseline` names the healthy domain. A single log is searched for change points instead.
    `false_alarm_rate` is the chance allowed of reporting any change that is not there.
    `data` may also be anything that `read_logs` takes, such as a path or a DataFrame.
    """
    logs = (
        data
        if isinstance(data, Logs)
        else read_logs({"log": data} if isinstance(data, Trajectories) else data)
    )
    if len(logs) != 1:
        check_domain_count(logs)
    if not 0 < false_alarm_rate < 1:
        raise InputError(f"false_alarm_rate must lie between 0 and 1, got {false_alarm_rate}")
    if baseline is not None and str(baseline) not in logs:
        raise InputError(f"there is no domain {baseline!r}; the domains are {quoted(list(logs))}")
    check_domains(logs)
    inputs = tuple(dict.fromkeys(name for log in logs.values() for name in log.input_names))
    even, notes = at_one_interval(logs)
    named = {name: _as_causes(log, inputs) for name, log in even.items()}
    with shown_on_terminal():
        if len(named) == 1:
            found = _within(named, np.random.default_rng(seed), false_alarm_rate)
        else:
            first = None if baseline is None else list(named).index(str(baseline))
            found = _between(named, first, np.random.default_rng(seed), false_alarm_rate)
    return replace(
        found,
        actions=tuple(name for name in found.actions if name not in inputs),
        cautions=(*found.cautions, *notes, *logs.notes),
    )


def _as_causes(log: Trajectories, inputs: tuple[str, ...]) -> Trajectories:
    """To the model, an input is an action that someone else takes."""
    if not inputs:
        return log
    moved = np.isin(log.names, inputs)
    return replace(
        log,
        observations=log.observations[:, ~moved],
        next_observations=log.next_observations[:, ~moved],
        actions=np.hstack([log.flat_actions, log.observations[:, moved]]),
        state_names=tuple(np.array(log.names)[~moved].tolist()),
        action_names=(*log.action_labels, *np.array(log.names)[moved].tolist()),
        input_names=(),
        observation_space=None,
    )


def _structure(
    data: Mapping[str, Trajectories],
    rng: np.random.Generator,
    false_alarm_rate: float,
    most_rows: int,
) -> tuple[Table, Structure]:
    window = choose_window(data, rng)[0].layout.window
    return find_structure(data, window, false_alarm_rate, rng, most_rows=most_rows)


def _between(
    data: Mapping[str, Trajectories],
    baseline: int | None,
    rng: np.random.Generator,
    false_alarm_rate: float,
) -> Explanation:
    table, structure = _structure(data, rng, false_alarm_rate, COMPARED_ROWS)
    findings, deviations = find_suspects(table, structure, baseline, false_alarm_rate)
    structure = replace(structure, findings=findings)
    if len(data) > 2:
        found = model_of(table, structure, false_alarm_rate, rng).explanation
    else:
        found = describe(table, structure, false_alarm_rate)
    return replace(found, deviations=deviations)


def _within(
    data: Mapping[str, Trajectories], rng: np.random.Generator, false_alarm_rate: float
) -> Explanation:
    ((name, log),) = data.items()
    if len(log) < PIECES * MIN_TRANSITIONS:
        raise InputError(
            f"{name!r} has {len(log)} transitions, and a single log needs "
            f"{PIECES * MIN_TRANSITIONS}; give a longer one, or at least two domains to compare"
        )
    starts = np.linspace(0, len(log), PIECES + 1).astype(int)
    pieces = {f"quarter {n} of {name}": log[a:b] for n, (a, b) in enumerate(pairwise(starts), 1)}
    table, structure = _structure(pieces, rng, false_alarm_rate, MAX_ROWS)
    table = replace(table, transition_of_row=table.transition_of_row + starts[table.domain_of_row])
    unchanged = replace(structure, findings=Findings({}, []))
    changed_at, changes, deviations = find_timeline(table, unchanged, false_alarm_rate)
    return replace(
        describe(table, unchanged, false_alarm_rate),
        domains=(name,),
        change_factors={name: np.zeros(0)},
        changes=changes,
        deviations=deviations,
        changed_at=changed_at,
    )
