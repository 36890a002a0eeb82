"""How much of the past the mechanisms need: hidden state and dead time.

The window grows while a regression on older signals and actions explains what the networks get
wrong. Both tell the domains apart, so the past is not taken in merely because it betrays θ.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from shiftrl.data.trajectories import Trajectories
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.table import MAX_CELLS, TRAINING, Table, check_domains
from shiftrl.model.window import Window

STATE_LAGS = (0, 1, 2, 3, 4, 6, 8)
ACTION_LAGS = (0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
MOST_COLUMNS = 256
"""Of the past signals, and again of the past actions."""


class Demand(NamedTuple):
    """The past must gain an effect `least` nats a row, and a window gives it a `share` of that.

    A window with any past at all has at least the `fewest` lags, of states and of actions.
    """

    least: float
    share: float
    fewest: tuple[int, int] = (0, 0)


ONE_STEP = Demand(0.1, 0.5)
FREE_RUNNING = Demand(0.02, 0.9, (4, 8))
"""For a model that stands in for a simulator, where small errors add up over many steps."""

EXACT = 0.04
"""An error of this share of an effect's spread is the network's own."""

ROUNDS = 4
STEPS = 1000
ROWS, ROWS_EACH = 32_000, 500


def choose_window(
    data: Mapping[str, Trajectories],
    rng: np.random.Generator,
    plain: Window | None = None,
    demand: Demand = ONE_STEP,
) -> tuple[Table, Fit]:
    """A table under the window that `data` call for, and a rough fit to it with no graph."""
    check_domains(data)
    window = plain or Window.guess(list(data.values()))
    longest = _longest(data, window)
    # Every table has the same rows.
    rows = min(max(ROWS, ROWS_EACH * len(data)), MAX_CELLS // len(longest.owners))
    if sum(map(len, data.values())) > 4 * rows:
        data = {name: log.thinned(rows // len(data)) for name, log in data.items()}
    wide = Table.of(data, longest, most_rows=rows)
    for remaining in reversed(range(ROUNDS)):
        table = Table.of(data, window, most_rows=rows)
        free = descend(Fit.free(table, rng), table, rng, steps=STEPS)
        if not remaining or (longer := _longer(table, free, wide, demand)) == window:
            break
        lags, most = (
            (longer.state_lags, longer.action_lags),
            (longest.state_lags, longest.action_lags),
        )
        states, actions = np.maximum(lags, demand.fewest).clip(max=most).tolist()
        window = replace(longer, state_lags=states, action_lags=actions)
    return table, free


def stepping_inputs(table: Table, free: Fit) -> tuple[str, ...]:
    """The signals that act like a setpoint: they hold still, and jump far with no warning."""
    layout, rows = table.layout, table.rows.take(np.flatnonzero(table.part != TRAINING))
    mean, noise, _ = free.assess(rows)
    found = []
    for index in np.flatnonzero(layout.persistent & ~layout.momentum & ~layout.external):
        known, scale = rows.present[:, index], layout.effect_scale[index]
        still = np.median(rows.effects[known, index])
        moves = np.abs(rows.effects[known, index] - still)
        warning = (np.abs(mean[index] - still) + noise[index])[known]
        if 0 < (jumps := moves > 1e-3).mean() < 0.2:
            far = np.median(moves[jumps]) * scale > layout.cause_scale[index] / 4
            if far and np.median(warning[jumps]) < 2 * np.median(warning[~jumps]):
                found.append(layout.states[index])
    return tuple(found)


def _longest(data: Mapping[str, Trajectories], window: Window) -> Window:
    """The longest window that is full on half of every domain's rows."""
    reach = min(np.median(log.ages) for log in data.values())
    action_columns = np.sum((window.owners >= len(window.states)) & (window.lags == 0))

    def most(lags: tuple[int, ...], columns: int) -> int:
        return max(lag for lag in lags if lag <= min(reach, MOST_COLUMNS / max(columns, 1)))

    return replace(
        window,
        state_lags=most(STATE_LAGS, len(window.states)),
        action_lags=most(ACTION_LAGS, action_columns),
    )


def _longer(table: Table, free: Fit, wide: Table, demand: Demand) -> Window:
    """The shortest window that gives each effect its share of what it can gain from the past."""
    window, longest = table.layout.window, wide.layout.window
    candidates = [
        replace(window, state_lags=states, action_lags=actions)
        for states, actions in product(STATE_LAGS, ACTION_LAGS)
        if window.state_lags <= states <= longest.state_lags
        and window.action_lags <= actions <= longest.action_lags
    ]
    is_state = longest.owners < len(longest.states)
    reads = [
        longest.lags <= np.where(is_state, each.state_lags, each.action_lags) for each in candidates
    ]

    means = free.assess(table.rows)[0, :-1].T
    errors = table.rows.present[:, :-1] * (table.rows.effects[:, :-1] - means)
    # Hidden state shows on most steps. On a few, as at a wall, the networks are merely rough.
    limit = np.quantile(np.abs(errors), 0.75, axis=0)
    full = wide.rows.present[:, :-2].any(1)
    costs = np.zeros((len(candidates), errors.shape[1]))
    for domain in range(len(table.domains)):
        rows = full & (table.domain_of_row == domain)
        given = np.column_stack([np.ones(rows.sum()), means[rows]])
        costs += _costs(given, wide.rows.causes[0][rows], errors[rows].clip(-limit, limit), reads)

    gains = (costs[0] - costs) / max(full.sum(), 1)
    gains = gains[:, gains.max(0) > demand.least]
    enough = np.flatnonzero(np.all(gains >= demand.share * gains.max(0), axis=1))
    if len(enough) == 0:
        return candidates[gains.sum(1).argmax()]
    return candidates[min(enough, key=lambda index: (reads[index].sum(), -gains[index].sum()))]


def _costs(
    given: np.ndarray, past: np.ndarray, errors: np.ndarray, reads: list[np.ndarray]
) -> Float[np.ndarray, "candidates effects"]:
    """Schwarz's criterion, in nats, for regressing `errors` on `given` and each part of `past`."""
    inputs, count = np.hstack([given, past], dtype=float), max(len(errors), 1)
    gram, products = inputs.T @ inputs + 1e-2 * np.eye(inputs.shape[1]), inputs.T @ errors
    costs: list[np.ndarray] = []
    for read in reads:
        used = np.append(np.ones(given.shape[1], bool), read)
        slopes = np.linalg.solve(gram[np.ix_(used, used)], products[used])
        left = np.sum(errors**2, 0) - np.sum(slopes * products[used], 0)
        cost = count * np.log(left.clip(0) / count + EXACT**2) + used.sum() * np.log(count)
        # With few rows to spare, a regression fits anything.
        costs.append(costs[0] if costs and count <= 4 * used.sum() else cost / 2)
    return np.array(costs)
