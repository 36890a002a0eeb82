import re

import pytest

from shiftrl import InputError, experiments
from shiftrl.control.dqn import DQN
from shiftrl.control.pqn import PQN
from shiftrl.experiments import building
from shiftrl.experiments.loading import PRESETS
from shiftrl.experiments.transfer_cells import build_method


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seedz", "unknown key 'seedz'; did you mean 'seeds'?"),
        ("[targets]", "[Target]", "unknown key 'Target'; did you mean 'targets'?"),
        ("seeds = 2", 'seeds = "2"', "seeds: input should be a valid integer, got '2'"),
        ("seeds = 2", "seeds = 0", "seeds: input should be greater than or equal to 1"),
        ("seeds = 2", "seeds 2", "is not valid TOML"),
        ("seeds = 2", "budgets = [5, 5]", "budgets: 5 is listed 2 times"),
        ("seeds = 2", 'kind = "transfr"', "did you mean 'transfer'?"),
        ('environment = "toys:Levers"', "", "environment: this key is required"),
        ("left = { best = 0 }", "", "sources: at least two domains"),
        ("new = { best = 1 }", "", "targets: at least one domain"),
        ("new = { best = 1 }", "best = 1", "targets.best: input should be a valid dictionary"),
        ("new = { best", "0.5 = { best", "in quotes"),
        ("left = { best", "left = { bets", "sources.left: unknown argument 'bets'; did you mean"),
        ("new = { best = 1", "new = { levers = 3", "spaces do not match"),
        ("toys:Levers", "toys:Lever", "did you mean 'Levers'?"),
        ("toys:Levers", "toys.py:Levers", "write my_file:name for my_file.py"),
        ("toys:Levers", "absent_toys:Levers", "cannot import 'absent_toys'"),
        ("toys:Levers", "pendulum_gain", "did you mean 'pendulum-gain'?"),
        ("toys:Levers", "CartPole-v1", "unknown argument 'best'"),
        ("toys:Taster", "poled", "unknown method 'poled'; did you mean 'pooled'?"),
        ("toys:Taster", "toys:Pull", "it needs `fit` and `adapt`"),
        ("[sources]", "[settings.poled]\n[sources]", "did you mean 'pooled'?"),
        ("[sources]", "[settings.pooled]\nstep = 1\n[sources]", "did you mean 'steps'?"),
        ("[sources]", "[settings.pooled]\nsteps = 0.5\n[sources]", "steps: input should be a"),
        ("[sources]", "[settings.pooled]\nseed = 1\n[sources]", "the runner sets the seed"),
        ("[sources]", '[settings.pooled]\nlearner = "ddqn"\n[sources]', "did you mean 'dqn'?"),
    ],
)
def test_a_slip_is_named_before_anything_is_written(project, old, new, message):
    project.edit(old, new)
    with pytest.raises(InputError, match=re.escape(message)):
        project.run()
    assert not project.out.exists()


def test_a_spec_saved_on_windows_reads_the_same(project):
    clean = experiments.load(project.spec)
    text = project.spec.read_text().replace("\n", "\r\n")
    project.spec.write_bytes(text.encode("utf-8-sig"))
    assert experiments.load(project.spec) == clean
    project.spec.write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match="save it as UTF-8"):
        experiments.load(project.spec)


@pytest.mark.parametrize("name", ["toys:Levers", "toys:Levers-v0"])
def test_a_domain_overrides_the_shared_arguments(project, name):
    project.edit("toys:Levers", name)
    project.add("[arguments]\nbest = 7\nnoise = 0.5")
    makers = building.environments(experiments.load(project.spec), "sources")
    made = [make().unwrapped for make in makers.values()]
    assert [(env.best, env.noise) for env in made] == [(0, 0.5), (1, 0.5)]


def test_a_domain_may_name_its_own_environment(project):
    project.edit("{ best = 0 }", '{ environment = "CartPole-v1", max_episode_steps = 7 }')
    made = building.environments(experiments.load(project.spec), "sources")["left"]()
    assert (made.spec.id, made.spec.max_episode_steps) == ("CartPole-v1", 7)


def test_a_module_is_found_in_the_current_folder(project, monkeypatch):
    elsewhere = project.path / "specs" / "spec.toml"
    elsewhere.parent.mkdir()
    project.spec = project.spec.rename(elsewhere)
    monkeypatch.chdir(project.path)
    assert len(project.run()) == 4


def test_a_methods_own_settings_override_the_shared_ones(project):
    project.edit("seeds = 2", 'steps = 99\nlearner = "pqn"')
    project.add('[settings.slow]\nmethod = "pooled"\nlearner = { name = "dqn", hidden = [8] }')
    spec = experiments.load(project.spec)
    pooled, slow = build_method(spec, "pooled", 4), build_method(spec, "slow", 4)
    assert (pooled.learner, pooled.steps, pooled.seed) == (PQN(), 99, 4)
    assert (slow.learner, slow.steps) == (DQN(hidden=(8,)), 99)


@pytest.mark.parametrize("name", sorted(PRESETS))
def test_every_preset_loads_and_describes_itself(name):
    spec = experiments.load(name)
    assert spec.name == name
    assert spec.description
