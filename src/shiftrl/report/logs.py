"""The report of `shiftrl explain`."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from shiftrl.data.logs import Logs
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.explanation import Explanation
from shiftrl.report.changes import LEGEND, differences, scope
from shiftrl.report.explanation import add_explanation
from shiftrl.report.figures import BLUE, drawing, panels, shortened
from shiftrl.report.page import Page
from shiftrl.report.tables import Table

MOST_PAIRS = 28
MOST_PANELS = 24
MOST_DOMAINS_DRAWN = 40


def explanation_page(found: Explanation, logs: Logs) -> Page:
    page = Page("What changed", scope(found, logs))
    page.summary(found.sentences())
    if (table := differences(found, MOST_PAIRS)).rows:
        page.heading("Between which domains, and by how much")
        page.table(table, LEGEND)
    add_explanation(page, found)
    add_logs(page, logs)
    return page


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
        f"the policy and the starts, so they do not show that a mechanism changed.{part}",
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
    actions = log.actions.reshape(len(log), -1).T
    numbered = ["action"] if len(actions) == 1 else [f"action_{n}" for n in range(len(actions))]
    columns = dict(zip(log.names, log.observations.T, strict=True))
    columns |= zip(log.action_names or numbered, actions, strict=True)
    return columns if log.rewards is None else columns | {"reward": log.rewards}
