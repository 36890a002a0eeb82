"""Changes in the size of a sparse reward.

A network cannot tell on which step a sparse reward falls, and against that doubt a change in its
size is lost. So the steps that were paid are also compared on their own.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from shiftrl.data.trajectories import Trajectories
from shiftrl.model.changes import chance_of_shift
from shiftrl.model.discovery import Structure, discover
from shiftrl.model.layout import REWARD
from shiftrl.model.table import MIN_TRANSITIONS, TEST, Table
from shiftrl.model.window import Window

SPARSE = 0.1
"""A reward is sparse if it leaves its usual value on less than this share of the steps."""

ALARM_SHARE = 0.2
"""This test comes on top of the others, so it may raise only this share of their false alarms."""

FEWEST_IN_A_PART = 4
"""Rewards that come in a burst may leave nothing to validate or to test on."""


def find_changed_sparse_reward(
    data: Mapping[str, Trajectories],
    window: Window,
    structure: Structure,
    false_alarm_rate: float,
    rng: np.random.Generator,
) -> tuple[Table, Structure] | None:
    """If a sparse reward's size changed, a table and `structure` with that size as the reward."""
    unpaid = unpaid_reward(log.rewards for log in data.values())
    if unpaid is None or REWARD in structure.findings.changes:
        return None
    table = Table.of(data, window, unpaid)
    is_reward = np.array(table.layout.effects) == REWARD
    paid = np.flatnonzero(table.rows.present[:, is_reward])
    rows = table.rows.take(paid)
    sparse = replace(
        table, rows=rows._replace(effects=rows.effects * is_reward), part=table.part[paid]
    )
    by_domain = np.bincount(sparse.domain_of_row, minlength=len(data))
    by_part = np.bincount(sparse.part, minlength=TEST + 1)
    enough = by_domain.min() >= MIN_TRANSITIONS and by_part.min() >= FEWEST_IN_A_PART
    if not (enough and sparse.varying_effects.any()):
        return None

    # On so few rows the usual test has little power, so it only describes the change.
    found = discover(sparse, 1.0, rng, masks=True)
    if (change := found.findings.changes.get(REWARD)) is None:
        return None
    p_value = chance_of_shift(found.pooled, sparse, int(is_reward.argmax()), rng)
    if p_value >= ALARM_SHARE * false_alarm_rate:
        return None
    change = replace(change, in_mean=True, in_noise=False, p_value=p_value)
    changes = structure.findings.changes | {REWARD: change}
    return table, Structure(
        parents=structure.parents | (found.parents & is_reward[:, None]),
        rare=structure.rare,
        findings=structure.findings._replace(changes=changes),
        free=structure.free.mixed(found.free, is_reward),
        pooled=structure.pooled.mixed(found.pooled, is_reward),
    )


def unpaid_reward(logs: Iterable[np.ndarray | None]) -> float | None:
    """The usual reward, if the rewards in these `logs` are sparse."""
    logged = [rewards for rewards in logs if rewards is not None]
    if not logged:
        return None
    rewards = np.concatenate(logged)
    usual = float(np.median(rewards))
    return usual if 0 < np.mean(rewards != usual) < SPARSE else None
