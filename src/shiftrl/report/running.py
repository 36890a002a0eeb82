"""A policy's run: the controlled signal, and below it the belief about θ."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from shiftrl.methods.adapted import Belief
from shiftrl.model.explanation import Explanation
from shiftrl.report.figures import BLUE, INK, ORANGE, QUIET, RULE, add_legend, drawing, panels
from shiftrl.report.page import Page


class Run(NamedTuple):
    """`signals` are the setpoint, the rival's signal and the policy's, by name and in that order.

    The machine changes at the step `change`.
    """

    label: str
    signals: Mapping[str, np.ndarray]
    beliefs: Sequence[Belief]
    change: int


def add_run(page: Page, found: Explanation, run: Run) -> None:
    page.heading("The run")
    page.figure(
        draw_run(found, run),
        "Above, the controlled signal. Below, the belief about θ, with two standard errors; the "
        "grey lines are the sources. The machine changes at the dashed line.",
    )


@drawing
def draw_run(found: Explanation, run: Run) -> Figure:
    shown = np.flatnonzero(found.minimal_factors)
    figure, (above, *below) = panels(1 + len(shown), 2.3, columns=1, sharex=True)
    colours = dict(zip(run.signals, (INK, ORANGE, BLUE), strict=True))
    for name, values in run.signals.items():
        above.plot(values, color=colours[name], linewidth=1.1)
    above.set_ylabel(run.label)
    means, errors = np.transpose(
        [(b.change_factors, b.uncertainty) for b in run.beliefs], (1, 2, 0)
    )
    for axis, panel in zip(shown, below, strict=True):
        band = means[axis] - 2 * errors[axis], means[axis] + 2 * errors[axis]
        panel.hlines(found.factor_table[:, axis], 0, len(run.beliefs), color=RULE)
        panel.fill_between(range(len(run.beliefs)), *band, color=BLUE, alpha=0.2, linewidth=0)
        panel.plot(means[axis], color=BLUE, linewidth=1.1)
        panel.set_ylabel(found.factor_names[axis])
        panel.grid(False)
    for panel in (above, *below):
        panel.axvline(run.change, color=QUIET, linestyle="--", linewidth=1)
    panel.set_xlabel("step")
    add_legend(figure, colours)
    return figure
