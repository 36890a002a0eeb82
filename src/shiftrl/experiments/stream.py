"""Stream experiments: one agent meets tasks with continuous states, one after another."""

from pathlib import Path
from typing import Any, final

from pydantic import Field, PositiveInt

from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.imports import checksums
from shiftrl.experiments.jobs import Pool
from shiftrl.experiments.spec import Distinct, Experiment, Name
from shiftrl.experiments.transfer import MAX_EPISODES, Arguments, cell_name


@final
class Spec(Experiment):
    """Each task lasts for so many `steps`. A method may stop learning sooner, and act."""

    methods: Distinct[Name] = Field(default=["adarl", "scratch", "fine-tune"])
    environment: str
    steps: PositiveInt
    episodes: int = Field(default=30, ge=1, le=MAX_EPISODES)
    arguments: Arguments = Field(default={})
    tasks: dict[Name, Arguments] = Field(min_length=2)

    def identity(self, method: str) -> dict[str, Any]:
        identity = super().identity(method)
        return identity | {
            "the order of tasks": list(self.tasks),
            "the checksum of module": checksums([identity]),
        }

    def started_methods(self, path: Path) -> list[str]:
        return [name for name in self.methods if any(path.glob(f"*/{cell_name(name, '*')}"))]

    def check(self) -> None:
        from shiftrl.experiments import stream_cells  # Reading a spec needs no JAX.

        stream_cells.check(self)

    def run(self, folder: RunFolder, pool: Pool) -> None:
        from shiftrl.experiments import stream_cells

        try:
            folder.complete(stream_cells.jobs(self), pool)
        finally:
            stream_cells.write_csv(folder)
