"""The pong-orientation preset from end to end on the real emulator, with next to no training."""

import re
from contextlib import closing
from functools import partial, partialmethod
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation

import shiftrl
from shiftrl import experiments
from shiftrl._errors import InputError
from shiftrl.experiments import building
from shiftrl.methods import dataset, exploration
from shiftrl.methods.trainer import Trainer
from shiftrl.report import sprites
from shiftrl.report.page import Page

pytest.importorskip("ale_py")

SPEC = experiments.load("pong-orientation")
pong = partial(gymnasium.make, "shiftrl/Pong-v0", **SPEC.arguments)


@pytest.fixture(scope="module")
def agent():
    learner = shiftrl.DQN(
        envs=2, capacity=500, updates=1, test_episodes=2, episode_steps=10, keep_replay=True
    )
    brief = {"steps": 300, "learner": learner, "imagination": 0.0, "members": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "MAX_RANDOM_BYTES", 0)
        patch.setattr(exploration, "ENVS", 2)
        # Verdicts rest on a few thousand rows.
        patch.setattr(Trainer, "__init__", partialmethod(Trainer.__init__, recorded_share=15))
        agent = shiftrl.AdaRL(perception=shiftrl.MiSSVAE(history=3, updates=10), **brief)
        return agent.fit(building.environments(SPEC, "sources"))


def test_an_adapted_policy_plays_a_turned_game_as_it_plays_the_upright_one(agent, tmp_path):
    turned = partial(pong, orientation=90, colour="yellow", max_episode_steps=200)
    policy = agent.adapt(turned)
    assert policy.context.observation_factors.appearance.degrees == 90
    # The model fits, or the verdict would be `unexplained`. But 300 steps teach no Pong.
    assert policy.verdict == agent.adapt(pong).verdict == "unlearned"
    policy.save(tmp_path / "policy")

    with closing(turned()) as env, closing(pong()) as plain:
        game = shiftrl.collect(env, 150, seed=5, policy=shiftrl.load(tmp_path / "policy"))
        usual = shiftrl.collect(plain, 150, seed=5, policy=agent.adapt(pong))
    assert game.rewards.any()
    assert len(set(game.actions)) > 1
    np.testing.assert_array_equal(game.actions, usual.actions)
    assert np.all(np.abs(shiftrl.evaluate(policy, turned, episodes=2).returns) <= 6)
    with pytest.raises(InputError, match=r"shape \(160, 210, 3\), got uint8 of shape \(210"):
        policy.predict(usual.observations[0])


def test_the_manuals_example_runs(agent, blocks, example):
    with closing(pong(orientation=90, colour="yellow")) as env:
        names = example(blocks("pixels.md")[0], agent, frame=env.reset(seed=0)[0], state=None)
        assert names["action"] in env.action_space


def test_a_turned_game_differs_only_in_how_it_looks(agent):
    assert agent.explanation.changed == set()
    assert "differ at most in how they look" in str(agent.explanation)


def test_a_shifted_picture_is_unexplained(agent):
    policy = agent.adapt(
        lambda: TransformObservation(pong(), partial(np.roll, shift=40, axis=0), None)
    )
    assert policy.verdict == "unexplained"
    assert "No turn, scale, colours and noise level" in policy.reason


def test_the_report_shows_every_domain(agent):
    targets = building.environments(SPEC, "targets")
    results = SimpleNamespace(spec=SPEC, named=str, policy=lambda name: agent.adapt(targets[name]))
    page = Page("Pong")
    sprites.add_sections(page, results)
    cells = re.sub("<[^>]+>", " ", page.html())
    assert re.search(r"180°\s+180°\s+1.00\s+0.00", cells)
    assert re.search(r"270° \(target\)\s+270°", cells)
    assert "#ececec" in cells  # The ball's colour.
