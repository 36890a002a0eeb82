"""Stable-Baselines3's `evaluate_policy` drives shiftrl's policies unchanged.

    pip install . stable-baselines3
    python benchmarks/sb3_evaluate_policy.py runs/pendulum-continuous

The argument is the folder of a finished run. Each of its adapted policies is scored by
Stable-Baselines3, on a bare environment and on a vectorised one, beside the run's own score.
"""

import sys

import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from shiftrl.experiments.building import environments
from shiftrl.experiments.results import Results

EPISODES = 20


def main(folder: str) -> None:
    results = Results.open(folder)
    print(f"{'target':16}{'the run':>16}{'one env':>16}{'four envs':>16}{'four, sampled':>16}")
    for target, make in environments(results.spec, "targets").items():
        policy = results.policy(target)
        own = results.scores(results.reference, target, results.spec.main_budget)[0].returns
        single = Monitor(make())
        single.reset(seed=0)
        several = DummyVecEnv([lambda make=make: Monitor(make())] * 4)
        several.seed(0)
        scores = [own] + [
            evaluate_policy(policy, env, EPISODES, deterministic, return_episode_rewards=True)[0]
            for env, deterministic in ((single, True), (several, True), (several, False))
        ]
        cells = (f"{np.mean(one):.0f} ± {np.std(one) / len(one) ** 0.5:.0f}" for one in scores)
        print(f"{target:16}" + "".join(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main(sys.argv[1])
