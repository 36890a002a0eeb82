import csv
import os
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from shiftrl import cli, experiments
from shiftrl.experiments.results import Results


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the CLI, and return its exit status or error message, and its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shiftrl", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr().out

    return run


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["presets"]])
def test_help_and_presets_import_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shiftrl.cli", *arguments],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "matplotlib", "numba", "scipy"}


def test_a_printed_preset_is_the_preset(command):
    assert "pendulum-gain" in command("presets")[1]
    status, text = command("presets", "moving-goal")
    assert status == 0
    copy = experiments.load({"name": "moving-goal", **tomllib.loads(text)})
    assert copy == experiments.load("moving-goal")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("presets moving_goal", "did you mean 'moving-goal'?"),
        ("run pendulum-gian --out out", "did you mean 'pendulum-gain'?"),
        ("run absent.toml --out out", "absent.toml does not exist"),
        ("run moving-goal --out out --methods poled", "did you mean 'pooled'?"),
        ("run moving-goal --out out --seeds 0", "seeds: input should be greater"),
        ("run moving-goal --out out --workers 0", "workers must be at least 1"),
        ("run moving-goal --out out --gpus 1", "--gpus go with --ray"),
        ("report .", "is not the folder of a run"),
    ],
)
def test_errors_are_one_line(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    error, _ = command(*arguments.split())
    assert error.startswith("error: ")
    assert message in error
    assert "\n" not in error
    assert not any(tmp_path.iterdir())


def test_ctrl_c_ends_a_run_quietly(command, tmp_path, monkeypatch):
    def interrupted(self, tasks, cells):
        raise KeyboardInterrupt

    monkeypatch.setattr(experiments.LocalWorkers, "run", interrupted)
    assert command("run", "moving-goal", "--out", tmp_path, "--methods", "pooled") == (130, "")


def test_the_manuals_own_method_runs_beside_a_built_in_one(command, blocks, tmp_path, monkeypatch):
    (method,) = (block for block in blocks("experiments.md") if block.startswith("import numpy"))
    (tmp_path / "nearest.py").write_text(method)
    monkeypatch.setattr(sys, "path", list(sys.path))
    spec, out = tmp_path / "short.toml", tmp_path / "out"
    spec.write_text("steps = 300_000\n" + command("presets", "moving-goal")[1])
    options = "--seeds 1 --workers 1 --methods pooled,nearest:NearestSource"
    status, said = command("run", spec, "--out", out, *options.split())
    assert status == 0
    assert "In goal 0.5, pooled scores" in said

    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["target_samples"] for row in rows] == ["0"] * 3 + ["50"] * 3
    pooled, nearest = np.reshape([float(row["return"]) for row in rows], (2, 3))
    assert nearest.mean() > pooled.mean()

    seen = np.random.default_rng(0).uniform(-2, 2, (20, 2))
    results = Results.open(out)
    actions, _ = results.policy("goal 0.5").predict(seen)
    np.testing.assert_array_equal(actions, results.agent().policy.predict(seen)[0])

    page = (out / "report.html").read_bytes()
    (out / "report.html").unlink()
    assert command("report", out)[0] == 0
    assert (out / "report.html").read_bytes() == page
