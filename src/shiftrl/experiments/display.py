"""A run's progress: bars on a terminal, and one line for each cell wherever the output goes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from shiftrl.experiments.jobs import Event, Failed, Progress
from shiftrl.experiments.text import counted


@contextmanager
def showing(stored: int, cells: int) -> Iterator[Callable[[Event], None]]:
    """A function that shows events, for a run that has `stored` of its `cells` already."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    resuming = f"Resuming: {stored} of {cells} cells are stored already."
    console.print(resuming if stored else f"Running {counted(cells, 'cell')}.")
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    overall = bars.add_task("all cells", total=cells, completed=stored)
    running: dict[str, tuple[progress.TaskID, float]] = {}
    ended = stored

    def show(event: Event) -> None:
        nonlocal ended
        if isinstance(event, Progress):
            if event.name not in running:
                running[event.name] = bars.add_task(event.name, total=None), time.monotonic()
            bar, description = running[event.name][0], f"{event.name}: {event.stage}"
            bars.update(bar, description=description, completed=event.done, total=event.total)
            return
        ended += 1
        line = f"[{ended}/{cells}] {event.name} {'failed' if isinstance(event, Failed) else 'done'}"
        if event.name in running:
            bar, began = running.pop(event.name)
            bars.remove_task(bar)
            line += f" ({time.monotonic() - began:.0f} s)"
        bars.advance(overall)
        console.print(line)

    with bars:
        yield show
