"""The manual's quick examples. Those that train are run beside the tests that share their fits."""

import sys
import tomllib
from pathlib import Path

import pytest

from shiftrl import experiments
from shiftrl.experiments.runner import cells_of

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_the_tabular_examples_run(blocks):
    names = {}
    for block in blocks("lifelong.md", "python", "## Tables"):
        exec(block, names)
    assert names["result"].returns.shape == (3, 500)
    assert names["agent"].tasks_seen == 1


def test_every_spec_in_the_manual_and_the_examples_passes_its_checks(blocks):
    Path("carts.py").write_text(blocks("reference/specs.md", "python")[0])
    transfer, settings, tabular = map(tomllib.loads, blocks("reference/specs.md", "toml"))
    sources = [transfer, transfer | settings, tabular, *ROOT.glob("examples/*.toml")]
    assert len(sources) == 6
    for spec in map(experiments.load, sources):
        cells_of(spec).check(spec)
