"""Experiments: TOML specs, and a runner that resumes them."""

from shiftrl.experiments.cluster import RayCluster
from shiftrl.experiments.folder import CellsFailedError
from shiftrl.experiments.loading import load
from shiftrl.experiments.runner import run
from shiftrl.experiments.workers import LocalWorkers

__all__ = ["CellsFailedError", "LocalWorkers", "RayCluster", "load", "run"]
