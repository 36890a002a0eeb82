"""Running an experiment of any kind into its folder."""

import os
from pathlib import Path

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
    spec.check()
    with RunFolder.claim(Path(out), spec) as folder:
        spec.run(folder, pool or LocalWorkers())
    return folder
