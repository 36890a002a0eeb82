"""What a long stream of tasks costs, and how a policy does while θ is in doubt.

python benchmarks/streams.py [growth] [doubt]
"""

import resource
import sys
import time
from functools import partial

import gymnasium
import numpy as np

import shiftrl
from shiftrl.control.policy import PlainPolicy
from shiftrl.envs.mujoco import make
from shiftrl.perception.features import Context


def growth():
    """Forty pendulums with gains of either sign, and of a size from 0.6 to 1.5."""
    rng, agent, costs = np.random.default_rng(0), shiftrl.LifelongAdaRL(), []
    for number in range(40):
        gain, began = rng.choice([-1, 1]) * rng.uniform(0.6, 1.5), time.process_time()
        agent.learn(str(number), partial(gymnasium.make, "shiftrl/PendulumGain-v0", gain=gain))
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        costs.append((time.process_time() - began, memory))
    print(
        "Trained in tasks",
        [n + 1 for n, task in enumerate(agent.tasks) if task.outcome == "trained"],
    )
    for number in (10, 40):
        seconds, memory = costs[number - 1]
        outcome = agent.tasks[number - 1].outcome
        print(f"Task {number}, {outcome}: {seconds:.2f} CPU s, {memory:.0f} MB at the peak")


def doubt():
    """MuJoCo's inverted pendulum, whose motor may be wired backwards. It can fall in two steps."""

    def pole(gain):
        return partial(make, "InvertedPendulum-v5", gain=gain, max_episode_steps=200)

    tenths = {"mean θ": [], "moving belief, no target data": [], "θ from 50 transitions": []}
    for seed in range(3):
        sources = {str(gain): pole(gain) for gain in (-1.5, -1, -0.5, 0.5, 1, 1.5)}
        agent = shiftrl.AdaRL(seed=seed, samples=30_000).fit(sources)
        moving = agent.adapt()
        # The sources' θ have a mean of zero.
        mean = Context(moving.context.observation_factors, 0 * moving.context.change_factors)
        fixed = PlainPolicy(moving.interface, moving.view.states, mean, moving.network)
        for target in map(pole, (-1.25, -0.75, 0.75, 1.25)):
            policies = fixed, moving, agent.adapt(target)
            for found, policy in zip(tenths.values(), policies, strict=True):
                found.append(np.quantile(shiftrl.evaluate(policy, target, 50).returns, 0.1))
    for name, found in tenths.items():
        print(f"{name}: {np.mean(found):.0f} ({min(found):.0f})")


if __name__ == "__main__":
    parts = {"growth": growth, "doubt": doubt}
    for part in sys.argv[1:] or parts:
        parts[part]()
