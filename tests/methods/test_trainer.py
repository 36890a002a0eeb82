"""The trainer's decisions, with scripted returns in place of training."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest

from shiftrl.control.dqn import DQN
from shiftrl.control.episodes import Episodes
from shiftrl.control.pqn import PQN
from shiftrl.control.training import LearningCurve, Trained
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import DiscreteActions
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods import trainer
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.trainer import Candidate, Stage, Trainer


class Scored:
    """A network that earns `score` in every episode."""

    def __init__(self, score):
        self.score = score

    def rebased(self):
        return Scored(self.score)

    @property
    def episodes(self):
        return Episodes(np.full(8, float(self.score)), np.ones(8, int), np.zeros(8, bool))

    @property
    def trained(self):
        curve = LearningCurve(np.array([100]), np.array([[self.score]]))
        return Trained(self, curve, None, [self], [self.episodes], np.zeros(1))


@pytest.mark.parametrize(
    ("cycles", "best", "restarts"),
    [
        ([150, 150], 150, [100, None]),
        ([20, 160, 160], 160, [100, 100, None]),
        ([150, 30, 200, 200], 200, [100, None, 150, None]),
        ([20, 30, 20, 30, 20], 100, [100] * 5),
    ],
)
def test_training_goes_back_to_the_best_policy_after_a_relapse(monkeypatch, cycles, best, restarts):
    starts, scores = [], iter(cycles)

    def train(*_, network=None, **__):
        starts.append(network and network.score)
        return Scored(next(scores)).trained

    monkeypatch.setattr(trainer, "_line", lambda *_: ())
    monkeypatch.setattr(Trainer, "_train", train)
    monkeypatch.setattr(Trainer, "_test", lambda _, network, *__: network.episodes)
    monkeypatch.setattr(Trainer, "_far_from_ceiling", lambda *_: False)
    warm, plain = Scored(100), SimpleNamespace(imagined=None)
    candidate = Candidate(warm, warm.episodes, np.zeros(1), 0.99)
    first = Stage(PQN(), plain, candidate, warm.trained, warm.trained.curve, Scored(0).episodes)
    assert Trainer({}, PQN(), None, None, 0).finish(first, None, plain).best.network.score == best
    assert starts == restarts


def test_the_warm_ups_replay_outlasts_a_training_that_started_from_it(monkeypatch):
    learner, actions = DQN(capacity=8, priority=0.6, keep_replay=True), DiscreteActions((2,))
    state = learner.start(learner.new_network(3, actions, np.random.default_rng(0)), 3, actions)
    first = SimpleNamespace(
        learner=learner, conditioning=None, trained=SimpleNamespace(state=state)
    )
    monkeypatch.setattr(trainer, "_line", lambda *_: (np.eye(3), np.ones(3)))
    use_up = jax.jit(partial(jax.tree.map, lambda leaf: leaf + 1), donate_argnums=0)
    for _ in range(2):
        used = use_up(trainer._carried_replay(first, None, None))
        assert (used.added, used.rows.features.min(), used.errors.max()) == (1, 2, 1)


@pytest.mark.parametrize(("logged", "longest"), [([5, 9], 200), ([45, 45], 45)])
def test_two_falls_at_one_step_are_no_time_limit_if_other_episodes_end_sooner(logged, longest):
    ends = np.concatenate([np.arange(length) == length - 1 for length in logged])
    zeros = np.zeros((len(ends), 1))
    log = Trajectories(zeros, zeros, np.ones(len(ends)), zeros, ends)
    played = Episodes(np.full(2, 44.0), np.full(2, 45), np.ones(2, bool))
    dataset = Dataset(None, None, {}, {"a": log}, None, None, {})
    assert dataset.longest("a", played, time_limit=200) == longest


@pytest.mark.parametrize(
    ("paid_every", "horizon", "learner"), [(50, 27_000, DQN), (2, 27_000, PQN), (50, 500, PQN)]
)
def test_only_long_games_with_sparse_rewards_get_a_replay(paid_every, horizon, learner):
    domain = SimulatedDomain(partial(gymnasium.make, "CartPole-v1", max_episode_steps=horizon))
    log = replace(domain.collect(200, 0), rewards=1.0 * (np.arange(200) % paid_every == 0))
    dataset = Dataset(domain.interface, None, {}, {"a": log}, None, None, {})
    assert type(Trainer.of({"a": domain}, dataset, None, None, 0).usual) is learner
