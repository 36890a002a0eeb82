"""The learned graph and the change factors, as sections of a page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from shiftrl.model.explanation import Explanation
from shiftrl.model.layout import REWARD, TERMINATED
from shiftrl.report.figures import BLUE, ORANGE, QUIET, WIDTH, drawing, panels, shortened
from shiftrl.report.page import Page
from shiftrl.report.tables import Table

MOST_NODES = 14
MOST_EDGES = 45
"""Past either limit, arrows are too tangled to follow and the graph is drawn as a matrix."""


class Estimate(NamedTuple):
    """A target's change factors, and one standard deviation of each."""

    values: Sequence[float] | np.ndarray
    uncertainty: Sequence[float] | np.ndarray


def add_explanation(
    page: Page, explanation: Explanation, estimates: Mapping[str, Estimate] | None = None
) -> None:
    page.heading("The learned graph")
    if len(explanation.effects) <= MOST_NODES and len(explanation.edges) <= MOST_EDGES:
        picture = draw_graph(explanation)
        reading = "An arrow runs from a cause to what it affects one step later."
    else:
        picture = draw_matrix(explanation)
        reading = "A square marks a cause (column) of an effect one step later (row)."
    for_control = bool({REWARD, TERMINATED} & set(explanation.effects))
    marks = (
        "The states that a policy needs (s_min) are blue. The change factors θ enter the "
        "mechanisms that differ between domains, which are marked in orange."
        if for_control
        else "The mechanisms that changed are marked in orange."
    )
    page.figure(picture, f"{reading} {marks}")
    page.table(mechanisms(explanation, 3 + for_control))
    if not explanation.factor_names or not (for_control or len(explanation.domains) > 2):
        return
    page.heading("Change factors")
    targets = " Orange marks each target's estimate, with two standard deviations each way."
    page.figure(
        draw_factors(explanation, estimates or {}),
        "θ for each domain, in standard deviations over the domains that it was learned from. Its "
        f"sign is arbitrary, and the shaded band is their range.{targets if estimates else ''}",
    )


def mechanisms(explanation: Explanation, columns: int) -> Table:
    rows = []
    for effect in explanation.effects:
        needed = ("yes" if effect in explanation.needed_states else "no") * (
            effect in explanation.states
        )
        causes = ", ".join(explanation.parents.get(effect, ())) or "nothing"
        rows.append([effect, causes, explanation.finding(effect), needed][:columns])
    header = ["Effect", "Depends on", "Differs between domains", "A policy needs it"]
    return Table(header[:columns], rows, columns)


@drawing
def draw_graph(explanation: Explanation) -> Figure:
    causes, effects = _causes(explanation), explanation.effects
    rows = max(len(causes), len(effects))
    figure = Figure(figsize=(0.8 * WIDTH, 0.46 * (rows + 1)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.65, 1.95), ylim=(rows - 0.4, -1.3))
    axes.set_axis_off()

    def node(name: str, x: float, y: float, side: str, changed: bool = False) -> Any:
        needed = name in explanation.needed_states
        box = {
            "boxstyle": "round,pad=0.45",
            "facecolor": BLUE if needed else "white",
            "edgecolor": ORANGE if changed else BLUE if needed else QUIET,
            "linewidth": 2.5 if changed else 1,
        }
        colour = "white" if needed else None
        return axes.text(x, y, shortened(name), ha=side, va="center", color=colour, bbox=box)

    def arrow(start: Any, end: Any, colour: str, rightwards: bool = True) -> None:
        style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 6, "shrinkB": 7, "linewidth": 1.2}
        leaves, arrives = (int(rightwards), 0.5), (1 - rightwards, 0.5)
        axes.annotate("", arrives, leaves, xycoords=end, textcoords=start, arrowprops=style)

    before = {name: node(name, 0, row, "right") for row, name in enumerate(causes)}
    after = {
        name: node(name, 1, row, "left", name in explanation.changes)
        for row, name in enumerate(effects)
    }
    spare = set(explanation.states) - set(explanation.needed_states or explanation.states)
    for cause, effect in sorted(explanation.edges):
        arrow(before[cause], after[effect], "#c3cad4" if effect in spare else QUIET)
    if changed := [name for name in effects if name in explanation.changes]:
        circle = {"boxstyle": "circle,pad=0.4", "color": ORANGE}
        middle = float(np.mean([effects.index(name) for name in changed]))
        theta = axes.text(1.85, middle, "θ", color="white", size=12, va="center", bbox=circle)
        for name in changed:
            arrow(theta, after[name], ORANGE, rightwards=False)
    axes.text(0, -0.9, "step t", ha="right", color=QUIET)
    axes.text(1, -0.9, "step t + 1", ha="left", color=QUIET)
    return figure


@drawing
def draw_matrix(explanation: Explanation) -> Figure:
    causes, effects = _causes(explanation), explanation.effects
    figure = Figure(figsize=(0.24 * (len(causes) + 1), 0.24 * len(effects)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1, len(causes) + 1), ylim=(len(effects), -1))
    edges = [(causes.index(cause), effects.index(effect)) for cause, effect in explanation.edges]
    changed = [(len(causes), effects.index(effect)) for effect in explanation.changes]
    for points, colour in ((edges, QUIET), (changed, ORANGE)):
        axes.plot(*np.reshape(sorted(points), (-1, 2)).T, "s", color=colour, markersize=8)
    axes.set_xticks(range(len(causes) + 1), [*map(shortened, causes), "θ"], rotation=90)
    axes.set_yticks(range(len(effects)), map(shortened, effects))
    labels = [*axes.get_xticklabels()[:-1], *axes.get_yticklabels()]
    for name, label in zip([*causes, *effects], labels, strict=True):
        if name in explanation.needed_states:
            label.set(color=BLUE, weight="bold")
    return figure


@drawing
def draw_factors(explanation: Explanation, estimates: Mapping[str, Estimate]) -> Figure:
    names = [*explanation.change_factors, *estimates]
    sources = explanation.factor_table
    figure, axes = panels(len(explanation.factor_names), 1 + 0.24 * len(names), sharey=True)
    for index, panel in enumerate(axes):
        panel.axvspan(sources[:, index].min(), sources[:, index].max(), color=BLUE, alpha=0.07)
        panel.plot(sources[:, index], range(len(sources)), "o", color=BLUE)
        for row, (values, spread) in enumerate(estimates.values(), len(sources)):
            panel.errorbar(values[index], row, xerr=2 * spread[index], fmt="D", color=ORANGE)
        use = "the policy reads it" if explanation.minimal_factors[index] else "not in θ_min"
        panel.set_title(
            explanation.factor_names[index] + f" ({use})" * bool(explanation.needed_states)
        )
        panel.set_yticks(range(len(names)), map(shortened, names))
        panel.set_ylim(len(names) - 0.5, -0.5)
    return figure


def _causes(explanation: Explanation) -> list[str]:
    parents = [cause for causes in explanation.parents.values() for cause in causes]
    return list(dict.fromkeys([*explanation.states, *explanation.actions, *parents]))
