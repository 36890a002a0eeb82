"""Figures and tables of how the methods of a transfer run did."""

from collections.abc import Callable
from itertools import product
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from shiftrl.experiments import statistics
from shiftrl.experiments.results import Results
from shiftrl.report.figures import add_legend, colours, drawing, panels, shortened
from shiftrl.report.page import Picture
from shiftrl.report.tables import Table, number, percentage

MARKS = {-1: " ●", 1: " ○", 0: "", None: ""}


def scale_of(results: Results) -> float:
    """The size of the returns, which sets one number of decimals for all of them."""
    scores = [score for record in results.records.values() for score in record.scores]
    return max(abs(float(np.mean(score.returns))) for score in scores)


def gap_closed(results: Results, method: str, target: str) -> float | None:
    """The share of the way from pooled to oracle, if both ran and there is a clear gap."""
    labels = (method, results.named("pooled") or "", results.named("oracle") or "")
    samples = [results.sample(label, target, results.spec.main_budget) for label in labels]
    return statistics.gap_closed(*samples) if all(map(len, samples)) else None


def mean_table(results: Results) -> Table:
    scale = scale_of(results)

    def entry(method: str, target: str, budget: int) -> str:
        sample = results.sample(method, target, budget)
        spread = f" ± {number(sample.std(ddof=1), scale)}" if len(sample) > 1 else ""
        mark = statistics.compare(
            results.returns(method, target, budget),
            results.returns(results.reference, target, budget),
        )
        return f"{number(sample.mean(), scale)}{spread}{MARKS[mark]}"

    return _table(results, entry)


def interquartile_table(results: Results) -> Table:
    scale = scale_of(results)

    def entry(method: str, target: str, budget: int) -> str:
        interval = statistics.interquartile_mean(results.sample(method, target, budget))
        return "{} [{}, {}]".format(*(number(value, scale) for value in interval))

    return _table(results, entry)


def gap_table(results: Results) -> Table | None:
    """The share of the gap that each method closes, in the targets that have a clear gap."""
    yardsticks = results.named("pooled"), results.named("oracle")
    methods = [method for method in results.methods if method not in yardsticks]
    shares = {}
    for target in results.spec.targets:
        row = [gap_closed(results, method, target) for method in methods]
        if any(share is not None for share in row):
            shares[target] = np.array(row, float)
    if not shares:
        return None
    rows = [*shares.items(), ("Mean", np.mean(list(shares.values()), 0))]
    return Table(
        ["Target", *methods],
        [[name, *("–" if np.isnan(one) else percentage(one) for one in row)] for name, row in rows],
    )


def cost_table(results: Results) -> Table:
    rows = []
    for method in results.methods:
        records = results.of(method)
        scores = [score for record in records for score in record.scores]
        rows.append(
            [
                method,
                str(len({record.seed for record in records})),
                f"{np.mean([record.source_samples for record in records]):,.0f}",
                f"{max(score.target_samples for score in scores):,}",
                f"{np.median([record.fit_seconds for record in records]):,.1f}",
                f"{np.median([score.adapt_seconds for score in scores]):,.3f}",
            ]
        )
    header = ["Method", "Seeds", "Source samples", "Most target samples", "Fit (s)", "Adapt (s)"]
    return Table(header, rows)


@drawing
def draw_returns(results: Results) -> Figure:
    methods, budget = results.methods, results.spec.main_budget
    figure, axes = panels(len(results.spec.targets), 1 + 0.3 * len(methods), sharey=True)
    for panel, target in zip(axes, results.spec.targets, strict=True):
        for row, (method, colour) in enumerate(colours(methods).items()):
            sample = results.sample(method, target, budget)
            if len(sample):
                centre, low, high = statistics.interquartile_mean(sample)
                panel.plot(sample, np.full(len(sample), row), ".", color=colour, alpha=0.35)
                panel.plot([low, high], [row, row], color=colour, linewidth=7, alpha=0.45)
                panel.plot(centre, row, "|", color=colour, markersize=14, markeredgewidth=2.5)
        panel.set_yticks(range(len(methods)), map(shortened, methods))
        panel.set(title=shortened(target), xlabel="return", ylim=(len(methods) - 0.5, -0.5))
        panel.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def draw_budgets(results: Results) -> Picture:
    points = {budget: (results, budget) for budget in sorted(results.spec.budgets)}
    return _draw_against(results, points, "target transitions")


