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
    """A Cartpole whose motor may be wired backwards, with no data of the target."""

    def cartpole(gain):
        return partial(gymnasium.make, "shiftrl/Cartpole-v0", gain=gain, max_episode_steps=500)

    print("The tenth percentile of 100 returns, of at most 500: seed, gain, belief, mean θ")
    for seed in range(3):
        sources = {str(gain): cartpole(gain) for gain in (-1.5, -1, -0.5, 0.5, 1, 1.5)}
        policy = shiftrl.AdaRL(seed=seed, samples=60_000).fit(sources).adapt()
        # The sources' θ have a mean of zero.
        mean = Context(policy.context.observation_factors, 0 * policy.context.change_factors)
        fixed = PlainPolicy(policy.interface, policy.view.states, mean, policy.network)
        for gain in (-0.75, 0.75):
            scores = (shiftrl.evaluate(each, cartpole(gain), 100) for each in (policy, fixed))
            print(seed, gain, *(np.quantile(each.returns, 0.1) for each in scores), flush=True)


if __name__ == "__main__":
    parts = {"growth": growth, "doubt": doubt}
    for part in sys.argv[1:] or parts:
        parts[part]()
