"""CPU time of each warm call on a pendulum's agent, beside a bare jitted call: `latency.py`."""

import tempfile
import time
import timeit
from functools import partial

import gymnasium
import jax
import numpy as np

import shiftrl


def microseconds(call, number):
    call()
    return min(timeit.repeat(call, timer=time.process_time, number=number)) / number * 1e6


if __name__ == "__main__":
    pendulum = partial(gymnasium.make, "shiftrl/PendulumGain-v0")
    sources = {str(gain): partial(pendulum, gain=gain) for gain in (-1.5, -0.5, 0.5, 1.5)}
    agent, log = shiftrl.AdaRL(samples=10_000).fit(sources), shiftrl.collect(pendulum(gain=0.75))
    policy, bare, seen = agent.adapt(log), jax.jit(lambda x: x + 1), log.observations
    least = microseconds(lambda: np.asarray(bare(seen[0])), 1000)
    with tempfile.TemporaryDirectory() as folder:
        policy.save(folder)
        calls = {
            "predict": partial(policy.predict, seen[0], policy.predict(seen[0])[1]),
            "predict, 50 at once": partial(policy.predict, seen, policy.predict(seen)[1]),
            "adapt": partial(agent.adapt, log),
            "load a policy": partial(shiftrl.load, folder),
        }
        for name, call in calls.items():
            spent = microseconds(call, 50)
            print(f"{name}: {spent:,.0f} µs, or {spent / least:,.0f} bare jitted calls")
