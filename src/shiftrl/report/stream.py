"""The report of a stream of tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shiftrl._errors import InputError
from shiftrl.experiments import stream_cells
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.stream_cells import Visit
from shiftrl.experiments.text import counted
from shiftrl.report.figures import add_legend, colours, drawing, panels
from shiftrl.report.page import Page
from shiftrl.report.tables import Table, number, percentage

BySeed = Float[np.ndarray, "seeds tasks"]


@final
@dataclass(frozen=True)
class Lives:
    """A task's way runs from random actions to the best that any method learned at that seed."""

    lives: list[list[Visit]]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(life[0].method for life in self.lives))

    def of(self, method: str, column: str) -> BySeed:
        own = (life for life in self.lives if life[0].method == method)
        return np.array([[getattr(visit, column) for visit in life] for life in own])

    def best(self, method: str) -> BySeed:
        def at(seed: int) -> np.ndarray:
            alike = (life for life in self.lives if life[0].seed == seed)
            return np.max([[visit.learned for visit in life] for life in alike], axis=0)

        return np.array([at(seed) for seed in self.of(method, "seed")[:, 0]])

    def share(self, method: str, column: str) -> BySeed:
        random = self.of(method, "random")
        return (self.of(method, column) - random) / (self.best(method) - random).clip(1e-9)

    def regret(self, method: str) -> BySeed:
        """What learning lost against the best, and then the learned policy for the steps left."""
        episodes, lifetime = self.of(method, "episodes"), self.of(method, "lifetime")
        earned = self.of(method, "earned") + (lifetime - episodes) * self.of(method, "learned")
        return lifetime * self.best(method) - earned


def write(folder: RunFolder) -> list[str]:
    spec, lives = folder.spec, Lives(stream_cells.read(folder))
    if not lives.lives:
        raise InputError(f"{folder.path} has no finished cells to report on yet")
    design = f"{counted(len(lives.lives[0]), 'task')}, {counted(spec.seeds, 'seed')}"
    page = Page(spec.name, " · ".join(filter(None, [spec.description, design])))
    sentences = [f"{cell} failed: {cause}" for cell, cause in folder.failures().items()]
    if len(lives.lives) < len(spec.methods) * spec.seeds:
        sentences.append("Results are missing. Run the same command again to add them.")
    first, *others = lives.methods
    for other in others:
        ratio = lives.regret(first).sum(1).mean() / lives.regret(other).sum(1).mean()
        sentences.append(f"The regret of {first} is {ratio:.2f} of that of {other}.")
    page.summary(sentences)

    page.heading("Task by task")
    page.figure(_draw(lives), "Means over the seeds. The bands are their range.")
    page.table(_task_table(lives), f"Mean returns after learning, and what {first} did.")
    page.heading("The whole stream")
    table = _summary_table(lives)
    page.table(
        table,
        "Means over the seeds, with the worst seed in brackets. Shares are of the way from random "
        "actions to the best that any method learned in a task. Forward transfer is the share on "
        "meeting a task. Forgetting is the most that any task lost by the end, met again unnamed.",
    )
    table.export(folder.path / "tables", "stream")
    page.listing("The resolved spec", folder.spec_text())
    stream_cells.write_csv(folder)
    page.write(folder.path / "report.html")
    return sentences


def _summary_table(lives: Lives) -> Table:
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


def _task_table(lives: Lives) -> Table:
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
def _draw(lives: Lives) -> Figure:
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
