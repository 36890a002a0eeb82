import csv
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

from shiftrl import experiments
from shiftrl.experiments.jobs import Failed, Finished

SPEC = """
environment = "toys:Levers"
methods = ["toys:Taster", "toys:Stubborn"]
seeds = 2
episodes = 3

[sources]
left = { best = 0 }
right = { best = 1 }

[targets]
new = { best = 1 }
"""


class InProcess:
    """A pool that starts no process, and remembers what it ran."""

    def __init__(self):
        self.ran = []

    def run(self, tasks, cells):
        for task in tasks:
            self.ran.append(task.name)
            try:
                task.job(task.draft, task.checkpoints)
            except Exception as error:
                yield Failed.of(task.name, error)
            else:
                yield Finished(task.name)


class Project:
    """A user's folder, with toys.py beside spec.toml."""

    def __init__(self, path):
        self.path, self.spec, self.out = path, path / "spec.toml", path / "out"
        self.pool = InProcess()
        shutil.copy(Path(__file__).with_name("toys.py"), path)
        self.spec.write_text(SPEC)

    def edit(self, old, new):
        text = self.spec.read_text()
        assert old in text
        self.spec.write_text(text.replace(old, new, 1))

    def add(self, tables):
        self.spec.write_text(f"{self.spec.read_text()}\n{tables}\n")

    def run(self, **overrides):
        experiments.run(experiments.load(self.spec, **overrides), self.out, pool=self.pool)
        return self.rows()

    def rows(self):
        return list(csv.DictReader((self.out / "results.csv").read_text().splitlines()))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Project(tmp_path)
    sys.modules.pop("toys", None)
    gymnasium.registry.pop("Levers-v0", None)
