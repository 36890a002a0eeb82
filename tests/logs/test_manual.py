"""The manual page from logs to a policy, and then the two commands on the files that it leaves."""

import io
import json
import re
import shlex
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shiftrl
from shiftrl import InputError
from shiftrl.cli import app

PAGE = Path(__file__).parents[2] / "docs" / "first-run.md"


def run(command):
    with redirect_stdout(io.StringIO()) as printed:
        app(shlex.split(command)[1:], standalone_mode=False)
    return printed.getvalue()


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """The page's folder, its Python names, and each promised line with what was printed."""
    folder, names, promises = tmp_path_factory.mktemp("manual"), {}, []
    with chdir(folder):
        for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text("utf-8"), re.S):
            if language == "python":
                exec(block, names)
            elif language == "sh":
                printed = run(block)
            else:
                promises += [(line, printed) for line in block.splitlines()]
    return folder, names, promises


@pytest.fixture
def names(manual, monkeypatch):
    monkeypatch.chdir(manual[0])
    return manual[1]


def test_the_page_runs_and_prints_what_it_says(manual):
    folder, _, promises = manual
    assert len(promises) == 3
    for line, printed in promises:
        assert line in printed
    assert "Verdict: interpolating" in (folder / "west-policy" / "report.html").read_text("utf-8")


def test_the_size_of_a_change_is_in_the_units_of_the_log(names):
    found = json.loads(Path("findings/explanation.json").read_text())
    assert (found["changed"], found["minimal_states"]) == (["level"], ["level"])
    widest = found["changes"]["level"]["differences"][0]
    assert (widest["first"], widest["second"]) == ("north", "south")
    # Their leaks differ by 0.14 of the level.
    levels = np.concatenate([log.observations[:, 0] for log in names["logs"].values()])
    assert widest["shift"] == pytest.approx(-0.14 * levels.mean(), rel=0.35)


def test_the_example_of_explain_runs(names, blocks, example, capsys):
    old, new = names["logs"]["north"], names["logs"]["south"]
    joined = shiftrl.Trajectories.concatenate([old, new])
    found = example(blocks("explain.md")[0], old_log=old, new_log=new, one_log=joined)["found"]
    assert found.changed == {"level"}
    (point,) = re.findall(r"\d+", capsys.readouterr().out.splitlines()[-1])
    assert int(point) == pytest.approx(len(old), abs=30)


def test_json_stands_alone_and_names_stay_text(names):
    table = pd.read_csv("tanks.csv").rename(columns={"action": "pump"})
    table["domain"] = table.domain.replace({"north": "<script>", "east": "=1+1", "south": "NA"})
    table.loc[5, "level"] = None
    table.to_csv("odd.csv", sep=";", decimal=",")
    found = json.loads(run("shiftrl explain odd.csv --action pump --json --out odd"))
    assert found["domains"] == ["<script>", "=1+1", "NA"]
    assert ["pump", "level"] in found["edges"]
    assert found["dropped_rows"] == 1
    assert "the first is row 7" in found["cautions"][-1]
    page = Path("odd/report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_adapt_matches_columns_by_name_or_refuses(names):
    agent, table = names["agent"], pd.read_csv("west.csv")
    expected = agent.adapt("west.csv").change_factors
    np.testing.assert_array_equal(shiftrl.load("west-policy").change_factors, expected)
    np.testing.assert_allclose(agent.adapt(table.iloc[:, ::-1]).change_factors, expected, atol=1e-5)

    table.rename(columns=lambda name: name.replace("level", "LT1")).to_csv("tags.csv")
    with pytest.raises(InputError, match=r"tags.csv: .* `--state level=COLUMN`"):
        run("shiftrl adapt agent tags.csv --out tags")
    assert not Path("tags").exists()
    states = "--state temperature --state level=LT1"
    said = json.loads(run(f"shiftrl adapt agent tags.csv --out tags --json {states}"))
    assert said["verdict"] == "interpolating"
    np.testing.assert_allclose(list(said["change_factors"].values()), expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain tanks.csv --out findings", "findings already holds report.html"),
        ("explain tanks.csv --out west.csv", "west.csv is a file"),
        ("explain west.csv", "'west' has 50 transitions, and a single log needs"),
        ("explain tank.csv", "there is no file tank.csv"),
        ("adapt agent west.csv --out agent", "agent already holds"),
        ("adapt agent tanks.csv --out new", "choose one with --target"),
        ("adapt west-policy west.csv --out new", "holds a policy"),
    ],
)
def test_mistakes_are_named_and_change_no_file(names, command, message):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}

    before = files()
    with pytest.raises(InputError, match=message):
        run(f"shiftrl {command}")
    assert files() == before
