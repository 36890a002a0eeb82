import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftrl import InputError, experiments
from shiftrl._csv import csv_text
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.text import folder_name
from shiftrl.report import write_report


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_results_hold_the_returns_and_the_samples_that_were_drawn(project):
    project.edit("seeds = 2", "seeds = 1\nbudgets = [20, 50]\nsteps = 16")
    project.run()
    assert (project.out / "results.csv").read_text().splitlines() == [
        "method,target,budget,seed,return,target_samples,source_samples,verdict",
        "toys:Taster,new,20,0,5.0,20,16,",
        "toys:Taster,new,50,0,5.0,50,16,",
        "toys:Stubborn,new,20,0,0.0,0,0,",
        "toys:Stubborn,new,50,0,0.0,0,0,",
    ]


def test_methods_meet_the_same_episodes_and_seeds_do_not(project):
    project.edit("new = { best = 1 }", "new = { best = 0, noise = 0.01 }")
    taster_0, taster_1, stubborn_0, stubborn_1 = (row["return"] for row in project.run())
    assert taster_0 == stubborn_0 != taster_1 == stubborn_1


def test_a_run_saves_a_spec_that_loads_and_its_versions(project):
    project.run(seeds=1)
    saved = experiments.load(project.out / "spec.toml").resolved()
    assert saved == experiments.load(project.spec, seeds=1).resolved()
    assert (saved["seeds"], saved["budgets"]) == (1, [50])
    assert {"python", "jax", "gymnasium"} <= set(RunFolder.open(project.out).versions)


def test_more_seeds_and_methods_run_only_what_is_new(project):
    project.run(seeds=1, methods=["toys:Taster"])
    assert len(project.run()) == len(project.run()) == 4
    assert len(project.pool.ran) == len(set(project.pool.ran)) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("left = { best = 0", "left = { best = 1", "sources.left.best was 0 and is now 1"),
        ("episodes = 3", "episodes = 4", "episodes was 3 and is now 4"),
        ("seeds = 2", "seeds = 1", "seeds can be added but not dropped"),
        (', "toys:Stubborn"', "", "methods can be added but not dropped"),
        ("[sources]", '[settings."toys:Taster"]\nsteps = 4\n[sources]', "steps was unset"),
        (
            "left = { best = 0 }\nright = { best = 1 }",
            "right = { best = 1 }\nleft = { best = 0 }",
            "the order of sources",
        ),
    ],
)
def test_a_changed_spec_leaves_the_earlier_run_untouched(project, old, new, message):
    project.run()
    before = contents(project.out)
    project.edit(old, new)
    with pytest.raises(InputError, match=message):
        project.run()
    assert contents(project.out) == before


def test_changed_code_is_not_mixed_with_old_cells(project):
    project.run()
    toys = project.path / "toys.py"
    toys.write_text(toys.read_text().replace("pulls == 5", "pulls == 6"))
    with pytest.raises(InputError, match=r"module\.toys"):
        project.run(seeds=3)


def test_other_package_versions_are_not_mixed_with_old_cells(project):
    project.run()
    manifest = json.loads((project.out / "run.json").read_text())
    manifest["versions"]["jax"] = "0.0.1"
    (project.out / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=r'jax was "0\.0\.1"'):
        project.run(seeds=3)


def test_a_folder_of_other_files_is_refused(project):
    project.out.mkdir()
    (project.out / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="is not a shiftrl run"):
        project.run()
    assert contents(project.out) == {project.out / "results.csv": b"mine"}


def test_two_runs_cannot_share_a_folder(project):
    with (
        RunFolder.claim(project.out, experiments.load(project.spec)),
        pytest.raises(InputError, match="another run is writing"),
    ):
        project.run()
    assert len(project.run()) == 4


def test_a_method_past_its_budget_fails_alone_and_can_be_mended(project):
    project.add('[settings."toys:Taster"]\noverdraft = 1')
    with pytest.raises(experiments.CellsFailedError, match=r"(?s)2 of 4 cells.*budget is 50"):
        project.run()
    assert {row["method"] for row in project.rows()} == {"toys:Stubborn"}

    project.edit("overdraft = 1", "overdraft = 0")
    assert len(project.run()) == 4
    assert len(project.pool.ran) == 6
    assert not (project.out / "failures").exists()


def test_a_damaged_cell_is_named(project):
    project.run()
    record = next(project.out.glob("cells/*/record.json"))
    record.write_text("{")
    with pytest.raises(InputError, match=f"{record.parent.name} is damaged"):
        project.run()


def test_csv_holds_no_formula_and_keeps_numbers():
    row = ["=1+1", " @SUM(A1)", "-2+3", "-0.75", -1.5, "a,b"]
    assert csv_text([row]) == "'=1+1,' @SUM(A1),'-2+3,-0.75,-1.5,\"a,b\"\n"


@given(st.text(min_size=1) | st.text("aA./_", min_size=1), st.text("aA./_", min_size=1))
def test_folder_names_are_plain_and_distinct(first, second):
    name = folder_name(first)
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789._-")
    assert not name.startswith(".")
    assert (name == folder_name(second)) == (first == second)


def test_each_source_budget_is_a_fit_of_its_own_and_more_can_be_added(project):
    thrifty = {"seeds": 1, "methods": ["toys:Thrifty"]}
    project.run(source_budgets=[2000], **thrifty)
    rows = project.run(source_budgets=[2000, 1000], **thrifty)
    assert len(project.pool.ran) == 2
    drawn = [(row["source_budget"], row["source_samples"]) for row in rows]
    assert drawn == [("1000", "1000"), ("2000", "2000")]
    write_report(project.out)
    assert "Return against source samples" in (project.out / "report.html").read_text("utf-8")


def test_a_method_past_its_source_budget_fails(project):
    project.add('[settings."toys:Taster"]\nsteps = 1002')
    with pytest.raises(experiments.CellsFailedError, match="drew 1,002 transitions from sources"):
        project.run(seeds=1, source_budgets=[1000])
