import csv

import pytest

from shiftrl import InputError, experiments
from shiftrl.experiments import lifelong_cells
from shiftrl.experiments.jobs import Finished
from shiftrl.report import write_report

SPEC = {
    "kind": "lifelong",
    "environment": "bandit",
    "methods": ["rmax", "<b>false</b>", "true"],
    "seeds": 2,
    "episodes": 30,
    "scenarios": {"arms": {"tasks": [{"chances": [0.0, 0.0]}, {"chances": [1.0, 1.0]}]}},
    "settings": {
        "<b>false</b>": {"method": "lrmax", "d_max": 0.1},
        "true": {"method": "lrmax", "d_max": 1},
    },
}


class InThisProcess:
    def __init__(self):
        self.ran = []

    def run(self, tasks, cells):
        for task in tasks:
            task.job(task.draft, task.checkpoints)
            self.ran.append(task.name)
            yield Finished(task.name)


def rows_of(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


def test_a_run_writes_results_and_a_report_that_judges_the_priors(tmp_path):
    experiments.run(SPEC, tmp_path, pool=InThisProcess())
    rows = rows_of(tmp_path)
    assert len(rows) == 3 * 2 * 2
    for row in rows:
        expected = (1 - 0.9**10) / 0.1 if row["target"] == "arms 2" else 0
        assert [float(row["return"]), float(row["optimal"])] == pytest.approx([expected] * 2)
        assert row["budget"] == "300"
        assert row["prior_refuted"] == str(expected > 0 and row["method"] == "<b>false</b>")

    assert "The prior 0.1 was false and 1 was true." in " ".join(write_report(tmp_path))
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") == 3
    assert "<b>false" not in page


def test_a_run_resumes_to_the_same_results(tmp_path):
    draw = {"tasks": 3, "distinct": 2, "low": {"chances": [0, 0]}, "high": {"chances": [1, 1]}}
    spec = SPEC | {"scenarios": {"drawn": {"draw": draw}}}
    experiments.run(spec, tmp_path / "whole", pool=InThisProcess())
    experiments.run(spec | {"seeds": 1}, tmp_path / "parts", pool=InThisProcess())
    experiments.run(spec, tmp_path / "parts", pool=(pool := InThisProcess()))
    assert len(pool.ran) == 4
    assert rows_of(tmp_path / "parts") == rows_of(tmp_path / "whole")
    with pytest.raises(InputError, match="episodes was 30"):
        experiments.run(spec | {"episodes": 31}, tmp_path / "parts", pool=pool)


def test_an_environment_without_a_table_is_reported_without_regret(tmp_path):
    spec = SPEC | {"environment": "Blackjack-v1", "reward_range": [-1, 1], "seeds": 1}
    spec |= {"methods": ["safe-rmax"], "scenarios": {"cards": {"tasks": [{}]}}}
    experiments.run(spec, tmp_path, pool=InThisProcess())
    assert [row["optimal"] for row in rows_of(tmp_path)] == [""]
    assert "regret" not in " ".join(write_report(tmp_path))


@pytest.mark.parametrize("name", ["tight", "tight-dmax", "negative-transfer", "frozen-lake"])
def test_the_tasks_of_each_preset_differ(name):
    spec = experiments.load(name)
    lifelong_cells.check(spec)
    for scenario in spec.scenarios:
        assert (
            len(
                {
                    repr(env.unwrapped.P)
                    for env in set(lifelong_cells.environments(spec, scenario, 0))
                }
            )
            > 1
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": ["safermax"]}, "did you mean 'safe-rmax'"),
        ({"settings": {"lrmax": {"dmax": 1}}, "methods": ["lrmax"]}, "did you mean 'd_max'"),
        ({"settings": {"lrmx": {"d_max": 1}}, "methods": ["lrmax"]}, "did you mean 'lrmax'"),
        ({"gamma": 1.0}, "gamma"),
        ({"scenarios": {"a": {}}}, "either `tasks` or `draw`"),
        ({"scenarios": {"a": {"tasks": [{}], "scored_from": 2}}}, "past the last task"),
        ({"scenarios": {"a": {"tasks": [{}, {"chances": [1.0]}]}}}, "same size"),
        ({"scenarios": {"a": {"tasks": [{}], "environment": "CartPole-v1"}}}, "continuous"),
    ],
)
def test_a_bad_spec_is_refused_before_any_work(change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        experiments.run(SPEC | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()
