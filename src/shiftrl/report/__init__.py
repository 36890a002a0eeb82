"""Results as figures, tables and one self-contained HTML page."""

import os


def write_report(path: str | os.PathLike[str]) -> list[str]:
    """Write report.html from the results stored in a run's folder. Returns its opening lines."""
    from shiftrl.report.run import write  # The other reports need no experiment.

    return write(path)
