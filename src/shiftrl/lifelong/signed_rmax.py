"""SignedRMax: transfer under a stated limit on how much better a new task can be."""

from dataclasses import KW_ONLY, dataclass, field
from typing import final

import numpy as np

from shiftrl._storage import stored
from shiftrl.lifelong._checks import check_amount
from shiftrl.lifelong._kernel import KNOWN
from shiftrl.lifelong._learner import NEVER, Learner
from shiftrl.lifelong._models import Pool
from shiftrl.lifelong._refutation import Refutation, lower_limit, next_test
from shiftrl.lifelong.agent import Agent


@final
@stored("signed-rmax")
@dataclass(eq=False)
class SignedRMax(Agent):
    """RMax that values an unknown pair at R̄ + `max_gain` + γ T̄·V, from the pooled earlier tasks.

    Args:
        max_gain: The assumption, in reward units: (R − Rᵢ) + γ (T − Tᵢ)·V* is at most this at
            every pair, for every earlier task i. A true `d_max` is a true `max_gain`, but a far
            smaller one usually holds, because losses do not count and do cancel gains.
        refute: Drop the assumption, for good, when the samples contradict it.
    """

    _: KW_ONLY
    max_gain: float
    refute: bool = True

    _pool: Pool | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_amount("max_gain", self.max_gain)

    def _prepare(self, learner: Learner) -> None:
        if self._pool is not None and self.refutation is None:
            learner.load(self._pool)
            learner.header["max_gain"] = self.max_gain
            learner.header["review_at_step"] = next_test(0) if self.refute else NEVER
            learner.replan()

    def _review(self, learner: Learner) -> None:
        header = learner.header
        header["review_at_step"] = next_test(header["steps"])
        for pair, gain in self._least_gains(learner):
            if gain > self.max_gain:
                place = divmod(pair, learner.size[1])
                step = int(header["steps"])
                self.refutation = Refutation(self.tasks_seen, step, *place, self.max_gain, gain)
                header["max_gain"], header["review_at_step"] = np.inf, NEVER
                learner.replan()
                return

    def _least_gains(self, learner: Learner) -> list[tuple[int, float]]:
        """Lower confidence limits on the gain over the pool, where the plain estimate is too high.

        Current values stand in for V*, and the outcomes on record for all that are possible.
        """
        pairs, pool = learner.pairs, learner.pool()
        edges = learner.edges[learner.edge_order()[1]]
        ahead = self.gamma * learner.tables.values[pool.successors]

        def mean_outcome(reward_sum: str, count: str) -> np.ndarray:
            total = pairs[reward_sum] + np.bincount(pool.pairs, edges[count] * ahead, len(pairs))
            return total / np.maximum(pairs[count], 1)

        now = mean_outcome("reward_sum", "count")
        before = mean_outcome("pooled_reward_sum", "pooled_count")
        compared = (pairs["status"] == KNOWN) & (pairs["pooled_count"] > 0)
        gains = []
        for pair in np.flatnonzero(compared & (now - before > self.max_gain + 1e-9)):
            own = slice(*np.searchsorted(pool.pairs, [pair, pair + 1]))
            worst = (pool.lowest[own] + ahead[own]).min()
            spread = (pool.highest[own] + ahead[own]).max() - worst
            least_now = lower_limit((now[pair] - worst) / spread, pairs["count"][pair])
            shortfall = 1 - (before[pair] - worst) / spread
            most_before = 1 - lower_limit(shortfall, pairs["pooled_count"][pair])
            gains.append((int(pair), float(spread * (least_now - most_before))))
        return gains

    def _remember(self, learner: Learner) -> None:
        self._pool = learner.pool() if self.refutation is None else None
