"""The same cells on a Ray cluster. Code goes out and files come back through Ray itself."""

import logging
import os
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import final

import cloudpickle

from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl.experiments.folder import PACKAGES, installed_versions
from shiftrl.experiments.imports import own_modules
from shiftrl.experiments.jobs import Event, Failed, Finished, Task, prepare_worker

RETRIES = 3


@final
@dataclass(frozen=True)
class RayCluster:
    """A running cluster, on which each cell takes `cpus` cores and `gpus` GPUs, or a part of one.

    A cell whose worker is lost starts again elsewhere, up to `RETRIES` times.
    """

    address: str
    cpus: int = 1
    gpus: float = 0.0

    def __post_init__(self) -> None:
        meant = os.environ.get("RAY_ADDRESS") if self.address == "auto" else None
        if (meant or self.address) in (None, "", "local"):  # Ray would start a cluster of its own.
            raise InputError("give the address of a running Ray cluster, or use local workers")
        if self.cpus < 1:
            raise InputError(f"cpus must be at least 1, got {self.cpus}")
        if self.gpus < 0 or (self.gpus > 1 and self.gpus % 1):
            raise InputError(f"gpus must be a whole number or between 0 and 1, got {self.gpus}")

    def run(self, tasks: Sequence[Task], cells: int) -> Generator[Event, None, None]:
        try:
            import ray
        except ModuleNotFoundError as error:
            raise InputError('Ray is not installed: pip install "shiftrl[ray]"') from error

        runtime = {
            "py_modules": [str(path) for path in (Path(__file__).parents[1], *own_modules())],
            "env_vars": {"JAX_PLATFORMS": "" if self.gpus else "cpu"},
            "excludes": ["__pycache__"],
        }
        try:
            connection = ray.init(self.address, runtime_env=runtime, logging_level=logging.WARNING)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot use Ray at {self.address!r}: {error}") from error
        with connection:
            # Ray's own retries have no limit for a task that runs out of memory.
            perform = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_retries=0)(_perform)
            versions, pending = installed_versions(), {}

            def submit(task: Task, retries: int) -> None:
                job = cloudpickle.dumps(task.job)
                pending[perform.remote(task.name, job, self.cpus, versions)] = task, retries

            for task in tasks:
                submit(task, RETRIES)
            while pending:
                (ready,), _ = ray.wait(list(pending))
                task, retries = pending.pop(ready)
                try:
                    outcome = ray.get(ready)
                except ray.exceptions.RayError as error:
                    if retries:
                        submit(task, retries - 1)
                        continue
                    outcome = Failed.of(task.name, error)
                if isinstance(outcome, Failed):
                    yield outcome
                    continue
                for name, content in outcome.items():
                    write_atomically(task.draft / name, content)
                yield Finished(task.name)


def _perform(
    name: str, job: bytes, cpus: int, versions: dict[str, str]
) -> dict[str, bytes] | Failed:
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        try:
            _require(versions)
            prepare_worker(cpus)
            cloudpickle.loads(job)(draft, Path(scratch, "checkpoints"))
        except (Exception, SystemExit) as error:
            return Failed.of(name, error)
        files = [file for file in draft.rglob("*") if file.is_file()]
        return {file.relative_to(draft).as_posix(): file.read_bytes() for file in files}


def _require(versions: dict[str, str]) -> None:
    """The run records the runner's versions, so they must be the ones that did the work."""
    here = installed_versions()
    for package in PACKAGES:
        if package != "shiftrl" and here.get(package) != versions.get(package):
            raise InputError(
                f"the cluster has {package} {here.get(package)}, "
                f"but the runner has {versions.get(package)}; install the same on both"
            )
