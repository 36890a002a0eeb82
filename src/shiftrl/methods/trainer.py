"""How long a policy trains, and for which horizon.

A short warm-up gives a policy that gets somewhere. Its data then set the scale of the states, and
whatever else a method learns from data, for the rest of the training. That goes in cycles, each
with a falling learning rate, for as long as the return on the sources improves.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, final

import jax
import numpy as np
from jaxtyping import Array, Float

from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.checkpoints import remembered
from shiftrl.control.dqn import DQN
from shiftrl.control.episodes import Episodes, play
from shiftrl.control.learner import Learner
from shiftrl.control.networks import Network
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.pqn import PQN
from shiftrl.control.replay import Replay, replay_in
from shiftrl.control.sac import SAC
from shiftrl.control.streams import charge, open_stream
from shiftrl.control.training import LearningCurve, Trained, test_count, train
from shiftrl.data.domain import Domain, SimulatedDomain, simulated
from shiftrl.data.spaces import ContinuousActions
from shiftrl.methods.budget import Budget
from shiftrl.methods.conditioning import LONGEST_IMAGINED, Conditioning, Redrawn, at_random
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.exploration import explore

WARM_UP = 0.3
"""The share of the steps, and of the learner's schedules, that the warm-up takes."""

THRIFTY = DQN(learning_rate=2e-3)
"""For discrete actions where samples are few, since it uses each of them again."""

LONG_GAME = 5000
"""The steps that an episode may last."""


class Candidate(NamedTuple):
    """A checkpoint, with its returns on the sources and in imagined domains."""

    network: Network
    real: Episodes
    imagined: Float[np.ndarray, " episodes"]
    discount: float


@final
@dataclass(frozen=True)
class Stage:
    """A policy in training: its best checkpoint so far, and the last stretch of training."""

    learner: Learner
    conditioning: Conditioning
    best: Candidate
    trained: Trained
    curve: LearningCurve
    random: Episodes

    @property
    def gain(self) -> float:
        """The best mean return on the sources, above that of random actions."""
        return float(self.best.real.returns.mean() - self.random.returns.mean())

    @property
    def improving(self) -> bool:
        """Whether the last third of training still brought a fifth of the gain."""
        returns, steps = self.curve.returns.mean(1), self.curve.steps
        earlier = returns[steps <= steps[-1] * 2 / 3].max(initial=self.random.returns.mean())
        return bool(returns.max() - earlier > self.gain / 5)


