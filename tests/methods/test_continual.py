import csv
from functools import partial

import gymnasium
import numpy as np
import pytest

import shiftrl
from shiftrl import experiments
from shiftrl.experiments import stream_cells
from shiftrl.report import write_report

GAINS = {"first": 1.0, "reversed": -1.0, "first again": 1.0, "between": -0.8}
SPEC = {
    "kind": "stream",
    "environment": "pendulum-gain",
    "methods": ["adarl"],
    "seeds": 1,
    "steps": 6000,
    "episodes": 10,
    "tasks": {name: {"gain": gain} for name, gain in GAINS.items()},
}


def pendulum(gain):
    return partial(gymnasium.make, "shiftrl/PendulumGain-v0", gain=gain)


class Interrupted:
    """Runs each cell in this process, and interrupts the third task the first time."""

    def __init__(self, monkeypatch):
        self.met, learn = [], shiftrl.LifelongAdaRL.learn

        def counted(agent, name, task):
            self.met.append(name)
            if len(self.met) == 3:
                raise KeyboardInterrupt
            return learn(agent, name, task)

        monkeypatch.setattr(shiftrl.LifelongAdaRL, "learn", counted)

    def run(self, tasks, cells):
        for task in tasks:
            task.job(task.draft, task.checkpoints)
            yield experiments.jobs.Finished(task.name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("stream") / "out"
    with pytest.MonkeyPatch.context() as monkeypatch:
        pool = Interrupted(monkeypatch)
        with pytest.raises(KeyboardInterrupt):
            experiments.run(SPEC, out, pool=pool)
        experiments.run(SPEC, out, pool=pool)
    return out, pool.met


@pytest.fixture
def agent(run):
    return shiftrl.load(run[0] / "cells" / "adarl-seed-0" / "agent")


def test_a_run_that_is_stopped_keeps_every_finished_task(run):
    assert run[1] == ["first", "reversed", "first again", "first again", "between"]


def test_it_trains_only_where_it_must_and_forgets_nothing(run):
    rows = list(csv.DictReader((run[0] / "results.csv").read_text().splitlines()))
    assert [row["outcome"] for row in rows] == ["trained", "trained", "recognised", "adapted"]
    for row in rows:
        # Optimal control earns about −150, and random actions −1,250.
        assert float(row["learned"]) > -350 > -900 > float(row["random"])
        assert float(row["last"]) == pytest.approx(float(row["learned"]), abs=20)
    write_report(run[0])
    assert "Forward transfer" in (run[0] / "report.html").read_text("utf-8")


def test_a_change_that_was_learned_is_explained_and_old_sources_keep_their_policy(agent):
    inner = agent.agent
    assert "angular_velocity" in inner.explanation.changed
    assert "reward" not in inner.explanation.changed
    for number, gain in enumerate((1.0, -1.0)):
        policy = inner.adapt(pendulum(gain), practice=False)
        assert policy.verdict != "unexplained"
        assert policy.network is inner.policies[number].network


def test_a_loaded_agent_goes_on(agent):
    seen = np.random.default_rng(0).uniform(-1, 1, (50, 3))
    policy = agent.learn("reversed again", pendulum(-1.0))
    assert agent.tasks[-1].outcome == "recognised"
    assert np.array_equal(policy.predict(seen)[0], agent.policy("reversed").predict(seen)[0])


def test_the_manuals_examples_run(agent, blocks, example, tmp_path, monkeypatch):
    names = example(blocks("fit.md")[0], agent.agent)
    assert names["action"] in names["env"].action_space

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shiftrl, "LifelongAdaRL", lambda seed: agent)
    example(blocks("lifelong.md")[0].replace("learn(name,", "learn(name.upper(),"))
    assert shiftrl.load("agent").tasks[-1].outcome == "recognised"


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("cart", partial(gymnasium.make, "CartPole-v1"), "spaces do not match"),
        ("first", pendulum(1.0), "already a task named 'first'"),
        ("log", shiftrl.Trajectories([[1.0]], [0], [2.0], [[3.0]]), "needs an environment"),
    ],
)
def test_a_bad_task_leaves_the_agent_as_it_was(agent, name, task, message):
    before = agent.agent
    with pytest.raises(shiftrl.InputError, match=message):
        agent.learn(name, task)
    assert agent.agent is before
    assert [task.name for task in agent.tasks] == list(GAINS)


def test_regret_is_what_learning_and_then_the_policy_lose_to_the_best():
    def visit(method, learned, earned, episodes):
        same = {"seed": 0, "task": "a", "outcome": "", "random": 0, "first": 0, "samples": 0}
        own = {"method": method, "learned": learned, "earned": earned, "episodes": episodes}
        return [stream_cells.Visit(**same, **own, lifetime=10, seconds=0)]

    lives = stream_cells.Results(None, [visit("quick", 8, 4, 2), visit("slow", 10, 50, 10)])
    assert [lives.regret(name).item() for name in lives.methods] == [100 - 4 - 8 * 8, 100 - 50]


def test_an_episode_that_ends_early_counts_whole_and_one_cut_off_in_part():
    tally = stream_cells.Tally(horizon=500)
    env = stream_cells.Tallied(partial(gymnasium.make, "CartPole-v1"), tally)
    env.reset(seed=0)
    while not env.step(0)[2]:
        pass
    env.reset()
    env.step(0)
    assert tally.episodes == pytest.approx(1 + 1 / 500)
    assert tally.earned == tally.samples


def test_fine_tuning_carries_its_network_on_and_scratch_does_not(monkeypatch):
    from shiftrl.methods import retraining

    starts = []

    def train(*_, network, **__):
        starts.append(network)
        return retraining.PlainPolicy(None, None, None, f"network {len(starts)}")

    monkeypatch.setattr(retraining, "train", train)
    for fine_tune in (True, False):
        method = retraining.Retraining(samples=2000, fine_tune=fine_tune)
        for gain in (1.0, -1.0):
            method.learn(str(gain), pendulum(gain))
    assert starts == [None, "network 1", None, None]
