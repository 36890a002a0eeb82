"""The learner's options for long games, on an environment that costs nothing."""

from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest

from shiftrl import _progress
from shiftrl._errors import InputError
from shiftrl.control import checkpoints
from shiftrl.control.dqn import DQN
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.control.replay import LEAST_ERROR, Replay
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain

LEARNER = DQN(
    envs=4,
    hidden=(16,),
    capacity=2000,
    batch_size=32,
    discount=0.9,
    learning_rate=1e-2,
    target_rate=0.2,
    priority=0.6,
    test_episodes=2,
    episode_steps=10,
    final_reward=1.0,
    resumable=True,
)


class Rally(gymnasium.Env):
    """A point on every second step, for ever."""

    observation_space = gymnasium.spaces.Box(-2, 2, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    steps_taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.phase = 0
        return self._observe(), {}

    def step(self, action):
        Rally.steps_taken += 1
        self.phase = 1 - self.phase
        return self._observe(), float(self.phase == 0), False, False, {}

    def _observe(self):
        return np.float32([self.phase, self.np_random.uniform(-1, 1)])


def trained(learner=LEARNER):
    domain, before = SimulatedDomain(Rally), Rally.steps_taken
    result = train(
        learner, [domain], RawFeatures(), None, RewardScale(), steps=2560, seed=0, checkpoints=4
    )
    return result, domain.samples, Rally.steps_taken - before


def interrupt(stage, done, total):
    if done == 3:
        raise KeyboardInterrupt


def test_rows_are_drawn_by_their_errors_and_empty_slots_never():
    errors = np.array([0.1, 0.4, 0.0, 9.0]) - LEAST_ERROR * np.array([1, 1, 0, 0])
    replay = Replay(np.arange(4), np.array(2), jax.numpy.asarray(errors))
    slots, weights = replay.surprising(jax.random.key(0), (6000,), power=0.5)
    assert np.bincount(slots) / 6000 == pytest.approx([1 / 3, 2 / 3], abs=0.02)
    assert weights.max() / weights.min() == pytest.approx(2**0.5)


def test_a_final_reward_ends_the_bootstrap_and_tests_are_cut_short():
    result, samples, taken = trained()
    values = result.network.value(np.float32([[0, 0], [1, 0]]))
    assert np.asarray(values) == pytest.approx([0.9, 1.0], abs=0.05)  # Otherwise about 5.
    assert result.curve.returns.tolist() == [[5.0]] * 4
    assert samples == taken


def test_a_killed_training_resumes_to_the_same_result(tmp_path):
    whole, samples, _ = trained()
    with (
        pytest.raises(KeyboardInterrupt),
        checkpoints.Journal(tmp_path).in_use(),
        _progress.listening(interrupt),
    ):
        trained()
    with checkpoints.Journal(tmp_path).in_use():
        resumed, counted, taken = trained()
    assert (counted, taken) == (samples, pytest.approx(samples / 4, rel=0.02))
    jax.tree.map(np.testing.assert_array_equal, resumed.state, whole.state)
    np.testing.assert_array_equal(resumed.curve.steps, whole.curve.steps)

    with checkpoints.Journal(tmp_path).in_use():
        assert trained()[2] == 0
    with (
        pytest.raises(InputError, match="from another training"),
        checkpoints.Journal(tmp_path).in_use(),
    ):
        trained(replace(LEARNER, envs=2))
    (tmp_path / "0" / "agent.json").write_bytes(b"cut short")
    with pytest.raises(InputError, match="delete it"), checkpoints.Journal(tmp_path).in_use():
        trained()


def test_a_checkpoint_keeps_an_array_in_fortran_order(tmp_path):
    state = {"weights": np.asfortranarray(np.arange(6.0).reshape(2, 3))}
    journal = checkpoints.Journal(tmp_path)
    journal.keep(0, checkpoints.snapshot(state))
    journal.flush()
    restored = checkpoints.restore(checkpoints.Journal(tmp_path).take()[1], state)
    assert restored["weights"].tolist() == [[0, 1, 2], [3, 4, 5]]