@final
@dataclass(frozen=True)
class Trainer:
    """Trains one network in all the `domains`.

    Given `steps`, it trains for so many. Given a `learner`, it keeps to all its settings. What is
    not given is chosen by the returns on the sources, starting from the `usual` learner.
    A `budget` overrides the settings that say how fast the learner draws samples.

    Attributes:
        warm_start: Where in the learner's schedules a warm-up from a given network begins.
        cycles: The most that follow the warm-up, as shares of the learner's `steps`.
        discounts: Those that may be tried.
        tie: Returns within this share of the gain over random actions count as equally good.
        relapse: A cycle that loses this share of the gain is tried again.
        recorded_share: The steps that are recorded for the model, as a share of those that train.
        followed_share: Likewise those that show how well the model follows the final policy.
        trial_share: Likewise the policy's trials, which take up to `most_trial_rounds`.
        imagined_tests: The episodes in the model that choose between tied checkpoints.
    """

    domains: Mapping[str, SimulatedDomain]
    usual: Learner
    learner: Learner | None
    steps: int | None
    seed: int
    budget: Budget | None = None
    warm_start: float = 0.15
    cycles: tuple[float, ...] = (0.4, 0.4, 0.7, 1.0, 1.2)
    discounts: tuple[float, ...] = (0.9, 0.99, 0.997)
    tie: float = 0.01
    relapse: float = 0.1
    recorded_share: float = 0.08
    followed_share: float = 0.02
    trial_share: float = 0.25
    most_trial_rounds: int = 8
    imagined_tests: int = 128

    @classmethod
    def of(
        cls,
        sources: Mapping[str, Domain],
        dataset: Dataset,
        learner: Learner | None,
        steps: int | None,
        seed: int,
        discount: float | None = None,
    ) -> "Trainer":
        """With the usual learner for a problem like `dataset`, at any `discount` known to work."""
        domains, actions = simulated(sources), dataset.interface.actions
        usual: Learner = PQN()
        if isinstance(actions, ContinuousActions):
            usual = SAC.for_size(len(dataset.perception.names), actions.count, dataset.can_end)
        elif dataset.pays_seldom and all(one.horizon > LONG_GAME for one in domains.values()):
            usual = DQN.for_long_games()
        usual = usual if discount is None else usual.with_discount(discount)
        return cls(domains, usual, learner, steps, seed)

    def within(self, budget: Budget | None, trials: bool = False) -> "Trainer":
        """This trainer, spending what is left of `budget` but for any `trials`."""
        if budget is None:
            return self
        steps = int((budget.left - trials * budget.trial_steps) / (1 + self.recorded_share))
        learner = self.first_learner
        if self.learner is None and isinstance(learner, PQN) and steps < learner.steps / 2:
            learner = THRIFTY.with_discount(learner.discount)
        return replace(self, learner=learner, steps=min(steps, self.steps or steps), budget=budget)

    @property
    def shortfall(self) -> float:
        """How many steps the learner usually takes for each that a budget allows."""
        return max(self.first_learner.steps / self.total_steps, 1) if self.budget else 1

    @property
    def first_learner(self) -> Learner:
        return self.learner or self.usual

    @property
    def tests(self) -> int:
        """The episodes that test each checkpoint. A budget pays for none."""
        return 0 if self.budget else test_count(self.first_learner, len(self.domains))

    def paced(self, learner: Learner, conditioning: Conditioning) -> Learner:
        """`learner` as it runs, within any budget."""
        if self.budget is None:
            return learner
        imagined = len(conditioning.imagined.horizons) if conditioning.imagined else 0
        return self.budget.learner(learner, self.total_steps, imagined=imagined)

    @property
    def brief(self) -> bool:
        """Whether training is cut to well under its usual length."""
        return self.total_steps < self.usual.steps / 2

    @property
    def members(self) -> list[SimulatedDomain]:
        return list(self.domains.values())

    @property
    def total_steps(self) -> int:
        return self.steps or self.first_learner.steps

    def warm_up(
        self, dataset: Dataset, conditioning: Conditioning, network: Network | None = None
    ) -> Stage:
        """Train briefly, from `network` if there is one.

        Where that gets nowhere, a short horizon is tried too: distant costs can drown the signal,
        or make ending the episode look best.
        """

        def attempt(learner: Learner) -> Stage:
            schedule = 0.0 if network is None else self.warm_start, WARM_UP
            start = {"network": network, "schedule": schedule, "checkpoints": 3}
            trained = self._train(learner, dataset, conditioning, WARM_UP, self.seed, **start)
            best = self._best(trained, learner, dataset, conditioning, random)
            return Stage(learner, conditioning, best, trained, trained.curve, random)

        random = self._test(None, dataset, conditioning)
        usual = attempt(self.first_learner)
        if self.learner is not None or self.usual.discount == self.discounts[0]:
            return usual
        if usual.gain >= 2 * random.returns.std() or not self._far_from_ceiling(usual, dataset):
            return usual
        short = attempt(usual.learner.with_discount(self.discounts[0]))
        doubles = short.gain > 2 * max(usual.gain, 0)
        better = doubles and self._beats(short.best, usual.best, short.gain)
        winner, loser = (short, usual) if better else (usual, short)
        steps = winner.curve.steps + loser.curve.steps[-1]
        return replace(winner, curve=replace(winner.curve, steps=steps))

    def recorded(self, stage: Stage, dataset: Dataset, seed: int) -> Dataset:
        """`dataset` with what the checkpoints of `stage` meet."""
        networks = stage.trained.checkpoints
        steps = self.recorded_share * self.total_steps
        work = partial(explore, dataset, self.domains, stage.conditioning, networks, steps, seed)
        return remembered(work, self.members)

    def finish(self, first: Stage, dataset: Dataset, conditioning: Conditioning) -> Stage:
        """Train under `conditioning` to the end, starting from the warm-up's policy."""
        network = first.best.network.rebased(*_line(conditioning, first.conditioning, dataset))
        carried = {"network": network, "replay": _carried_replay(first, conditioning, dataset)}
        fixed = self.learner or self.steps
        warm_ups = round(first.curve.steps[-1] / first.trained.curve.steps[-1])
        share, checkpoints = (1 - warm_ups * WARM_UP, 7) if fixed else (self.cycles[0], 4)
        stage = self._cycle(first, dataset, conditioning, share, checkpoints, carried)
        if self._far_behind(stage.best, first.best, first.gain):
            tested = self._test(network, dataset, conditioning)
            kept = stage.trained._replace(checkpoints=[network], tests=[tested])
            earlier = self._best(kept, first.learner, dataset, conditioning, first.random)
            if self._beats(earlier, stage.best, first.gain):
                stage = replace(stage, best=earlier)
        if fixed:
            return stage

        # One cycle is enough if the warm-up did as well, and imagined domains are no harder.
        returns = [first.best.real.returns, stage.best.real.returns]
        returns += [stage.best.imagined] * (conditioning.imagined is not None)
        relapsed = stage.best.network is network
        level = np.ptp([each.mean() for each in returns]) <= self.tie * abs(stage.gain)
        setbacks = int(relapsed or level)
        for share in self.cycles[1:]:
            # Where much may be left to gain, a longer horizon gets a chance.
            far = self._far_from_ceiling(stage, dataset)
            if setbacks > far and not relapsed:
                break
            discount = stage.best.discount
            if far and setbacks % 2:
                discount = next((each for each in self.discounts if each > discount), discount)
            learner, start = stage.learner, dict[str, Any](state=stage.trained.state)
            if relapsed or discount != learner.discount:
                # The replay is left behind: its returns were summed for the old horizon.
                learner = self.first_learner.with_discount(discount)
                start = {"network": stage.best.network}
            onward = self._cycle(
                replace(stage, learner=learner), dataset, conditioning, share, 4, start
            )
            setbacks = 0 if self._beats(onward.best, stage.best, stage.gain) else setbacks + 1
            relapsed = self._far_behind(onward.best, stage.best, stage.gain)
            if self._beats(stage.best, onward.best, stage.gain, imagined_errors=0):
                onward = replace(onward, best=stage.best)
            stage = onward
        return stage

    def blind(self, dataset: Dataset) -> tuple[PlainPolicy, LearningCurve]:
        """A policy that is told nothing about its domain, and sees as in the first of them."""
        first = self.warm_up(dataset, Conditioning.blind(dataset))
        dataset = self.recorded(first, dataset, self.seed + 2)
        conditioning = Conditioning.blind(dataset)
        last = self.finish(first, dataset, conditioning)
        return conditioning.policy(dataset, next(iter(self.domains)), last.best.network), last.curve

    def _cycle(
        self,
        before: Stage,
        dataset: Dataset,
        conditioning: Conditioning,
        share: float,
        checkpoints: int,
        start: dict[str, Any],
    ) -> Stage:
        seed = self.seed + len(before.curve.steps)
        start = start | {"schedule": (WARM_UP, 1.0), "checkpoints": checkpoints}
        trained = self._train(before.learner, dataset, conditioning, share, seed, **start)
        best = self._best(trained, before.learner, dataset, conditioning, before.random)
        curve = before.curve.then(trained.curve)
        return Stage(before.learner, conditioning, best, trained, curve, before.random)

    def _train(
        self,
        learner: Learner,
        dataset: Dataset,
        conditioning: Conditioning,
        share: float,
        seed: int,
        **start: Any,
    ) -> Trained:
        learner = self.paced(learner, conditioning)
        return train(
            learner,
            self.members,
            Redrawn(conditioning.extractor),
            self._drawn_contexts(dataset, conditioning, learner.envs),
            dataset.reward_scale,
            steps=int(share * self.total_steps),
            seed=seed,
            extra=conditioning.imagined,
            test_seed=self.seed + 1,
            **start,
        )

    def _drawn_contexts(self, dataset: Dataset, conditioning: Conditioning, envs: int) -> Any:
        names = list(self.domains) * math.ceil(envs / len(self.domains))
        return dataset.contexts(names, conditioning.draws(names, np.random.default_rng(self.seed)))

    def _test(
        self, network: Network | None, dataset: Dataset, conditioning: Conditioning
    ) -> Episodes:
        """The episodes that checkpoints meet, played by `network` or else at random."""
        if not self.tests:
            return Episodes.unplayed(len(self.domains))
        extractor = Redrawn(conditioning.extractor)
        contexts = self._drawn_contexts(dataset, conditioning, self.tests)
        actions = dataset.interface.actions
        behaviour = EpsilonGreedy(network, 0.0, actions)
        if network is None:
            behaviour = at_random(self.first_learner, conditioning.extractor, actions)

        def work() -> tuple[np.ndarray, ...]:
            limit = self.first_learner.episode_steps
            with open_stream(self.members, extractor, contexts, self.tests, limit) as stream:
                played = play(stream, behaviour, self.seed + 1)
            charge(self.members, played.lengths)
            return tuple(played)

        return Episodes(*remembered(work, self.members))

    def _best(
        self,
        trained: Trained,
        learner: Learner,
        dataset: Dataset,
        conditioning: Conditioning,
        random: Episodes,
    ) -> Candidate:
        """Of the checkpoints that none leads on the sources, the best in imagined domains.

        Without those, or with no tests, it is the latest, which has settled furthest.
        """
        best = max((each.returns for each in trained.tests), key=np.mean)
        gain, candidates = best.mean() - random.returns.mean(), []
        for network, real in zip(trained.checkpoints, trained.tests, strict=True):
            if self._lead(best, real.returns, gain, errors=1) <= 0:
                candidates.append(Candidate(network, real, np.zeros(1), learner.discount))
        if conditioning.imagined is None or not self.tests:
            return candidates[-1]

        horizon = self.horizon(dataset, candidates[-1].real)
        stream = conditioning.whole_episodes(self.imagined_tests, horizon)
        for index, each in enumerate(candidates):
            greedy = EpsilonGreedy(each.network, 0.0, self.members[0].interface.actions)
            candidates[index] = each._replace(imagined=play(stream, greedy, self.seed).returns)
        return max(
            candidates[::-1], key=lambda each: each.imagined.mean() + each.real.returns.mean()
        )

    def horizon(self, dataset: Dataset, played: Episodes) -> int:
        """How long a whole imagined episode is."""
        name, first = next(iter(self.domains.items()))
        return min(dataset.longest(name, played, first.time_limit), LONGEST_IMAGINED)

    def _far_from_ceiling(self, stage: Stage, dataset: Dataset) -> bool:
        """Whether the policy may be under half of the way from random actions to the best."""
        ceilings = [
            dataset.ceiling(name, stage.best.real.of(index, len(self.domains)), domain.time_limit)
            for index, (name, domain) in enumerate(self.domains.items())
        ]
        return bool(stage.gain < (np.mean(ceilings) - stage.random.returns.mean()) / 2)

    def _beats(
        self, one: Candidate, other: Candidate, gain: float, imagined_errors: float = 2
    ) -> bool:
        """Whether `one` leads on the sources, or ties there and leads in imagined domains."""
        real = self._lead(one.real.returns, other.real.returns, gain, errors=1)
        return (real or self._lead(one.imagined, other.imagined, gain, imagined_errors)) > 0

    def _far_behind(self, one: Candidate, other: Candidate, gain: float) -> bool:
        lag = self._lead(other.real.returns, one.real.returns, gain, errors=2)
        return lag > self.relapse * abs(gain)

    def _lead(self, one: np.ndarray, other: np.ndarray, gain: float, errors: float) -> float:
        """How far `one` leads over the same episodes; 0 within a tie or so many standard errors."""
        leads = one - other
        margin = max(self.tie * abs(gain), errors * leads.std() / len(leads) ** 0.5)
        return float(leads.mean()) if abs(leads.mean()) > margin else 0.0


def _carried_replay(first: Stage, conditioning: Conditioning, dataset: Dataset) -> Replay | None:
    """The learner's replay buffer in the features of `conditioning`, if it is to be kept."""
    replay = replay_in(first.trained.state) if first.learner.keep_replay else None
    if replay is None:
        return None
    rows, (matrix, offset) = replay.rows, _line(first.conditioning, conditioning, dataset)
    before, after = (
        (np.asarray(seen) @ matrix + offset).astype(np.float32)
        for seen in (rows.features, rows.next_features)
    )
    carried = replace(replay, rows=rows._replace(features=before, next_features=after))
    # Training uses up the device's arrays, and a second attempt needs the warm-up's again.
    return jax.tree.map(np.array, carried)


def _line(given: Conditioning, wanted: Conditioning, dataset: Dataset) -> tuple[Array, Array]:
    """The matrix and the offset that best take one conditioning's features to another's."""
    inputs, outputs = given.features(dataset), wanted.features(dataset)
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    fit: Any = np.linalg.lstsq(inputs, outputs, rcond=1e-4)[0]
    return fit[:-1], fit[-1]
