"""CPU seconds to a return of 6,000 on HalfCheetah-v5, beside SBX's CrossQ.

    pip install '.[mujoco]' sbx-rl
    python benchmarks/locomotion_speed.py [SEEDS]

shiftrl has its default learner. CrossQ is tuned for one core: 2×128 networks, batches of 128, and 8
updates for each step of 16 environments. Each run is a new process with nothing compiled, and is
tested on 3 episodes every 10,000 steps or so. Imports and tests are left out of the time.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from unittest import mock

import gymnasium

import shiftrl
from shiftrl.control import training
from shiftrl.data.domain import SimulatedDomain
from shiftrl.methods.budget import Budget
from shiftrl.methods.conditioning import Conditioning
from shiftrl.methods.dataset import gather

GOAL, MOST_STEPS, BETWEEN_TESTS, EPISODES = 6000, 200_000, 10_000, 3
make = partial(gymnasium.make, "HalfCheetah-v5")


class Clock:
    def __init__(self):
        self.began, self.tests = time.process_time(), 0

    def test(self, score):
        """Report, and end the process, once `score()` reaches the goal or the steps run out."""
        before, earned = time.process_time(), score()
        self.tests += 1
        if earned >= GOAL or self.tests * BETWEEN_TESTS >= MOST_STEPS:
            steps, seconds = self.tests * BETWEEN_TESTS, before - self.began
            print(f"{earned:,.0f} after {steps:,} steps and {seconds:.0f} CPU s", flush=True)
            os._exit(0)
        self.began += time.process_time() - before


def ours(seed):
    clock, sources = Clock(), {"stock": SimulatedDomain(make)}
    dataset = gather(sources, None, seed, budget=Budget.of(MOST_STEPS // 5, sources))
    blind, play = Conditioning.blind(dataset), training.play
    learner = replace(shiftrl.SAC.for_size(17, 6), test_episodes=EPISODES)

    def tested(*arguments):
        clock.test(lambda: play(*arguments).returns.mean())
        return training.Episodes.unplayed(EPISODES)

    seen = blind.extractor, blind.contexts(dataset, ["stock"]), dataset.reward_scale
    length = {"steps": MOST_STEPS, "checkpoints": MOST_STEPS // BETWEEN_TESTS}
    with mock.patch.object(training, "play", tested):
        training.train(learner, [sources["stock"]], *seen, seed=seed, **length)


def crossq(seed):
    from sbx import CrossQ
    from stable_baselines3.common.env_util import make_vec_env

    clock = Clock()
    model = CrossQ(
        "MlpPolicy",
        make_vec_env(make, 16, seed),
        batch_size=128,
        gradient_steps=8,
        learning_starts=4096,
        policy_kwargs={"net_arch": {"pi": [128, 128], "qf": [128, 128]}},
        seed=seed,
    )
    while True:
        model.learn(BETWEEN_TESTS, reset_num_timesteps=False)
        clock.test(lambda: shiftrl.evaluate(model, make, EPISODES).mean)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        {"shiftrl": ours, "CrossQ": crossq}[sys.argv[1]](int(sys.argv[2]))
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        for name in ("shiftrl", "CrossQ"):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, name, str(seed)]
                settings = os.environ | {"XDG_CACHE_HOME": cache}
                done = subprocess.run(command, env=settings, capture_output=True, text=True)
            print(f"seed {seed}, {name}: {done.stdout.strip() or done.stderr}", flush=True)
