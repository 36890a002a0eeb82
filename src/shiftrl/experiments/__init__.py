"""Experiments: TOML specs, and a runner that resumes them."""

from shiftrl.experiments.folder import CellsFailedError
from shiftrl.experiments.loading import load
from shiftrl.experiments.runner import run
from shiftrl.experiments.workers import LocalWorkers

__all__ = ["CellsFailedError", "LocalWorkers", "load", "run"]
