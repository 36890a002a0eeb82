"""One plain-Python plant with many of the habits of real ones, fitted with nothing chosen."""

import re
import shutil
from collections import deque
from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import shiftrl
from shiftrl.methods import trainer

DATUM, STEPS = 5_400_000.0, 40


class Hoist(gymnasium.Env):
    """Two motors move a load, two steps late, to the level that a switch selects.

    The level is measured from a remote datum, and the sensor once reads 0.
    """

    observation_space = spaces.Dict(
        level=spaces.Box(-np.inf, np.inf, (1,), np.float64), switch=spaces.Discrete(3, start=1)
    )
    action_space = spaces.MultiDiscrete([2, 2], start=[0, -1])
    steps_taken, breaks_at = 0, None

    def __init__(self, gain):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.switch = self.np_random.uniform(-0.2, 0.2), self.np_random.integers(1, 4)
        self.waiting, self.time = deque([0, 0]), 0
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        Hoist.steps_taken += 1
        if Hoist.steps_taken == Hoist.breaks_at:
            raise OSError(f"the cable snapped in {self.gain} at {self.time + 1}")
        reward = -abs(self.level - (0.15, -0.15, 0.0)[self.switch - 1])
        self.waiting.append(action.sum())
        self.level = np.clip(self.level + 0.05 * self.gain * self.waiting.popleft(), -0.4, 0.4)
        self.time += 1
        return self.observe(), reward, False, self.time == STEPS, {}

    def observe(self):
        level = 0.0 if Hoist.steps_taken == 5000 else DATUM + self.level
        return {"level": np.array([level]), "switch": self.switch}


class Expert:
    """Knows the gain, and where the commands on their way will leave the load."""

    def __init__(self, env):
        self.env = env

    def __call__(self, _):
        env, stride = self.env, 0.05 * self.env.gain
        miss = (0.15, -0.15, 0.0)[env.switch - 1] - env.level - stride * sum(env.waiting)
        push = int(np.clip(round(miss / stride), -1, 1))
        return np.array([max(push, 0), min(push, 0)])


SOURCES = {str(gain): partial(Hoist, gain) for gain in (-1.0, -0.6, 0.6, 1.0)}
NAMES = ("height", "switch")


@pytest.fixture(scope="module")
def fitted():
    """The agent, the error that stopped its first attempt, and the steps of the second."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "PQN", partial(shiftrl.PQN, steps=200_000))
        patch.setattr(Hoist, "breaks_at", 160_000)
        with pytest.raises(shiftrl.SimulatorError) as stopped:
            shiftrl.AdaRL().fit(SOURCES, state_names=NAMES)
        folder = re.search(r"resume='(.*)'", stopped.value.__notes__[-1])[1]
        with pytest.raises(shiftrl.InputError, match=r"seed=0.*not.*seed=1"):
            shiftrl.AdaRL(seed=1).fit(SOURCES, state_names=NAMES, resume=folder)
        agent = shiftrl.AdaRL().fit(SOURCES, state_names=NAMES, resume=folder)
        shutil.rmtree(folder)
    return agent, stopped.value, Hoist.steps_taken - 160_000


def test_a_late_failure_is_named_and_little_is_done_twice(fitted):
    agent, error, steps = fitted
    domain, step = re.search(r"snapped in (\S+) at (\d+)", str(error)).groups()
    assert str(error).startswith(f"domain '{domain}': at step {step} of an episode")
    assert isinstance(error.__cause__, OSError)
    # From the start it would take the training steps, random play, recording, tests and trials.
    assert steps < agent.curve.steps[-1]


def test_training_stops_well_short_of_its_cap(fitted):
    assert fitted[0].curve.steps[-1] < 0.8 * 200_000 * sum(trainer.Trainer.cycles)


def test_the_explanation_speaks_of_the_users_signals(fitted):
    found = fitted[0].explanation
    assert (found.changed, found.history[1]) == ({"height"}, 2)
    assert found.factor_names == ("dynamics_1",)
    assert set(found.parents["reward"]) == set(NAMES)
    assert any("far outside" in line for line in found.cautions)


@pytest.mark.parametrize("gain", [-0.8, 0.8])
def test_the_policy_comes_near_an_expert_who_sees_everything(fitted, gain):
    env = Hoist(gain)
    policy = fitted[0].adapt(shiftrl.collect(env, 50))
    assert policy.verdict == "interpolating"
    env.action_space.seed(0)
    random, expert, ours = (
        shiftrl.evaluate(each, env).mean
        for each in (lambda _: env.action_space.sample(), Expert(env), policy)
    )
    assert ours > random + 0.9 * (expert - random)


def test_the_exported_policy_keeps_the_precision_of_a_remote_signal(fitted, tmp_path):
    policy, env = fitted[0].adapt(), Hoist(-0.8)
    policy.export(tmp_path / "hoist.onnx")
    session, run = (
        onnxruntime.InferenceSession(tmp_path / "hoist.onnx"),
        shiftrl.collect(env, STEPS, 0, policy),
    )
    state, reward = np.zeros((1, session.get_inputs()[2].shape[1]), np.float32), 0.0
    for seen, taken, earned in zip(run.observations, run.actions, run.rewards, strict=True):
        feed = {"observation": seen[None], "reward": np.float32([reward]), "state": state}
        (action, state), reward = session.run(None, feed), earned
        assert action[0].tolist() == taken.tolist()
    assert run.rewards[-10:].mean() > -0.04


def test_predict_remembers_what_was_really_applied(fitted):
    """An operator acts at random, and an expert says which commands would undo that."""
    policy, env = fitted[0].adapt(Hoist(0.8)), Hoist(0.8)
    env.action_space.seed(0)
    misses = []
    for seed in range(10):
        (seen, _), told, untold, applied = env.reset(seed=seed), None, None, None
        for _ in range(STEPS):
            informed, told = policy.predict(seen, told, action=applied)
            misled, untold = policy.predict(seen, untold)
            misses.append(np.abs(np.sum([informed, misled], axis=1) - Expert(env)(seen).sum()))
            applied = env.action_space.sample()
            seen, *_ = env.step(applied)
    informed, misled = np.mean(misses, axis=0)
    assert informed < min(0.25, misled / 2)
