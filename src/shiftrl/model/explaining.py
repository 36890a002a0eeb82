"""`shiftrl.explain`: what changed, where it began and when, with no policy trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise, permutations, product

import numpy as np

from shiftrl._compilation import single_precision
from shiftrl._errors import InputError
from shiftrl._progress import shown_on_terminal
from shiftrl.data.domain import check_domain_count
from shiftrl.data.intervals import at_one_interval
from shiftrl.data.logs import Logs, Source, read_logs
from shiftrl.data.logs.columns import quoted
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.change_points import find_change_points
from shiftrl.model.changes import Findings
from shiftrl.model.comparison import Comparison, compare
from shiftrl.model.discovery import Structure
from shiftrl.model.explanation import Change, Explanation
from shiftrl.model.history import choose_window
from shiftrl.model.layout import TERMINATED, action_names
from shiftrl.model.model import FALSE_ALARM_RATE, describe, find_structure, model_of
from shiftrl.model.table import MIN_TRANSITIONS, Table, check_domains

PIECES = 4
"""A single log is cut into so many domains, so that a change within it does not blur the graph."""

PLAIN = 1.0
"""The log of a ratio of errors."""

OPENING = 32
"""The origin is the effect that strays most in so many rows from the first onset."""


@single_precision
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
        inputs=inputs,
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
        actions=np.hstack([log.actions.reshape(len(log), -1), log.observations[:, moved]]),
        state_names=tuple(np.array(log.names)[~moved].tolist()),
        action_names=(*action_names(log), *np.array(log.names)[moved].tolist()),
        input_names=(),
        observation_space=None,
    )


def _structure(
    data: Mapping[str, Trajectories], rng: np.random.Generator, false_alarm_rate: float
) -> tuple[Table, Structure]:
    window = choose_window(data, rng)[0].layout.window
    return find_structure(data, window, false_alarm_rate, rng)


def _between(
    data: Mapping[str, Trajectories],
    baseline: int | None,
    rng: np.random.Generator,
    false_alarm_rate: float,
) -> Explanation:
    table, structure = _structure(data, rng, false_alarm_rate)
    first = baseline or 0
    pairs = [(first, other) for other in range(len(data)) if other != first]
    compared = dict(
        compare(table, structure, pairs + [(1, 0)] * (baseline is None), false_alarm_rate)
    )
    for each in compared.values():
        # With no baseline named, the first domain may be the faulty one. That must be plain.
        if each and each[-1].deviation.baseline != table.domains[first]:
            reverse = each.pop()
            if reverse.score > max([PLAIN, *(2 * one.score for one in each)]):
                each.append(reverse)

    # Where there is no comparison, the test at like causes stands alone.
    changes = {k: v for k, v in structure.findings.changes.items() if not compared.get(k)}
    unsure = [name for name in structure.findings.untestable if name == TERMINATED]
    strongest = {name: _strongest(each) for name, each in compared.items() if each}
    for name, each in compared.items():
        if name in strongest and strongest[name].changed:
            changes[name] = strongest[name].change
        elif name not in changes and (not each or any(one.undecided for one in each)):
            unsure.append(name)
    changes = {name: changes[name] for name in table.layout.effects if name in changes}
    structure = replace(structure, findings=Findings(changes, unsure))
    if len(data) > 2:
        found = model_of(table, structure, false_alarm_rate, rng).explanation
    else:
        found = describe(table, structure, false_alarm_rate)
    return replace(
        found, deviations={name: strongest[name].deviation for name in _ranked(strongest)}
    )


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
    table, structure = _structure(pieces, rng, false_alarm_rate)
    table = replace(table, transition_of_row=table.transition_of_row + starts[table.domain_of_row])
    structure = replace(structure, findings=Findings({}, []))
    effects_at, steady = find_change_points(table, structure, false_alarm_rate)
    while True:
        # In a log that drifts, the segments on either side of a point must differ as domains do.
        suspected = set(chain(*effects_at.values()))
        segments = _segments(table, list(effects_at), len(log))
        pairs = list(pairwise(range(len(segments.domains))))
        both = pairs + [pair[::-1] for pair in pairs]
        compared = dict(compare(segments, structure, both, false_alarm_rate, suspected))
        across = {
            (each.deviation.baseline, each.deviation.domain, effect): each
            for effect, comparisons in compared.items()
            for each in comparisons
        }
        sides = dict(zip(effects_at, pairwise(segments.domains), strict=True))
        standing = {
            row: effects
            for row, effects in effects_at.items()
            if any(
                each.changed
                for effect, pair in product(effects, permutations(sides[row]))
                if (each := across.get((pair[0], pair[1], effect)))
            )
        }
        if steady or standing == effects_at:
            break
        effects_at = standing

    changed_at, changes, strongest = {}, dict[str, Change](), {}
    for row, effects in effects_at.items():
        point = int(table.transition_of_row[row])
        here = {k: across[key] for k in effects if (key := (*sides[row], k)) in across}
        changed_at[point] = tuple(
            _ranked({k: v._replace(changed=True) for k, v in here.items()}) or effects
        )
        for effect in (each for each in changed_at[point] if each in here.keys() - changes):
            changes[effect] = here[effect].change
            strongest[effect] = replace(here[effect].deviation, onset=point)
    rest = {k: _strongest(each) for k, each in compared.items() if each and k not in changes}
    found = describe(table, replace(structure, findings=Findings(changes, [])), false_alarm_rate)
    return replace(
        found,
        domains=(name,),
        factor_names=(),
        minimal_factors=(),
        change_factors={name: np.zeros(0)},
        deviations=strongest | {k: rest[k].deviation for k in _ranked(rest)},
        changed_at=changed_at,
    )


def _segments(table: Table, rows: list[int], transitions: int) -> Table:
    """`table` with a new domain from each of `rows` on."""
    ends = pairwise([0, *table.transition_of_row[rows], transitions])
    segment = np.searchsorted(rows, np.arange(len(table.part)), side="right").astype(np.int32)
    return replace(
        table,
        domains=tuple(f"transitions {first} to {end - 1}" for first, end in ends),
        rows=table.rows._replace(domains=np.stack([segment] * 2)),
    )


def _strongest(comparisons: Sequence[Comparison]) -> Comparison:
    return max(comparisons, key=lambda each: (each.changed, each.score))


def _ranked(compared: Mapping[str, Comparison]) -> list[str]:
    """The large deviations, by which moved first; then the other changes; then the rest."""
    odd = {name: each for name, each in compared.items() if each.changed or each.undecided}
    largest = max((each.score for each in odd.values() if each.changed), default=np.inf)
    large = {name: each for name, each in odd.items() if each.score >= largest / 2}
    first = min((each.deviation.onset for each in large.values()), default=0)

    def rank(name: str) -> tuple[int, float]:
        if (each := large.get(name)) is None:
            return 2 - compared[name].changed, -compared[name].score
        start = np.searchsorted(each.deviation.transitions, first)
        return 0, -each.astray[start : start + OPENING].sum()

    return sorted(compared, key=rank)
