"""What the runner asks of any pool of workers."""

import os
import traceback
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, final

from shiftrl._errors import ShiftRLError

Job = Callable[[Path, Path], None]
"""Fills its first folder with a cell's files. The second keeps checkpoints between attempts."""


@final
@dataclass(frozen=True)
class Task:
    name: str
    job: Job
    draft: Path
    checkpoints: Path


@final
@dataclass(frozen=True)
class Progress:
    name: str
    stage: str
    done: int = 0
    total: int | None = None


@final
@dataclass(frozen=True)
class Finished:
    name: str


@final
@dataclass(frozen=True)
class Failed:
    name: str
    cause: str
    details: str = ""

    @classmethod
    def of(cls, name: str, error: BaseException) -> "Failed":
        return cls(name, cause_of(error), "".join(traceback.format_exception(error)))


Event = Progress | Finished | Failed


class Pool(Protocol):
    def run(self, tasks: Sequence[Task], cells: int) -> Generator[Event, None, None]:
        """Run `tasks`, out of `cells` in the whole experiment. Closing the generator stops them."""


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, ShiftRLError) else f"{type(error).__name__}: {error}"


def prepare_worker(threads: int) -> None:
    """Call before importing JAX, which otherwise starts a thread for every core."""
    os.environ["PJRT_NPROC"] = os.environ["NUMBA_NUM_THREADS"] = str(threads)
    # This level compiles about a third sooner, and the programs run as fast.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    # Otherwise the first worker would take most of a GPU's memory for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
