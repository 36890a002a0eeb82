"""The report of a stream of tasks."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shiftrl.experiments.stream_cells import BySeed, Results
from shiftrl.experiments.text import counted
from shiftrl.report.figures import add_legend, colours, drawing, panels
from shiftrl.report.page import Page
from shiftrl.report.tables import Table, number, percentage


def design(lives: Results) -> str:
    return counted(len(lives.lives[0]), "task")


def opening(lives: Results) -> dict[str, list[str]]:
    (first, ours), *others = ((one, lives.regret(one).sum(1).mean()) for one in lives.methods)
    shares = [f"The regret of {first} is {ours / its:.2f} of that of {one}." for one, its in others]
    return {"How the methods did": shares}


def add_sections(page: Page, lives: Results) -> None:
    page.heading("Task by task")
    page.figure(_draw(lives), "Means over the seeds. The bands are their range.")
    page.table(_task_table(lives), f"Mean returns after learning, and what {lives.methods[0]} did.")
    page.heading("The whole stream")
    table = _summary_table(lives)
    page.table(
        table,
        "Means over the seeds, with the worst seed in brackets. Shares are of the way from random "
        "actions to the best that any method learned in a task. Forward transfer is the share on "
        "meeting a task. Forgetting is the most that any task lost by the end, met again unnamed.",
    )
    table.export(lives.folder.path / "tables", "stream")


def _summary_table(lives: Results) -> Table:
    def entry(values: np.ndarray, worst: Callable, shown: Callable[[float], str]) -> str:
        return f"{shown(values.mean())} ({shown(worst(values))})"

    rows = []
    for method in lives.methods:
        learned = lives.share(method, "learned")
        rows.append(
            [
                method,
                entry(lives.regret(method).sum(1), max, number),
                entry(learned.min(1), min, percentage),
                entry(lives.share(method, "first")[:, 1:].mean(1), min, percentage),
                entry((learned - lives.share(method, "last")).max(1), max, percentage),
                entry(lives.of(method, "samples").sum(1), max, "{:,.0f}".format),
            ]
        )
    return Table(
        ["Method", "Regret", "Worst task", "Forward transfer", "Forgetting", "Samples"], rows
    )


def _task_table(lives: Results) -> Table:
    outcomes = lives.of(lives.methods[0], "outcome").T
    returns = np.array([lives.of(method, "learned").mean(0) for method in lives.methods]).T
    rows = [
        [
            visit.task,
            ", ".join(dict.fromkeys(did)),
            *(number(one, np.abs(returns).max()) for one in row),
        ]
        for visit, did, row in zip(lives.lives[0], outcomes, returns, strict=True)
    ]
    return Table(["Task", "Outcome", *lives.methods], rows, labels=2)


@drawing
def _draw(lives: Results) -> Figure:
    curves: dict[str, Callable[[str], BySeed]] = {
        "return on meeting the task": lambda method: lives.of(method, "first"),
        "return after learning it": lambda method: lives.of(method, "learned"),
        "return after the whole stream": lambda method: lives.of(method, "last"),
        "regret so far": lambda method: lives.regret(method).cumsum(1),
        "samples so far": lambda method: lives.of(method, "samples").cumsum(1),
    }
    palette, (figure, axes) = colours(lives.methods), panels(len(curves))
    for panel, (title, curve) in zip(axes, curves.items(), strict=True):
        for method, colour in palette.items():
            values = curve(method)
            tasks = np.arange(values.shape[1]) + 1
            panel.plot(tasks, values.mean(0), "o-", color=colour, markersize=3.5)
            panel.fill_between(tasks, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0)
        panel.set(title=title, xlabel="task")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, palette)
    return figure
