import csv
import os
import subprocess
import sys
import tomllib

import pytest

from shiftrl import cli, experiments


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


def test_a_run_leaves_results_a_report_and_agents(command, tmp_path):
    spec, out = tmp_path / "short.toml", tmp_path / "out"
    spec.write_text("steps = 1000\n" + command("presets", "moving-goal")[1])
    status, said = command("run", spec, "--out", out, "--seeds", 1, "--methods", "pooled")
    assert status == 0
    assert "In goal 0.5, pooled scores" in said

    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [(row["target"], row["budget"], row["target_samples"]) for row in rows] == [
        (f"goal {goal}", "50", "0") for goal in (-1.5, 0.5, 2.5)
    ]
    assert all(-200 * 6.5 < float(row["return"]) < 0 for row in rows)

    assert (out / "cells" / "pooled-seed-0" / "agent" / "agent.json").is_file()

    page = (out / "report.html").read_bytes()
    (out / "report.html").unlink()
    assert command("report", out)[0] == 0
    assert (out / "report.html").read_bytes() == page
