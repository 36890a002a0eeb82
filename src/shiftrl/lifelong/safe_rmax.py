"""SafeRMax: check old knowledge against the new task, instead of trusting it or relearning it."""

from dataclasses import KW_ONLY, dataclass, field
from typing import final

import numpy as np

from shiftrl._storage import stored
from shiftrl.lifelong._checks import check_amount, check_count
from shiftrl.lifelong._kernel import BORROWED, UNKNOWN
from shiftrl.lifelong._learner import NEVER, Learner
from shiftrl.lifelong._models import Pool
from shiftrl.lifelong.agent import Agent

# A reward this close to the pool's, as a share of the reward range, is no surprise.
_REWARD_MARGIN = 0.1
_SMALL_POOL = 500


@final
@stored("safe-rmax")
@dataclass(eq=False)
class SafeRMax(Agent):
    """RMax that borrows from earlier tasks what can happen at a pair, but not how often.

    1. A pair is unknown, and fully optimistic, until most of its samples in this task are
       outcomes that earlier tasks have shown there. One such sample is enough.
    2. Its missing samples, up to `n_known`, are then taken to be the best outcome on record. So
       the agent goes on trying a pair for as long as other odds could make it the best choice.
       It may also hide a prize that no sample has shown. So the poorer the known rewards are, the
       more samples a pair gets at once.
    3. Audits make borrowed pairs unknown again, for one more real sample each. They find the
       outcomes that no task has shown yet, and in the end leave no borrowed sample in use.

    A known pair is estimated again each time its samples double.

    Args:
        audit_every: Steps per audit, on average. A pool of fewer pairs than this gets an audit
            per that many steps.
        unseen_chance: After n real samples, a borrowed pair is valued as if it paid the highest
            reward with this chance divided by n.
    """

    _: KW_ONLY
    audit_every: int = 500
    unseen_chance: float = 0.25

    _pool: Pool | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("audit_every", self.audit_every)
        check_amount("unseen_chance", self.unseen_chance)

    def _prepare(self, learner: Learner) -> None:
        header = learner.header
        header["refines"] = True
        if self._pool is not None:
            learner.load(self._pool)
            header["borrows"], header["unseen_chance"] = True, self.unseen_chance
            header["reward_margin"] = _REWARD_MARGIN * header["reward_span"]
            self._schedule_audit(learner)

    def _review(self, learner: Learner) -> None:
        """Audit the borrowed pairs that are cheapest to reach and rest on the fewest samples."""
        pairs = learner.pairs
        borrowed = np.flatnonzero(pairs["status"] == BORROWED)
        visits = learner.tables.states["visits"][borrowed // learner.size[1]]
        urgency = np.sqrt(visits) / pairs["count"][borrowed]
        audited = borrowed[np.argsort(-urgency, kind="stable")[: self._audits_due]]
        pairs["status"][audited] = UNKNOWN
        learner.replan(audited)
        self._schedule_audit(learner)

    def _schedule_audit(self, learner: Learner) -> None:
        """Audit in batches that grow with time and size: a detour and a replan serve them all."""
        header = learner.header
        pooled_pairs = max(int(np.count_nonzero(learner.pairs["pooled_count"])), 1)
        steps, interval = int(header["steps"]), min(pooled_pairs, self.audit_every)
        # By the deadline there has been time to audit every sample, so borrowing ends.
        steps_left = int(header["n_known"]) * pooled_pairs * interval - steps
        if steps_left <= 0:
            header["borrows"], header["review_at_step"] = False, NEVER
            learner.pairs["status"][learner.pairs["status"] == BORROWED] = UNKNOWN
            learner.replan()
            return
        wait = min(max(pooled_pairs, pooled_pairs**2 // _SMALL_POOL, steps // 4), steps_left)
        self._audits_due = wait // interval
        header["review_at_step"] = steps + wait

    def _remember(self, learner: Learner) -> None:
        self._pool = learner.pool()
