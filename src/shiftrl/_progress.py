"""Progress of long work: the library announces it, and a listener decides how to show it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str, int, int], None]
"""Called with the stage's name, the parts that are done, and the parts in all."""

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of the enclosed work to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def shown_on_terminal() -> Iterator[None]:
    """Draw a bar for the enclosed work, unless someone listens already or no one can see it."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if _listener.get() is not None or not console.is_terminal:
        yield
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task("starting", total=None)

        def draw(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)

        with listening(draw):
            yield


def track(items: Sequence[Item], stage: str) -> Iterator[Item]:
    """Yield `items`, announcing each as a part of `stage`."""
    listener = _listener.get()
    for done, item in enumerate(items):
        if listener is not None:
            listener(stage, done, len(items))
        yield item
