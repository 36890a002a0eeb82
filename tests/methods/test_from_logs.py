"""From CSV logs of ovens, with no simulator, to a controller that runs in Python and in ONNX."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import shiftrl
from shiftrl.cli import app
from shiftrl.envs.thermal import PIController
from shiftrl.methods.held_out import _bound_actions
from shiftrl.model.table import Table

POWERS = {"north": 60, "east": 80, "south": 100, "west": 120}
COLUMNS = ["--action", "heater", "--reward", "-abs(temperature - setpoint)"]


def oven(power):
    return gymnasium.make("shiftrl/Oven-v0", power=power)


def logged(power, rows=1500, dither=0.08):
    log = shiftrl.collect(oven(power), rows, power, PIController(dither=dither, seed=power))
    return replace(log, rewards=-np.abs(np.diff(log.observations)))


def write(log, path):
    columns = np.column_stack([np.cumsum(log.episode_starts), log.observations, log.actions])
    pd.DataFrame(columns, columns=["run", *log.names, "heater"]).to_csv(path, index=False)
    return path


def command(*words):
    with redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, words)), standalone_mode=False)
    return printed.getvalue()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The agent's folder and what `fit` said. Nobody tells it that the setpoint is an input."""
    folder = tmp_path_factory.mktemp("ovens")
    files = [write(logged(power), folder / f"{name}.csv") for name, power in POWERS.items()]
    said = command("fit", *files, "--out", folder / "agent", "--json", *COLUMNS)
    return folder / "agent", json.loads(said)


@pytest.fixture(scope="module")
def agent(fitted):
    return shiftrl.load(fitted[0])


@pytest.fixture(scope="module")
def policy(agent):
    return agent.adapt()


@pytest.fixture(scope="module")
def session(fitted):
    command("export", fitted[0], fitted[0].parent / "controller.onnx")
    return onnxruntime.InferenceSession(fitted[0].parent / "controller.onnx")


def drive(policy, steps, tamper=lambda step, plant, seen: seen, apply=None):
    """The observations, actions and states of one run in an oven of power 110."""
    plant, state, applied, rows = oven(110).unwrapped, None, None, []
    seen, _ = plant.reset(seed=0)
    for step in range(steps):
        seen = tamper(step, plant, seen)
        action, state = policy.predict(seen, state, action=applied)
        rows.append((seen, action, state))
        applied = apply and apply(action)
        seen, *_ = plant.step(action if applied is None else applied)
    return zip(*rows, strict=True)


def power_of(agent, belief):
    return agent.in_units(belief, {"power": POWERS})["power"].estimate


def test_the_policy_beats_a_tuned_controller_as_it_said_it_would(fitted, policy):
    make = partial(oven, 90)
    ours, tuned = (shiftrl.evaluate(each, make).mean for each in (policy, PIController(0.035, 35)))
    low, high = fitted[1]["expected_return"]
    assert ours > tuned
    assert low < ours < high
    assert (fitted[1]["verdict"], fitted[1]["episode_steps"]) == ("uncertain", 300)


def test_the_report_gives_the_return_of_the_logs_controller(fitted):
    log, north = logged(60), fitted[1]["sources"]["north"]
    earned = log.rewards.sum() / 5
    assert north["logged_return"] == pytest.approx(earned, rel=1e-3)
    assert north["policy_return"] > earned
    assert f"{earned:.4g}" in (fitted[0] / "report.html").read_text("utf-8")


def test_a_setpoint_is_found_to_be_an_input(agent):
    assert agent.explanation.effects == ("temperature", "reward")
    assert set(agent.explanation.parents["reward"]) >= {"temperature", "setpoint"}


def test_the_belief_follows_a_jump_and_outlasts_an_episode(agent, policy):
    def weaken(step, plant, seen):
        plant.power = 110 if step < 200 else 70
        return seen

    seen, _, states = drive(policy, 400, weaken)
    before, after = policy.belief(states[199]), policy.belief(states[-1])
    assert (before.verdict, after.verdict) == ("interpolating", "interpolating")
    assert (power_of(agent, before), power_of(agent, after)) == pytest.approx((110, 70), abs=8)
    _, state = policy.predict(seen[0], states[-1], episode_start=True)
    assert np.array_equal(policy.belief(state).change_factors, after.change_factors)


def test_the_belief_counts_the_action_that_was_really_applied(agent, policy):
    *_, states = drive(policy, 200, apply=lambda action: 0.7 * action)
    assert power_of(agent, policy.belief(states[-1])) == pytest.approx(110, abs=8)


def test_a_change_that_no_source_had_is_soon_unexplained(policy):
    def loosen_the_sensor(step, plant, seen):
        plant.sensor_noise = 0.1 if step < 100 else 1.0
        return seen

    *_, states = drive(policy, 130, loosen_the_sensor)
    verdicts = [policy.belief(state).verdict for state in states]
    assert "unexplained" not in verdicts[:100]
    assert verdicts[-1] == "unexplained"
    assert "temperature" in policy.belief(states[-1]).reason


