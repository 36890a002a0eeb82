"""Matching a log's columns to the states of an agent."""

from dataclasses import replace

from shiftrl._errors import InputError
from shiftrl.data.logs.columns import key, quoted
from shiftrl.data.spaces import Interface, Vectors, default_names
from shiftrl.data.trajectories import Trajectories


def aligned(log: Trajectories, interface: Interface) -> tuple[Trajectories, list[str]]:
    """`log` with the agent's states in the agent's order, and notes on what had to be assumed.

    Columns are matched by name. Their order counts only where one side has no names.
    """
    if not log.actions.size:
        raise InputError(
            "the log's column 'action' (or 'action_*') is missing; if it has another name, "
            "give that with the option `action`"
        )
    notes, actions, taken = [], log.action_names or (), log.actions
    if len(actions) > 1 and sorted(map(key, actions)) == sorted(map(key, interface.logged)):
        taken = taken[:, [list(map(key, actions)).index(key(name)) for name in interface.logged]]
    elif len(actions) > 1 and any(key(name) != f"action_{n}" for n, name in enumerate(actions)):
        notes.append(f"The action's numbers were taken in the order {quoted(actions)}.")
    interface.actions.encode(taken)
    log = replace(log, actions=taken, action_names=interface.logged or None, times=None)
    layout = interface.observations
    if not isinstance(layout, Vectors):
        layout.check_kind(log.observations)
        return log, notes
    if log.has_images:
        raise InputError(f"the log holds images, but the sources have {layout}")

    if set(log.names) == set(layout.own_names):
        return _renamed(reordered(log, layout.own_names), layout.names), notes

    columns, wanted = [key(name) for name in log.names], [key(name) for name in layout.names]
    unnamed = [names == default_names(len(names)) for names in (log.names, layout.names)]
    if set(wanted) <= set(columns) and not (unnamed[0] and len(columns) > len(wanted)):
        if spare := [name for name in log.names if key(name) not in wanted]:
            notes.append(f"The agent has no use for {quoted(spare)}.")
        return reordered(log, layout.names), notes

    misplaced = [name for n, name in enumerate(columns) if name in wanted[:n] + wanted[n + 1 :]]
    if len(columns) != len(wanted) or misplaced or not any(unnamed):
        missing = next((name for name in layout.names if key(name) not in columns), None)
        advice = (
            f". There is no column {missing!r}: say which column holds each state, with "
            f"`--state {missing}=COLUMN` or `states={{{missing!r}: COLUMN}}`"
        )
        raise InputError(
            f"the log has {len(columns)} states ({', '.join(log.names)}), "
            f"but the sources have {layout}{advice if missing and not unnamed[0] else ''}"
        )
    if not unnamed[0] and len(wanted) > 1:
        pairs = ", ".join(f"{a} = {b}" for a, b in zip(layout.names, log.names, strict=True))
        notes.append(
            f"The agent's states have no names, so columns were taken in order: {pairs}. "
            "Give the environment `state_names` to have them matched by name."
        )
    return _renamed(log, layout.names), notes


def reordered(log: Trajectories, names: tuple[str, ...]) -> Trajectories:
    """The states `names` of `log`, in that order and spelling."""
    if log.names == names:
        return replace(log, state_names=names)
    inputs = tuple(name for name in names if key(name) in map(key, log.input_names))
    columns = [key(name) for name in log.names]
    order = [
        log.names.index(name) if name in log.names else columns.index(key(name)) for name in names
    ]
    seen, reached = log.observations[:, order], log.next_observations[:, order]
    return replace(
        log, observations=seen, next_observations=reached, state_names=names, input_names=inputs
    )


def _renamed(log: Trajectories, names: tuple[str, ...]) -> Trajectories:
    inputs = [names[log.names.index(name)] for name in log.input_names]
    return replace(log, state_names=names, input_names=tuple(inputs))
