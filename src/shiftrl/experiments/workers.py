"""Worker processes on this machine.

They start from a command line and not through `multiprocessing`, which would import the caller's
script again and lose every running cell when one worker dies.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, final

import cloudpickle

from shiftrl._errors import InputError
from shiftrl._progress import listening
from shiftrl.experiments.jobs import Event, Failed, Finished, Progress, Task, prepare_worker

_SERVE = "from shiftrl.experiments.workers import serve; serve()"


@final
@dataclass(frozen=True)
class LocalWorkers:
    """`count` processes, each on its own share of the cores. None means one for each core."""

    count: int | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError(f"workers must be at least 1, got {self.count}")

    def run(self, tasks: Sequence[Task], cells: int) -> Generator[Event, None, None]:
        # Shares follow the whole experiment, not what is left of it: the number of threads can
        # change how floats round, and a resumed run must match an undisturbed one.
        cores = available_cores()
        count = min(self.count or len(cores), cells)
        shares = [cores[index % len(cores) :: count] for index in range(min(count, len(tasks)))]
        events: queue.SimpleQueue[tuple[_Worker, Event]] = queue.SimpleQueue()
        workers = [_Worker(share, events) for share in shares]
        waiting, unfinished = deque(tasks), len(tasks)
        try:
            for worker in workers:
                worker.begin(waiting.popleft())
            while unfinished:
                worker, event = events.get()
                yield event
                if not isinstance(event, Progress):
                    unfinished -= 1
                    if waiting:
                        worker.begin(waiting.popleft())
                    else:
                        worker.stop()
        finally:
            for worker in workers:
                worker.stop()


class _Worker:
    """One process, which keeps its compiled programs between tasks and is replaced if it dies."""

    def __init__(self, cores: list[int], events: queue.SimpleQueue) -> None:
        self._cores, self._events = cores, events
        self._process: Any = None

    def begin(self, task: Task) -> None:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            # OpenBLAS starts its threads on import, before the worker can confine itself.
            threads = {"OPENBLAS_NUM_THREADS": str(len(self._cores))}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, *map(str, self._cores)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C then reaches the runner alone.
            )
        message = task.name, cloudpickle.dumps(task)
        threading.Thread(target=self._attend, args=(self._process, message), daemon=True).start()

    def stop(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None

    def _attend(self, process: Any, message: tuple[str, bytes]) -> None:
        name, _ = message
        event: Event = Progress(name, "starting")
        try:
            _send(process.stdin, message)
            while isinstance(event, Progress):
                self._events.put((self, event))
                event = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            event = Failed(name, _cause_of_death(process.wait()))
        self._events.put((self, event))


def available_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def serve() -> None:
    """Run the tasks that arrive on standard input, and end as soon as the runner does."""
    cores = [int(core) for core in sys.argv[1:]]
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    prepare_worker(len(cores))
    # The pipes move aside, so that an environment which prints or reads cannot disturb them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()

    def receive() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=receive, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            _perform(*inbox.get(), replies)
    os._exit(0)


def _perform(name: str, pickled: bytes, replies: IO[bytes]) -> None:
    outcome: Event = Finished(name)
    try:
        task = pickle.loads(pickled)
        with listening(lambda *progress: _send(replies, Progress(name, *progress))):
            task.job(task.draft, task.checkpoints)
    except (Exception, SystemExit) as error:
        outcome = Failed.of(name, error)
    sys.stdout.flush()
    _send(replies, outcome)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _cause_of_death(status: int) -> str:
    if status >= 0:
        return f"its worker exited with status {status}"
    hint = ", perhaps for want of memory; try fewer workers" if -status == signal.SIGKILL else ""
    return f"its worker was ended by signal {-status}{hint}"