def draw_source_budgets(results: Results) -> Picture:
    budget = results.spec.main_budget
    points = {each.source_budget or 0: (each, budget) for each in results.by_source_budget}
    return _draw_against(results, points, "source transitions")


@drawing
def _draw_against(results: Results, points: dict[int, tuple[Results, int]], label: str) -> Figure:
    """Each place on the axis has its results, and the target budget to read them at."""
    palette = colours(results.methods)
    figure, axes = panels(len(results.spec.targets), 3.4)
    for panel, target in zip(axes, results.spec.targets, strict=True):
        for method, colour in palette.items():
            found = {
                place: statistics.interquartile_mean(sample)
                for place, (each, budget) in points.items()
                if len(sample := each.sample(method, target, budget))
            }
            if found:
                centre, low, high = np.transpose(list(found.values()))
                panel.plot(list(found), centre, "o-", color=colour, markersize=3.5)
                panel.fill_between(list(found), low, high, color=colour, alpha=0.15, linewidth=0)
        panel.set(title=shortened(target), xlabel=label, xscale="log")
        panel.set_xticks(list(points), map(EngFormatter(sep=""), points))
        panel.minorticks_off()
    axes[0].set_ylabel("return")
    add_legend(figure, palette)
    return figure


def source_budget_table(results: Results) -> Table:
    scale, rows = scale_of(results), []
    for target, each in product(results.spec.targets, results.by_source_budget):
        seeds = (each.returns(name, target, each.spec.main_budget) for name in results.methods)
        entries = [
            f"{number(fmean(found), scale)} ({number(min(found), scale)})" if found else "–"
            for found in (list(by_seed.values()) for by_seed in seeds)
        ]
        rows.append([target, f"{each.source_budget:,}", *entries])
    return Table(["Target", "Source budget", *results.methods], rows)


def learning_curves(results: Results) -> dict[str, list[np.ndarray]]:
    """For each method that learns on the sources, each seed's steps and mean returns."""
    curves: dict[str, list[np.ndarray]] = {}
    for record in results.records.values():
        if record.curve is not None and record.scores[0].budget is not None:
            points = np.array([record.curve.steps, np.mean(record.curve.returns, 1)])
            curves.setdefault(record.method, []).append(points)
    return curves


@drawing
def draw_learning(results: Results) -> Figure:
    figure, (panel,) = panels(1, 3.6)
    palette, curves = colours(results.methods), learning_curves(results)
    for method, seeds in curves.items():
        steps, colour = seeds[0][0], palette[method]
        returns = np.array([np.interp(steps, *seed) for seed in seeds])
        panel.plot(steps, returns.mean(0), "o-", color=colour, markersize=3.5)
        panel.fill_between(steps, returns.min(0), returns.max(0), color=colour, alpha=0.15, lw=0)
    panel.set(xlabel="training steps, all sources together", ylabel="return on the sources")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure, {method: palette[method] for method in curves})
    return figure


def _table(results: Results, entry: Callable[[str, str, int], str]) -> Table:
    rows = [
        [
            target,
            f"{budget:,}",
            *(
                entry(method, target, budget) if results.scores(method, target, budget) else "–"
                for method in results.methods
            ),
        ]
        for target in results.spec.targets
        for budget in sorted(results.spec.budgets)
    ]
    return Table(["Target", "Budget", *results.methods], rows)
