"""How often each verdict is right, how value at risk tracks the real loss, and continued learning.

Each family has 50 draws built for each verdict. Its `unexplained` draws change a mechanism that
is the same in all its sources.
"""

from collections import Counter
from functools import partial

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy.stats import spearmanr

import shiftrl
from shiftrl.methods import make_method

DRAWS = 50


def pendulum(gain):
    return gymnasium.make("shiftrl/PendulumGain-v0", gain=gain)


def goal(place):
    return gymnasium.make("shiftrl/MovingGoal-v0", goal=place)


def with_reward_scaled(env, rng):
    factor = rng.uniform(1.3, 2)
    return wrappers.TransformReward(env, lambda reward: factor * reward)


def with_pushes_permuted(env, rng):
    order = [(2, 1, 0), (1, 0, 2), (0, 2, 1), (1, 2, 0), (2, 0, 1)][rng.integers(5)]
    return wrappers.TransformAction(env, order.__getitem__, env.action_space)


def motor_idle(env, seed):
    """The motor never runs, so nothing shows its gain."""
    return shiftrl.collect(env, 50, seed, policy=lambda _: 1)


def one_step(env, seed):
    """One distance fits a goal on either side."""
    while abs((log := shiftrl.collect(env, 1, seed)).rewards[0]) < 0.5 or (
        abs(log.observations[0, 0]) - log.rewards[0] > 2.5
    ):
        seed += DRAWS
    return log


FAMILIES = {
    "pendulum-gain": (pendulum, (-1.5, -1, -0.5, 0.5, 1, 1.5), with_reward_scaled, motor_idle),
    "moving-goal": (goal, (-2, -1, 0, 1, 2), with_pushes_permuted, one_step),
}


def draws(make, edge, alter, uninformative):
    """(true verdict, function that makes the target, the same unaltered, the target's log)"""
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        inside = partial(make, edge * rng.uniform(-0.95, 0.95))
        outside = partial(make, edge * rng.choice([-1, 1]) * rng.uniform(1.15, 1.6))

        def altered(inside=inside, seed=seed):
            return alter(inside(), np.random.default_rng([seed, 1]))

        targets = {"interpolating": inside, "extrapolating": outside, "unexplained": altered}
        for verdict, target in targets.items():
            plain = inside if target is altered else target
            yield verdict, target, plain, shiftrl.collect(target(), 50, seed)
        unseen = partial(make, edge * rng.uniform(-0.6, 0.6))
        yield "uncertain", unseen, unseen, uninformative(unseen(), seed)


def score(policy, make):
    return shiftrl.evaluate(policy, make, episodes=10).mean


def turned(make, value):
    """A domain in which coasting and pushing left have changed places."""
    env = make(value)
    return wrappers.TransformAction(env, (1, 0, 2).__getitem__, env.action_space)


def continued_learning(agent, sources, target):
    print("  verdict before:", agent.adapt(target).verdict)
    before = [score(agent.adapt(make), make) for make in sources.values()]
    agent.extend("new", target, steps=200_000)
    after = [score(agent.adapt(make), make) for make in sources.values()]
    scratch = make_method("oracle", steps=200_000).fit(sources)
    scratch.adapt(target)
    for name, curve in (("continued", agent.curve), ("from scratch", scratch.curve)):
        print(
            f"  {name}:",
            dict(zip(curve.steps.tolist(), curve.returns[:, 0].round().tolist(), strict=True)),
        )
    print("  old sources before and after:", np.round(before), np.round(after))


if __name__ == "__main__":
    for family, (make, values, alter, uninformative) in FAMILIES.items():
        sources = {str(value): partial(make, value) for value in values}
        agent = shiftrl.AdaRL().fit(sources)
        right, risks, losses = Counter(), [], []
        for verdict, target, plain, log in draws(make, values[-1], alter, uninformative):
            policy = agent.adapt(log)
            right[verdict] += policy.verdict == verdict
            if len(risks) < 60:
                # The mark is what the agent earns in the unaltered domain, given ample data.
                informed = agent.adapt(shiftrl.collect(plain(), 400))
                losses.append(abs(score(informed, plain) - score(policy, target)))
                risks.append(policy.value_at_risk)
        print(family, {str(verdict): f"{count}/{DRAWS}" for verdict, count in right.items()})
        print(f"  value at risk against loss: Spearman {spearmanr(risks, losses)[0]:.2f}")
        continued_learning(agent, sources, partial(turned, make, values[-2]))
