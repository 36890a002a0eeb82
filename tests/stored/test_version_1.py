"""What commit 120d6e0 stored still opens, and acts as it did."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest

import shiftrl
from shiftrl import lifelong
from shiftrl.experiments.results import Results
from shiftrl.report import write_report

HOME = Path(__file__).parent / "version-1"
ADARL = ["discrete", "continuous", "image", "sprites"]
RIVALS = ["pooled", "history", "cavia", "pearl", "mql", "pnn", "psm"]


def stored(name):
    """The arrays, what was expected, and the target's log."""
    data = np.load(HOME / name / "data.npz")
    columns = {key.removeprefix("log_"): data[key] for key in data if key.startswith("log_")}
    expected = json.loads((HOME / name / "expected.json").read_text())
    return data, expected, shiftrl.Trajectories(**columns)


def agreement(policy, data, expected):
    """The share of the actions that are as they were. Rounding may tip a close choice."""
    state, actions = None, []
    for seen, first, reward in zip(data["seen"], data["starts"], data["rewards"], strict=True):
        action, state = policy.predict(seen, state, first, reward=reward)
        actions.append(action)
    return np.isclose(actions, expected["actions"], atol=0.02).mean()


@pytest.mark.parametrize("name", ADARL + RIVALS)
def test_a_policy_acts_as_it_did_and_survives_another_save(name, tmp_path):
    data, expected, _ = stored(name)
    shiftrl.load(HOME / name / "policy").save(tmp_path)
    assert agreement(shiftrl.load(tmp_path), data, expected) >= 0.97


@pytest.mark.parametrize("name", ["discrete", "continuous", *RIVALS])
def test_every_policy_on_vectors_acts_alike_in_onnx(name, tmp_path):
    data, expected, _ = stored(name)
    shiftrl.load(HOME / name / "policy").export(tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state, actions = np.zeros((1, session.get_inputs()[2].shape[1]), np.float32), []
    rows = [*zip(data["seen"], data["starts"], data["rewards"], strict=True)]
    for seen, first, reward in [*rows, (np.nan * data["seen"][0], False, 0)]:
        feed = {"observation": np.float32([seen]), "reward": np.float32([reward])}
        action, state = session.run(None, feed | {"state": state * (not first)})
        actions.append(action[0])
    assert np.isclose(actions[:-1], expected["actions"], atol=1e-3).mean() >= 0.97
    assert actions[-1] == actions[-2]
    assert np.isfinite(state).all()


def test_what_cannot_be_done_is_refused_with_the_reason(tmp_path):
    with pytest.raises(shiftrl.InputError, match="images cannot be exported"):
        shiftrl.load(HOME / "image" / "policy").export(tmp_path / "policy.onnx")
    with pytest.raises(shiftrl.InputError, match="needs the target's frames"):
        shiftrl.load(HOME / "image" / "agent").adapt()
    for observation in ([np.nan, 0], [1e39, 0]):
        with pytest.raises(shiftrl.InputError, match=r"NaN .* too large"):
            shiftrl.load(HOME / "pooled" / "policy").predict(observation)
    logs = dict.fromkeys("ab", shiftrl.collect(gymnasium.make("CartPole-v1"), 200))
    with pytest.raises(shiftrl.InputError, match="Pooled needs at least one environment"):
        shiftrl.load(HOME / "pooled" / "agent").fit(logs)


@pytest.mark.parametrize("name", ADARL)
def test_an_agent_explains_and_adapts_as_it_did(name, tmp_path):
    data, expected, log = stored(name)
    shiftrl.load(HOME / name / "agent").save(tmp_path)
    agent = shiftrl.load(tmp_path)
    found = json.loads(json.dumps(agent.explanation.to_dict()))
    assert found.items() >= expected["explanation"].items()
    policy = agent.adapt(log)
    assert policy.verdict == expected["verdict"]
    np.testing.assert_allclose(policy.change_factors, expected["change_factors"], atol=0.01)
    assert agreement(policy, data, expected) >= 0.95
    assert policy.expected_return == (-np.inf, np.inf)


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_adapts_as_it_did(name):
    data, expected, log = stored(name)
    assert agreement(shiftrl.load(HOME / name / "agent").adapt(log), data, expected) >= 0.9


@pytest.mark.parametrize("name", ["SafeRMax", "LRMax", "MaxQInit", "RMax"])
def test_a_tabular_agent_meets_its_next_task_as_it_did(name):
    expected = json.loads((HOME / "tabular" / "expected.json").read_text())[name]
    lake = lifelong.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", success_rate=0.8))
    agent = lifelong.load(HOME / "tabular" / name)
    assert agent.tasks_seen == 2
    result = lifelong.run(agent, [lake], episodes=200, steps=30, seed=1)
    np.testing.assert_allclose(result.discounted_returns, expected)


@pytest.mark.parametrize("name", ["transfer-run", "lifelong-run"])
def test_a_run_folder_gives_its_report_and_the_same_results(name, tmp_path):
    folder = shutil.copytree(HOME / name, tmp_path / name)
    write_report(folder)
    assert (folder / "report.html").is_file()
    assert (folder / "results.csv").read_text() == (HOME / name / "results.csv").read_text()
    if name == "transfer-run":
        assert Results.open(folder).policy("middle").predict([0.0, 0.0])[0] in range(3)