def test_bad_readings_do_no_harm_and_onnx_agrees(agent, policy, session):
    faults = {0: np.nan, 100: np.nan, 130: np.inf, 160: -3e38, 190: 9999.0, 220: 150.0}

    def spoil(step, plant, seen):
        return np.float32([faults.get(step, seen[0]), seen[1]])

    seen, actions, states = drive(policy, 250, spoil)
    assert np.all((np.array(actions) >= 0) & (np.array(actions) <= 1))
    powers = [power_of(agent, policy.belief(state)) for state in states[99::5]]
    assert powers == pytest.approx([110] * len(powers), abs=10)
    assert "missing or wild" in policy.belief(states[100]).reason

    # Each row of a batch is a machine of its own.
    packed = np.zeros((2, session.get_inputs()[2].shape[1]), np.float32)
    for reading, action in zip(seen, actions, strict=True):
        both, rewards = np.stack([reading, seen[1]]), np.full(2, np.nan, np.float32)
        answer, packed = session.run(
            None, {"observation": both, "reward": rewards, "state": packed}
        )
        assert answer[0] == pytest.approx(action, abs=1e-3)
    assert [each.name for each in session.get_outputs()] == ["action", "next_state"]


def test_the_manuals_page_on_running_a_policy_runs(
    fitted, agent, session, blocks, example, monkeypatch, capsys
):
    monkeypatch.chdir(fitted[0].parent)
    names = {"agent": agent, "env": oven(90), "np": np, "onnxruntime": onnxruntime}
    names = example("".join(blocks("running.md")), **names)
    assert capsys.readouterr().out.startswith("interpolating\npower is about")
    assert 0 <= names["action"].item() <= 1

    example(blocks("../README.md")[0], observation=oven(90).reset(seed=0)[0], state=None)
    assert capsys.readouterr().out == "uncertain\n"


def test_the_manuals_logs_are_read_for_a_fit(agent, blocks, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    for name, power in POWERS.items():
        path = write(logged(power, 100), Path("logs", f"{name}.csv"))
        pd.read_csv(path).eval("reward = -abs(temperature - setpoint)").to_csv(path, index=False)
    names = example(blocks("fit.md", heading="## From logs alone")[0], agent)
    assert names["logs"]["north"].input_names == ("setpoint",)
    assert names["policy"].verdict == "uncertain"


def test_a_batch_has_a_belief_for_each_machine(policy):
    _, state = policy.predict(np.array([[50.0, 50.0], [np.nan, 50.0]]))
    assert ["missing" in each.reason for each in policy.belief(state)] == [False, True]


def test_adapt_reports_in_the_users_units(fitted, tmp_path):
    known = [f"--known={name}.power={power}" for name, power in POWERS.items()]
    known += [f"--known={name}.age={age}" for name, age in zip(POWERS, (3, 9, 1, 5), strict=True)]
    log, out = write(logged(90, 300), tmp_path / "new.csv"), tmp_path / "policy"
    said = json.loads(command("adapt", fitted[0], log, "--out", out, "--json", *COLUMNS, *known))
    assert said["verdict"] == "interpolating"
    assert said["parameters"]["power"]["estimate"] == pytest.approx(90, abs=5)
    assert said["parameters"]["age"]["estimate"] is None
    assert "do not line up" in (out / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("dither", "bound"), [(0.0, ["action"]), (0.08, [])])
def test_an_action_without_dither_is_seen_to_follow_from_the_signals(agent, dither, bound):
    logs = {
        name: replace(logged(power, dither=dither), input_names=("setpoint",))
        for name, power in POWERS.items()
    }
    table = Table.of(logs, agent.policies[0].model.layout.window)
    assert _bound_actions(table, np.random.default_rng(0)) == bound


@pytest.mark.parametrize(
    ("change", "verdict", "advice"),
    [
        ({"leads": np.zeros(4)}, "unlearned", "not clearly better"),
        ({"caveat": "Record dither."}, "uncertain", "Record dither."),
    ],
)
def test_doubts_about_the_logs_outlast_a_good_fit(fitted, change, verdict, advice):
    agent = shiftrl.load(fitted[0])
    trials = agent.policies[0].trials
    doubted = replace(trials, logged=replace(trials.logged, **change))
    agent.policies = [replace(agent.policies[0], trials=doubted)]
    policy = agent.adapt(logged(110, 300))
    *_, states = drive(policy, 60)
    for judged in (policy, policy.belief(states[-1])):
        assert judged.verdict == verdict
        assert advice in judged.reason


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: replace(log, rewards=None), "has no rewards.* formula"),
        (lambda log: replace(log, actions=None), "has no action"),
        (lambda log: replace(log, actions=0 * log.actions), "'action' is constant in every log"),
        (lambda log: log[:60], "has 60 transitions.* at least"),
    ],
)
def test_logs_that_cannot_serve_are_refused_with_what_is_needed(spoil, message):
    logs = {name: spoil(logged(power, 300)) for name, power in POWERS.items()}
    with pytest.raises(shiftrl.InputError, match=message):
        shiftrl.AdaRL().fit(logs)


def test_discrete_actions_and_termination_are_learned_from_arrays_alone():
    def cartpole(force):
        env = gymnasium.make("CartPole-v1", max_episode_steps=100)
        env.unwrapped.force_mag = force
        return env

    logs = {}
    for seed, force in enumerate((-12, -8, 8, 12)):
        log = shiftrl.collect(cartpole(force), 1500, seed)
        logs[str(force)] = replace(log, observation_space=None, action_space=None)
    policy = shiftrl.AdaRL(steps=200_000).fit(logs).adapt()
    for force in (-10, 10):  # Random actions last 22 steps.
        assert shiftrl.evaluate(policy, partial(cartpole, force)).mean > 80
