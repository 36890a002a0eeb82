"""Logs as people keep them, read into `Trajectories`.

A file becomes a table, its cells become steps, and steps are linked into transitions.
"""

from shiftrl.data.logs.reading import Logs, Source, is_log, read_log, read_logs
from shiftrl.data.logs.writing import write_logs

__all__ = ["Logs", "Source", "is_log", "read_log", "read_logs", "write_logs"]
