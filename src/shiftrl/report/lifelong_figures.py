"""The figures of a lifelong run, each for one scenario."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shiftrl.experiments.lifelong_cells import Results
from shiftrl.report.figures import INK, add_legend, colours, drawing, panels, shortened

_POINTS = 80


@drawing
def draw_overview(results: Results, scenario: str) -> Figure:
    """Return against task and against episode, and regret where the optimum is known."""
    first, palette = results.spec.scenarios[scenario].first_scored, _palette(results, scenario)
    optimal = results.optimal(scenario, next(iter(palette)))
    figure, axes = panels(2 if optimal is None else 3, 3.9)
    tasks = np.arange(results.spec.scenarios[scenario].length) + 1
    for method, colour in palette.items():
        returns, best = results.returns(scenario, method), results.optimal(scenario, method)
        _band(axes[0], tasks, returns.mean(axis=2), colour, marker=".")
        _band(axes[1], *_binned(returns[:, first:].mean(axis=1)), colour)
        if optimal is not None and best is not None:
            regret = (best[:, first:, None] - returns[:, first:]).mean(axis=1).cumsum(axis=1)
            _band(axes[2], *_binned(regret), colour)
    if optimal is not None:
        axes[0].plot(tasks, optimal.mean(axis=0), "--", color=INK, linewidth=1)
        axes[1].axhline(optimal[:, first:].mean(), linestyle="--", color=INK, linewidth=1)
        axes[2].set(title="Regret in a task", xlabel="episode", ylabel="cumulative regret")
    axes[0].set(title="Return against task", xlabel="task", ylabel="discounted return")
    axes[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[1].set(title="Return against episode", xlabel="episode")
    add_legend(figure, palette)
    return figure


@drawing
def draw_single_tasks(results: Results, scenario: str) -> Figure:
    palette, length = _palette(results, scenario), results.spec.scenarios[scenario].length
    shown = sorted({0, min(1, length - 1), (2 * length) // 3, length - 1})
    figure, axes = panels(len(shown), 3.3, columns=4, sharey=True)
    for method, colour in palette.items():
        returns = results.returns(scenario, method)
        for panel, task in zip(axes, shown, strict=True):
            _band(panel, *_binned(returns[:, task]), colour)
            panel.set(title=f"Task {task + 1}", xlabel="episode")
    axes[0].set_ylabel("discounted return")
    add_legend(figure, palette)
    return figure


def tightenings(results: Results, scenario: str) -> dict[str, np.ndarray]:
    """The mean over seeds for each state, of the methods whose bound beats RMax's anywhere."""
    means = {
        method: np.mean([played.tightening for played in seeds.values()], axis=0)
        for method, seeds in results.played[scenario].items()
    }
    return {method: mean for method, mean in means.items() if mean.max() > 1e-9}


@drawing
def draw_bounds(results: Results, scenario: str) -> Figure:
    maps = tightenings(results, scenario)
    n_states, deepest = len(next(iter(maps.values()))), max(map(np.max, maps.values()))
    width = next(iter(results.truths[scenario].values())).width or math.isqrt(n_states - 1) + 1
    figure, axes = panels(len(maps), 2.4, columns=4)
    for panel, (method, tightening) in zip(axes, maps.items(), strict=True):
        cells = np.append(tightening, np.full(-n_states % width, np.nan)).reshape(-1, width)
        image = panel.imshow(cells, cmap="Blues", vmin=0, vmax=deepest, interpolation="nearest")
        panel.set(title=shortened(method), xticks=[], yticks=[])
        panel.spines[:].set_visible(True)
    figure.colorbar(image, ax=axes, label="below RMax's bound")
    return figure


def _palette(results: Results, scenario: str) -> dict[str, str]:
    palette = colours(results.spec.methods)
    return {method: palette[method] for method in palette if method in results.played[scenario]}


def _binned(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Episode numbers and `curves[seed, episode]`, averaged in bins."""
    bins = np.array_split(np.arange(curves.shape[1]), min(_POINTS, curves.shape[1]))
    means = np.transpose([curves[:, episodes].mean(axis=1) for episodes in bins])
    return np.array([episodes.mean() + 1 for episodes in bins]), means


def _band(panel: Axes, x: np.ndarray, curves: np.ndarray, colour: str, marker: str = "") -> None:
    """The mean over seeds, and one standard error on each side."""
    mean = curves.mean(axis=0)
    panel.plot(x, mean, color=colour, linewidth=1.4, marker=marker)
    if len(curves) > 1:
        error = curves.std(axis=0, ddof=1) / math.sqrt(len(curves))
        panel.fill_between(x, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
