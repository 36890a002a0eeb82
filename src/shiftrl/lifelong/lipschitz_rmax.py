"""The agents of Lecarpentier et al. (2021). Each lowers RMax's value for unknown pairs."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass, field
from typing import final

import numpy as np

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.lifelong._checks import check_amount, check_count, check_probability
from shiftrl.lifelong._learner import NEVER, Learner
from shiftrl.lifelong._models import PartialModel
from shiftrl.lifelong._refutation import Refutation, least_distances, next_test
from shiftrl.lifelong.agent import Agent
from shiftrl.lifelong.bounds import LipschitzBound, Scale, model_distance_bound


@stored("largest-q")
@dataclass(eq=False)
class LargestQ:
    """MaxQInit's memory: the largest final Q[s, a] of the tasks so far."""

    q: np.ndarray | float = -math.inf
    tasks: int = 0

    def add(self, q: np.ndarray) -> None:
        self.q, self.tasks = np.maximum(self.q, q), self.tasks + 1

    def bound(self, p_min: float, delta: float) -> np.ndarray | float:
        """`q`, once a task of probability `p_min` has been met but for a chance of `delta`.

        A task that was missed would stay unsolved under it, so ever rarer ones go without.
        """
        enough = (1 - p_min) ** self.tasks <= delta
        return self.q if enough and math.isqrt(self.tasks) ** 2 != self.tasks else math.inf


@stored("source")
@dataclass(eq=False)
class Source:
    """A remembered task.

    Attributes:
        model: Its known pairs, from `n_known` samples each.
        q: An upper bound on its Q*.
        evidence: Every pair tried, from all samples counted. It serves to test the prior.
        least_q: A lower bound on its Q*, for the same test.
    """

    model: PartialModel
    q: np.ndarray
    evidence: PartialModel
    least_q: np.ndarray


