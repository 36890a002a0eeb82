"""`shiftrl.evaluate`: what a policy really earns in an environment."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import play
from shiftrl.control.policy import Policy
from shiftrl.control.streams import episode_seeds, open_stream
from shiftrl.data.collection import Predicts, actor, single_rows
from shiftrl.data.domain import SimulatedDomain, Simulator, as_domain, naming

MOST_AT_ONCE = 100


@final
@dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return of each episode."""

    returns: Float[np.ndarray, " episodes"]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 90% interval for the mean. One episode gives no bounds."""
        count, margin = len(self.returns), np.inf
        if count > 1:
            margin = float(stdtrit(count - 1, 0.95) * self.returns.std(ddof=1) / count**0.5)
        return self.mean - margin, self.mean + margin

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.mean:.4g} (90%: {low:.4g} to {high:.4g}; episodes: {len(self.returns)})"


@entry_point
def evaluate(
    policy: Predicts | Callable[[Any], Any],
    env: Simulator | SimulatedDomain,
    episodes: int = 30,
    seed: int = 0,
) -> Evaluation:
    """Play whole episodes with the best actions of `policy`, which may be any that `collect` takes.

    `env` is an environment, or a function that makes one, which lets episodes run side by side.
    """
    if episodes < 1 or seed < 0:
        raise InputError(
            f"needs at least 1 episode and a seed from 0 up, got {episodes} and {seed}"
        )
    domain = as_domain(env)
    if not isinstance(domain, SimulatedDomain):
        raise InputError("a policy cannot be evaluated on a log; pass an environment")
    if isinstance(policy, Policy):
        domain.adopt(policy.interface, "the policy")
        if domain.observation_shape != policy.interface.observations.shape:
            raise InputError(f"the policy is for {policy.interface}, not {domain.interface}")

    returns: list[float] = []
    for batch, done in enumerate(range(0, episodes, MOST_AT_ONCE)):
        count = min(MOST_AT_ONCE, episodes - done)
        if isinstance(policy, Policy) and (domain._dynamics or not domain.borrowed):
            contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], policy.context)
            greedy = EpsilonGreedy(policy.network, 0.0, policy.interface.actions)
            with open_stream([domain], policy.view, contexts, count) as stream:
                played = play(stream, greedy, seed + batch)
            domain.charge(int(played.lengths.sum()))
            returns += played.returns.tolist()
        else:
            returns += [_episode(policy, domain, one) for one in episode_seeds(seed + batch, count)]
    return Evaluation(np.array(returns))


def _episode(policy: Predicts | Callable[[Any], Any], domain: SimulatedDomain, seed: int) -> float:
    total = 0.0
    with naming([domain]), closing(domain._make()) as env:
        rows = single_rows(env, domain.interface.observations, actor(env, policy, seed), seed)
        for *_, reward, _, terminated, truncated in islice(rows, domain.horizon):
            total += reward
            domain.charge(1)
            if terminated or truncated:
                break
    return total
