"""Running an experiment of any kind into its folder."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType

from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.jobs import Pool
from shiftrl.experiments.loading import Source, load
from shiftrl.experiments.spec import Experiment
from shiftrl.experiments.workers import LocalWorkers


def run(
    experiment: Experiment | Source, out: str | os.PathLike[str], *, pool: Pool | None = None
) -> RunFolder:
    """Run whatever `out` still lacks of an experiment, a preset, a TOML file or a mapping.

    If cells fail, the others are finished and stored before `CellsFailedError` is raised.
    """
    spec = experiment if isinstance(experiment, Experiment) else load(experiment)
    cells = cells_of(spec)
    cells.check(spec)
    with RunFolder.claim(Path(out), spec) as folder:
        try:
            folder.complete(cells.jobs(spec), pool or LocalWorkers())
        finally:
            cells.Results.read(folder).write_csv()
    return folder


def cells_of(spec: Experiment) -> ModuleType:
    """The module with the `check`, `jobs` and `Results` of a spec's kind. It may import JAX."""
    return import_module(f"shiftrl.experiments.{spec.kind}_cells")
