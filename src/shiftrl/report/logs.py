"""The report of `shiftrl explain`."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from matplotlib.figure import Figure

from shiftrl.data.intervals import at_one_interval
from shiftrl.data.logs import Logs
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.explanation import Explanation
from shiftrl.report.changes import LEGEND, RANKING, differences, log_of, ranking, scope, sentences
from shiftrl.report.explanation import add_explanation
from shiftrl.report.figures import BLUE, ORANGE, QUIET, add_legend, drawing, panels, shortened
from shiftrl.report.page import Page
from shiftrl.report.tables import Table

MOST_PAIRS = 28
MOST_POINTS = 3000
MOST_PANELS = 24
MOST_DOMAINS_DRAWN = 40


def explanation_page(found: Explanation, logs: Logs) -> Page:
    page = Page("What changed", scope(found, logs))
    even, _ = at_one_interval(logs)
    page.summary(sentences(found, even))
    if first := found.origin:
        page.heading(f"{shortened(first)} over time")
        page.figure(
            draw_suspect(found, even, first),
            "Above, the signal and what the baseline's model expected of it one step ahead. Below, "
            "the gap between them. The band is twice the baseline's own error.",
        )
    page.heading("The ranking")
    page.table(ranking(found, even), RANKING)
    if len(logs) > 2 and (table := differences(found, MOST_PAIRS)).rows:
        page.heading("Between which domains, and by how much")
        page.table(table, LEGEND)
    add_explanation(page, found)
    add_logs(page, logs)
    return page


@drawing
def draw_suspect(found: Explanation, logs: Mapping[str, Trajectories], name: str) -> Figure:
    deviation, log = found.deviations[name], log_of(found, logs, name)
    signal = log.next_observations[:, log.names.index(name)] if name in log.names else log.rewards
    assert signal is not None
    figure, (above, below) = panels(2, 2.1, columns=1, sharex=True)
    rows, known = deviation.transitions, np.flatnonzero(log.has_next | (name not in log.names))
    known, every = known[:: 1 + len(known) // MOST_POINTS], 1 + len(rows) // MOST_POINTS
    rows, errors = rows[::every], deviation.errors[::every]
    above.plot(rows, signal[rows] - errors, color=ORANGE, linewidth=0.8)
    above.plot(known, signal[known], color=BLUE, linewidth=0.8)
    below.axhspan(-2 * deviation.usual_size, 2 * deviation.usual_size, color=ORANGE, alpha=0.2)
    below.plot(rows, errors, color=BLUE, linewidth=0.8)
    for axes, point in product((above, below), found.change_points or [deviation.onset]):
        axes.axvline(point, color=QUIET, linestyle="--", linewidth=1)
    above.set_ylabel(shortened(name))
    below.set(ylabel="measured − expected", xlabel="transition")
    add_legend(figure, {"measured": BLUE, "expected": ORANGE})
    return figure


def add_logs(page: Page, logs: Mapping[str, Trajectories]) -> None:
    """What was read, so that a column taken for the wrong thing is easy to spot."""
    page.heading("The data")
    rows = []
    for name, log in logs.items():
        counts = len(log), log.episode_starts.sum(), log.terminations.sum(), (~log.has_next).sum()
        rows.append([name, *(f"{count:,}" for count in counts)])
    page.table(Table(["Domain", "Steps", "Unbroken runs", "Terminations", "No next state"], rows))

    first = next(iter(logs.values()))
    if first.has_images or len(logs) > MOST_DOMAINS_DRAWN:
        return
    count = len(_columns(first))
    part = f" These are the first {MOST_PANELS} of {count}." if count > MOST_PANELS else ""
    page.figure(
        draw_ranges(logs),
        "Each column's median, middle half, and 5th to 95th percentiles. Ranges also differ with "
        f"the actions and the starts, so they do not show that a mechanism changed.{part}",
    )


@drawing
def draw_ranges(logs: Mapping[str, Trajectories]) -> Figure:
    columns = [_columns(log) for log in logs.values()]
    names, rows = list(columns[0])[:MOST_PANELS], range(len(logs))
    figure, axes = panels(len(names), 0.8 + 0.22 * len(logs), columns=4, sharey=True)
    for name, panel in zip(names, axes, strict=True):
        marks = [np.percentile(domain[name], [5, 25, 50, 75, 95]) for domain in columns]
        lowest, low, median, high, highest = np.transpose(marks)
        panel.hlines(rows, lowest, highest, color=BLUE, linewidth=1)
        panel.hlines(rows, low, high, color=BLUE, linewidth=5)
        panel.plot(median, rows, "o", color="white", markeredgecolor=BLUE, markersize=5)
        panel.set_title(shortened(name))
        panel.set_yticks(rows, map(shortened, logs))
        panel.set_ylim(len(logs) - 0.5, -0.5)
    return figure


def _columns(log: Trajectories) -> dict[str, np.ndarray]:
    columns = dict(zip(log.names, log.observations.T, strict=True))
    columns |= zip(log.action_labels, log.flat_actions.T, strict=True)
    return columns if log.rewards is None else columns | {"reward": log.rewards}
