"""CPU time to learn Gymnasium's Pendulum-v1, for shiftrl's SAC and for Stable-Baselines3's.

    pip install . stable-baselines3
    python benchmarks/continuous_speed.py [SEED]

shiftrl runs with its defaults. Stable-Baselines3 runs with its defaults and a learning rate of
1e-3, and stops at the first test that reaches the goal. Both are tested on the same 30 starts.
"""

import sys
import time

import gymnasium
import numpy as np
import stable_baselines3

from shiftrl.methods.oracle import Oracle

GOAL = -200
STEPS_BETWEEN_TESTS = 1000
MOST_STEPS = 20_000


def make() -> gymnasium.Env:
    return gymnasium.make("Pendulum-v1")


def score(policy: object) -> float:
    envs = gymnasium.vector.SyncVectorEnv([make] * 30)
    observations, total = envs.reset(seed=0)[0], np.zeros(30)
    for _ in range(200):
        observations, rewards, *_ = envs.step(policy.predict(observations, deterministic=True)[0])
        total += rewards
    return float(total.mean())


def main(seed: int) -> None:
    start = time.process_time()
    method = Oracle(seed=seed).fit({"a": make, "b": make})
    policy = method.adapt(make)
    seconds, steps = time.process_time() - start, method.curve.steps
    reached = steps[np.argmax(method.curve.returns[:, 0] >= GOAL)]
    print(f"shiftrl: {score(policy):.0f} after {steps[-1]:,} steps and {seconds:.0f} CPU s", end="")
    print(f"; its own tests first reach {GOAL} at {reached:,} steps", flush=True)

    peer = stable_baselines3.SAC("MlpPolicy", make(), learning_rate=1e-3, seed=seed)
    seconds, reached = 0.0, -np.inf
    while reached < GOAL and peer.num_timesteps < MOST_STEPS:
        start = time.process_time()
        peer.learn(STEPS_BETWEEN_TESTS, reset_num_timesteps=False)
        seconds += time.process_time() - start
        reached = score(peer)
    steps = peer.num_timesteps
    print(f"Stable-Baselines3: {reached:.0f} after {steps:,} steps and {seconds:.0f} CPU s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
