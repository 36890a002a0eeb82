"""A policy over (s_min, θ_min), with its model and its trials on the sources."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from shiftrl._progress import track
from shiftrl._storage import stored
from shiftrl.control.behaviour import Behaviour, EpsilonGreedy, Idle
from shiftrl.control.episodes import Episodes, play
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import Network
from shiftrl.control.streams import charge, open_stream
from shiftrl.control.training import test_count
from shiftrl.methods.conditioning import IMAGINED_DOMAINS, Slots, in_slots
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.trainer import Stage, Trainer
from shiftrl.model.model import Model
from shiftrl.model.trials import Trials
from shiftrl.model.verdict import Criteria, Reading, Verdict, judge_policy
from shiftrl.perception.features import StateFeatures

TRIAL_SHARE = 0.25
"""Trials go on, in rounds, until they have drawn this share of the training steps."""

MOST_ROUNDS = 8
MISTAKES = (0.02, 3.0)
"""The least and the greatest error in θ that is tried."""


@final
@dataclass(frozen=True)
class Judgement:
    """What the network is to read in one domain, and what to expect of it there."""

    slots: Slots
    reading: Reading
    expected_return: tuple[float, float]
    value_at_risk: float


@final
@stored("conditioned-network")
@dataclass(frozen=True)
class ConditionedPolicy:
    """The network has trained on the θ in `covered`, and on any within `spacing` of one.

    `trials` is None for a policy from format version 1, which was never tried.
    """

    model: Model
    extractor: StateFeatures
    network: Network
    covered: Float[np.ndarray, "points slots"]
    spacing: float
    reward_scale: RewardScale
    discount: float
    trials: Trials | None
    criteria: Criteria

    @classmethod
    def of(
        cls, model: Model, dataset: Dataset, trainer: Trainer, last: Stage
    ) -> "ConditionedPolicy":
        covered = last.conditioning.covered(list(trainer.domains))
        spacing = 2 * float(np.quantile(np.partition(cdist(covered, covered), 1)[:, 1], 0.98))
        parts = last.conditioning.extractor, last.best.network, covered, spacing
        untried = cls(model, *parts, dataset.reward_scale, last.best.discount, None, Criteria())
        return replace(untried, trials=untried._try_out(dataset, trainer, last))

    def given(self, slots: Slots) -> Slots:
        """`slots`, or the nearest θ that the network has trained on if it has not on those."""
        distances = cdist(np.atleast_2d(slots), self.covered)
        nearest = self.covered[distances.argmin(1)].reshape(slots.shape)
        return np.where(
            distances.min(1).reshape(*slots.shape[:-1], 1) > self.spacing, nearest, slots
        )

    def judge(self, reading: Reading) -> Judgement:
        """Add what the trials say to a `reading` of this policy's model."""
        axes = self.model.calibration.axes
        estimate = in_slots(axes.for_policy(reading.change_factors))
        error, slots = in_slots(axes.for_policy(reading.uncertainty)), self.given(estimate)
        if self.trials is None:
            untried = " This agent is from before policies were tried out, so test it or fit again."
            reading = replace(reading, reason=reading.reason + untried)
            return Judgement(slots, reading, (-np.inf, np.inf), np.nan)

        slack = self.spacing + self.criteria.range_tolerance + 2 * np.linalg.norm(error)
        if np.linalg.norm(estimate - slots) > slack:
            reading = reading.but(
                Verdict.EXTRAPOLATING,
                "Each change factor is within the sources' range, but no source comes near this "
                "combination. Test the policy before you rely on it, or add such a source.",
            )
        expected = self.trials.forecast(estimate, error, slots)
        reading = judge_policy(reading, expected, self.trials, self.criteria)
        low = expected.low
        if reading.verdict == Verdict.UNEXPLAINED:
            low = float(min(low, self.trials.random.min(), self.trials.mistaken.min()))
        at_risk = max(expected.mean + expected.error_cost - low, 0.0)
        return Judgement(slots, reading, (low, expected.high), at_risk)

    def _try_out(self, dataset: Dataset, trainer: Trainer, last: Stage) -> Trials:
        """Whole episodes on the sources: with the right θ, with a wrong one, and at random."""
        names, members, rng = list(trainer.domains), trainer.members, np.random.default_rng(0)
        count = len(names) * max(2, 2 * test_count(last.learner, len(names)) // len(names))
        own = np.array([last.conditioning.change_factors[name] for name in names])
        right = np.tile(own, (count // len(names), 1))

        actions = dataset.interface.actions
        greedy, chance = (EpsilonGreedy(self.network, epsilon, actions) for epsilon in (0.0, 1.0))

        def tried(slots: Slots, behaviour: Behaviour, seed: int) -> Episodes:
            contexts = dataset.contexts(names * (count // len(names)), slots)
            with open_stream(members, self.extractor, contexts, count) as stream:
                played = play(stream, behaviour, seed)
            charge(members, played.lengths)
            return played

        rounds, errors, steps = [], [], 0
        for index in track(range(MOST_ROUNDS), "trying the policy on the sources"):
            towards = rng.choice(self.covered, count) - right
            towards /= np.linalg.norm(towards, axis=1, keepdims=True).clip(1e-9)
            sizes = rng.choice(np.geomspace(*MISTAKES), (count, 1))
            wrong, seed = self.given(right + sizes * towards), trainer.seed + 100 + index
            told = tried(right, greedy, seed)
            mistaken = tried(wrong, greedy, seed) if np.ptp(self.covered) else told
            rounds.append((told, mistaken, tried(right, chance, seed + MOST_ROUNDS)))
            errors.append(np.linalg.norm(wrong - right, axis=1))
            steps += sum(each.lengths.sum() for each in rounds[-1])
            if steps > TRIAL_SHARE * trainer.budget:
                break
        told, mistaken, random = (
            Episodes(*map(np.concatenate, zip(*kind, strict=True)))
            for kind in zip(*rounds, strict=True)
        )

        ceiling, survival = [], []
        for index, (name, domain) in enumerate(trainer.domains.items()):
            played = told.of(index, len(names))
            ceiling.append(dataset.ceiling(name, played, domain.time_limit))
            lasting_pays = np.median(np.asarray(dataset.states[name].rewards)) > 0
            lasted = (
                played.longest(domain.time_limit) / played.lengths.mean() if lasting_pays else 1
            )
            survival.append(played.returns.mean() * lasted)

        labels, imagined = self.covered[:0], np.zeros(0)
        if last.conditioning.imagined is not None:
            stream = last.conditioning.whole_episodes(IMAGINED_DOMAINS, trainer.horizon(told))
            labels = np.asarray(stream.start(0).step.observation)[:, -own.shape[1] :]
            imagined = play(stream, greedy, 0).returns

        def by_source(values: np.ndarray) -> np.ndarray:
            return values.reshape(-1, len(names)).T

        return Trials(
            factors=own,
            returns=by_source(told.returns),
            mistaken=by_source(mistaken.returns),
            errors=by_source(np.concatenate(errors)),
            random=by_source(random.returns),
            ceiling=np.array(ceiling),
            survival=np.array(survival),
            idle=by_source(tried(right, Idle(actions), trainer.seed + 100).returns),
            improving=last.improving,
            brief=trainer.brief,
            imagined_factors=labels,
            imagined_returns=imagined,
        )
