"""Results as figures, tables and one self-contained HTML page."""

import os
from importlib import import_module
from pathlib import Path


def write_report(path: str | os.PathLike[str]) -> list[str]:
    """Write report.html from the results stored in a run's folder. Returns its opening lines."""
    from shiftrl.experiments.folder import RunFolder

    folder = RunFolder.open(Path(path))
    return import_module(f"{__name__}.{folder.spec.kind}").write(folder)