@final
@stored("maxqinit")
@dataclass(eq=False)
class MaxQInit(Agent):
    """Starts from the largest Q seen at each pair, after enough tasks (Abel et al., 2018).

    Args:
        p_min: The assumption: tasks are drawn independently, each with at least this probability.
    """

    _: KW_ONLY
    p_min: float = 0.2

    _largest: LargestQ = field(default_factory=LargestQ, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_probability("p_min", self.p_min)

    def _prepare(self, learner: Learner) -> None:
        learner.set_bound(np.minimum(learner.q, self._largest.bound(self.p_min, self.delta)))

    def _remember(self, learner: Learner) -> None:
        self._largest.add(learner.q)


@dataclass(eq=False)
class _LipschitzAgent(Agent):
    """Algorithm 1 of the paper. `LRMax` documents the settings."""

    _: KW_ONLY
    d_max: float | None = None
    refute: bool = True
    memory: int | None = None
    estimate_d_max: bool = False
    p_min: float = 0.2
    refresh: float = 0.1

    _sources: list[Source] = field(default_factory=list, init=False, repr=False)
    _largest_distance: np.ndarray | float = field(default=0.0, init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.d_max is not None:
            check_amount("d_max", self.d_max)
        if self.memory is not None:
            check_count("memory", self.memory, least=0)
        check_probability("p_min", self.p_min)
        if self.estimate_d_max and self.p_min > 0.5:
            raise InputError(f"estimate_d_max needs a p_min of at most 0.5, not {self.p_min}")
        check_amount("refresh", self.refresh)

    @property
    def _scale(self) -> Scale:
        return Scale(self.gamma, self._rewards, float(self.epsilon))

    def _prepare(self, learner: Learner) -> None:
        scale, header = self._scale, learner.header
        for source in self._sources:
            source.model.check(learner.size)
            source.evidence.check(learner.size)
            if not source.q.shape == source.least_q.shape == learner.size:
                raise InputError("the agent's memory is damaged: a Q table has the wrong size")
        self._cap = self._assumed_distance(learner.size)
        self._bounds = [LipschitzBound(old.model, old.q, scale, self._cap) for old in self._sources]
        self._least_weights = [scale.weights(source.least_q) for source in self._sources]
        self._tested_counts = np.zeros(len(learner.pairs), np.int64)
        testing = self.refute and self._sources and np.isfinite(self._cap).any()
        header["review_at_step"] = next_test(header["steps"]) if testing else NEVER
        learner.set_bound(self._upper_bound(learner))
        self._tighten(learner)

    def _review(self, learner: Learner) -> None:
        header = learner.header
        if header["steps"] >= header["review_at_step"]:
            header["review_at_step"] = next_test(header["steps"])
            self._test_prior(learner)
        if header["known_pairs"] >= header["review_at_known"]:
            self._tighten(learner)

    def _tighten(self, learner: Learner) -> None:
        """Recompute D̂, d̂ and Û, and say when to do so next."""
        header = learner.header
        if not self._bounds or self._prior_is_all_there_is(learner):
            header["review_at_known"] = NEVER
            return
        model = learner.model()
        for bound in self._bounds:
            bound.tighten(model, learner.q)
        learner.set_bound(self._upper_bound(learner))
        known = int(header["known_pairs"])
        header["review_at_known"] = known + max(1, math.ceil(min(self.refresh * known, 1e9)))

    def _prior_is_all_there_is(self, learner: Learner) -> bool:
        """Whether the ε terms alone lift every D̂ past the cap, which makes d̂ a constant."""
        scale, sink = self._scale, learner.size[0]
        if any((source.model.successors == sink).any() for source in self._sources):
            return False  # distance stops accumulating where an episode ends
        best = min(q.max() for q in (learner.q, *(source.q for source in self._sources)))
        error = scale.model_error(scale.weights(np.full((1, 1), best)))
        return self._cap.min() == self._cap.max() <= min(2 * error, scale.span / 2 + error)

    def _upper_bound(self, learner: Learner) -> np.ndarray:
        """Û[s, a]."""
        upper = np.full(learner.size, learner.highest_value)
        for bound in self._bounds:
            np.minimum(upper, bound.upper_bound, out=upper)
        return upper

    def _assumed_distance(self, size: tuple[int, int]) -> np.ndarray:
        """The cap on D̂[s, a]: the prior, and the online estimate where it can be trusted."""
        cap = np.full(size, math.inf)
        if self.refutation is not None:
            return cap
        if self.estimate_d_max:
            tasks = sum((source.model.counts > 0 for source in self._sources), np.zeros(size))
            # The chance that the two most distant tasks are not both among those.
            missed = 2 * (1 - self.p_min) ** tasks - (1 - 2 * self.p_min) ** tasks
            cap = np.where(missed <= self.delta, self._largest_distance, cap)
        return cap if self.d_max is None else np.minimum(cap, self.d_max)

    def _test_prior(self, learner: Learner) -> None:
        pairs = np.flatnonzero(learner.pairs["count"] != self._tested_counts)
        if len(pairs) == 0:
            return
        self._tested_counts = learner.pairs["count"].copy()
        evidence, scale, cap = learner.evidence(), self._scale, self._cap.ravel()[pairs]
        distance = np.maximum.reduce(
            [
                least_distances(evidence, source.evidence, pairs, weights, scale)
                for source, weights in zip(self._sources, self._least_weights, strict=True)
            ]
        )
        worst = (distance - cap).argmax()
        if distance[worst] > cap[worst]:
            self.refutation = Refutation(
                self.tasks_seen,
                int(learner.header["steps"]),
                *divmod(int(pairs[worst]), learner.size[1]),
                stated=float(cap[worst]),
                at_least=float(distance[worst]),
            )
            self._forget_prior()
            self._prepare(learner)

    def _forget_prior(self) -> None:
        """Values that were learned under a false prior bound nothing, so solve for them again."""
        for source in self._sources:
            source.q = source.model.solve(self.gamma, self._rewards[1])

    def _remember(self, learner: Learner) -> None:
        if self.memory is not None and len(self._sources) >= self.memory:
            return
        model, scale = learner.model(), self._scale
        least_q = model.solve(self.gamma, self._rewards[0])
        new = Source(model, learner.q.copy(), learner.evidence(), least_q)
        for old in self._sources if self.estimate_d_max else ():
            shared = (old.model.counts > 0) & (model.counts > 0)
            for first, second in itertools.permutations((old, new)):
                weights = scale.weights(second.q)
                distance = model_distance_bound(first.model, second.model, weights, scale)
                self._largest_distance = np.maximum(self._largest_distance, distance * shared)
        self._sources.append(new)


@final
@stored("lrmax")
@dataclass(eq=False)
class LRMax(_LipschitzAgent):
    """Lipschitz RMax: unknown pairs are worth Û, the least Q̄ + Δ̂ over the remembered tasks.

    Args:
        d_max: A prior, in reward units: D_sa is at most this between any two tasks.
        refute: Drop the prior, for good, when the samples contradict it. False is as published.
        memory: Remember only the first so many tasks. The authors' experiments keep one.
        estimate_d_max: Also cap D̂ by the largest distance seen between remembered tasks, at the
            pairs that enough of them know. This assumes `p_min`.
        p_min: The least probability with which any one task is drawn.
        refresh: Recompute Û when the known pairs have grown by this share; 0 is after each one.
    """


@final
@stored("lrmaxqinit")
@dataclass(eq=False)
class LRMaxQInit(_LipschitzAgent):
    """The lower of `LRMax`'s and `MaxQInit`'s bounds. It takes `LRMax`'s settings."""

    _largest: LargestQ = field(default_factory=LargestQ, init=False, repr=False)

    def _upper_bound(self, learner: Learner) -> np.ndarray:
        largest = self._largest.bound(self.p_min, self.delta)
        return np.minimum(super()._upper_bound(learner), largest)

    def _forget_prior(self) -> None:
        super()._forget_prior()
        self._largest = LargestQ()
        for source in self._sources:
            self._largest.add(source.q)

    def _remember(self, learner: Learner) -> None:
        super()._remember(learner)
        self._largest.add(learner.q)
