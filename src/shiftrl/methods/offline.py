"""A policy from logs alone: it trains in the model, and is tried there."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Float, Int

from shiftrl._errors import InputError
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import ROLLOUT, Episodes, key_of, play
from shiftrl.control.learner import Learner
from shiftrl.control.networks import Network
from shiftrl.control.pqn import PQN
from shiftrl.control.refining import Refinement
from shiftrl.control.sac import SAC, ActorCritic
from shiftrl.control.streams import CompiledStream
from shiftrl.control.training import LearningCurve, train_on
from shiftrl.data.spaces import ContinuousActions
from shiftrl.methods.conditioned import ConditionedPolicy, Coverage
from shiftrl.methods.conditioning import (
    IMAGINED_DOMAINS,
    IMAGINED_HORIZON,
    LONGEST_IMAGINED,
    Slots,
    at_random,
    imagine,
    imagined_stream,
    in_slots,
)
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.held_out import caveat_on, model_error
from shiftrl.model.imagination import ImaginedDomains, Starts, State
from shiftrl.model.model import Model
from shiftrl.model.table import Table
from shiftrl.model.trials import Logged, Trials
from shiftrl.model.verdict import Criteria
from shiftrl.perception.features import StateFeatures

# Imagined steps are cheap beside updates, so there are more of them to each than in a simulator.
CONTINUOUS = SAC(
    steps=150_000, envs=128, rollout_length=16, updates=128, learning_rate=5e-3, target_rate=0.1
)
DISCRETE = PQN()

SHORT_DISCOUNT = 0.95
TRIAL_STEPS = 100_000
FEWEST_TRIALS = 128


class LoggedEpisodes(NamedTuple):
    """One source's episodes. Each was allowed so many steps, though it may have terminated."""

    starts: Starts
    returns: Float[np.ndarray, " episodes"]
    allowed: Int[np.ndarray, " episodes"]

    @classmethod
    def of(cls, dataset: Dataset, name: str, horizon: int) -> "LoggedEpisodes":
        log = dataset.numbered[name]
        first = np.flatnonzero(log.ages % horizon == 0)
        lengths = np.diff(first, append=len(log))
        allowed = np.where(log.terminations[first + lengths - 1], horizon, lengths)
        returns = np.add.reduceat(np.asarray(log.rewards), first)
        return cls(dataset.first_windows(log[first]), returns, allowed)


@final
@dataclass(frozen=True)
class Bench:
    """Whole episodes in the model. Episode i is in source i modulo their count.

    All the sources meet the same `starts`, which are so many `distinct` logged ones.
    """

    world: ImaginedDomains
    extractor: StateFeatures
    logged: list[LoggedEpisodes]
    horizon: int
    starts: Starts
    distinct: int
    factors: Float[np.ndarray, "episodes blocks factors"]
    slots: Slots

    @classmethod
    def of(
        cls, model: Model, dataset: Dataset, world: ImaginedDomains, extractor: StateFeatures
    ) -> "Bench":
        longest = max(log.ages.max() + 1 for log in dataset.numbered.values())
        horizon, sources = int(min(longest, LONGEST_IMAGINED)), len(dataset.states)
        logged = [LoggedEpisodes.of(dataset, name, horizon) for name in dataset.states]
        count = np.clip(TRIAL_STEPS // horizon, FEWEST_TRIALS, IMAGINED_DOMAINS)
        each = max(math.ceil(count / sources), 4)
        # A short episode has too few inputs to replay.
        whole = np.flatnonzero(np.concatenate([one.allowed for one in logged]) > horizon / 2)
        chosen = np.resize(np.random.default_rng(0).permutation(whole), each)
        starts = Starts.joined(one.starts for one in logged).take(chosen.repeat(sources))
        axes, places = model.calibration.axes, np.tile(model.explanation.factor_table, (each, 1))
        told = axes.raw(places), in_slots(axes.for_policy(places))
        return cls(world, extractor, logged, horizon, starts, min(each, len(whole)), *told)

    def stream(self) -> CompiledStream:
        count = len(self.slots)
        world = replace(self.world, factors=self.factors, labels=self.slots, most_doubt=np.inf)
        firsts = State(*self.starts, np.arange(count), np.zeros(count))
        return imagined_stream(world, self.extractor, count, self.horizon, firsts)

    def play(self, network: Network, epsilon: float = 0.0, **changes: Any) -> Episodes:
        behaviour = EpsilonGreedy(network, epsilon, self.world.actions)
        return play(replace(self, **changes).stream(), behaviour, 0)

    def leads(self, network: Network) -> tuple[np.ndarray, np.ndarray, float]:
        """Each source's logged return, the policy's lead over it, and the mean lead's error."""
        sources, each = len(self.logged), len(self.slots) // len(self.logged)
        chosen = [np.arange(each) * len(one.returns) // each for one in self.logged]
        pairs = list(zip(self.logged, chosen, strict=True))
        by_source = Starts.joined(one.starts.take(rows) for one, rows in pairs)
        starts = by_source.take(np.arange(sources * each).reshape(sources, each).T.ravel())
        allowed = np.array([one.allowed[rows] for one, rows in pairs])
        played = self.play(network, starts=starts, horizon=allowed.T.ravel())
        leads = played.returns.reshape(each, sources).T - [one.returns[rows] for one, rows in pairs]
        leads *= self.horizon / allowed.mean(1, keepdims=True)
        distinct = sum(len(np.unique(rows)) for rows in chosen)
        earned = [one.returns.sum() * self.horizon / one.allowed.sum() for one in self.logged]
        return np.array(earned), leads.mean(1), leads.std() / distinct**0.5


def imagined_world(model: Model, dataset: Dataset, caution: float) -> ImaginedDomains:
    """The model as a stand-in for a simulator. Doubt costs, and no reward beats the best seen."""
    best = max(float(np.max(np.asarray(log.rewards))) for log in dataset.numbered.values())
    penalty = caution * float(model.layout.effect_scale[-2])
    return replace(imagine(model, dataset), best_reward=best, penalty=penalty)


def learn_in_model(
    model: Model,
    dataset: Dataset,
    learner: Learner | None,
    steps: int | None,
    caution: float,
    seed: int,
) -> tuple[ConditionedPolicy, LearningCurve]:
    """Train on imagined domains alone, held near the logs where the ensemble disagrees."""
    if model.layout.unpaid is not None:
        raise InputError(
            f"the reward is {model.layout.unpaid:g} on most rows, too sparse to learn from logs "
            "alone; give a reward that says how good every row is, or add a simulator"
        )
    actions, extractor = dataset.interface.actions, dataset.extractor(model.visible_states)
    cautious = imagined_world(model, dataset, caution)
    world = replace(cautious, penalty=0.0)
    bench = Bench.of(model, dataset, world, extractor)
    if learner is None:
        learner = CONTINUOUS if isinstance(actions, ContinuousActions) else DISCRETE
        if _forgets_soon(bench, learner):
            learner = replace(learner, discount=SHORT_DISCOUNT)
    judge = replace(bench, world=cautious)
    trained = train_on(
        learner,
        [imagined_stream(cautious, extractor, learner.envs, IMAGINED_HORIZON)],
        judge.stream(),
        len(dataset.states),
        actions,
        dataset.reward_scale,
        steps=steps or learner.steps,
        seed=seed,
        checkpoints=4,
    )
    network = trained.network
    if isinstance(network, ActorCritic):
        stream = imagined_stream(cautious, extractor, Refinement.envs, IMAGINED_HORIZON)
        settings = actions, dataset.reward_scale, learner.discount, seed
        candidates = network, Refinement()(network, stream, *settings)
        network = max(candidates, key=lambda each: judge.play(each).returns.mean())
    coverage = Coverage.of(np.concatenate([world.labels, bench.slots[: len(dataset.states)]]))
    parts = model, extractor, network, coverage, dataset.reward_scale, learner.discount
    untried = ConditionedPolicy(*parts, None, Criteria())
    return replace(untried, trials=_try_out(untried, dataset, bench, seed)), trained.curve


def _forgets_soon(bench: Bench, learner: Learner) -> bool:
    """Whether two machines that were driven apart meet again soon under the same actions.

    A long horizon then only adds noise to the values.
    """
    states, stream = len(bench.world.layout.states), replace(bench, horizon=3 * ROLLOUT).stream()
    random = at_random(learner, bench.extractor, bench.world.actions)
    paths = []
    for seed in (1, 2):
        apart, before = stream.rollout(stream.start(0), random, key_of(seed), ROLLOUT)
        _, after = stream.rollout(apart, random, key_of(0), ROLLOUT)
        if np.any(before.ended):
            return False
        paths.append(np.asarray(after.features)[..., :states])
    gaps = np.linalg.norm(paths[0] - paths[1], axis=-1).mean(1)
    return bool(gaps[round(2 / (1 - SHORT_DISCOUNT))] < gaps[0] / 2)


def _try_out(policy: ConditionedPolicy, dataset: Dataset, bench: Bench, seed: int) -> Trials:
    """Returns in the model, less the error that it shows on held-out rows."""
    network, sources, rng = policy.network, len(dataset.states), np.random.default_rng(seed)

    def by_source(values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, sources).T

    told, table = bench.play(network), Table.of(dataset.states, dataset.window)
    bias, error = told.lengths.mean() * np.array(model_error(policy, table, bench.stream()))
    returns, wrong = by_source(told.returns + bias), policy.coverage.mistaken(bench.slots, rng)
    random = by_source(bench.play(network, epsilon=1.0).returns)
    anywhere = np.arange(len(bench.slots)) % IMAGINED_DOMAINS
    factors, labels = bench.world.factors[anywhere], bench.world.labels[anywhere]
    earned, leads, lead_error = bench.leads(network)
    # The logged starts are a sample too, and all the sources share it.
    by_chance = returns.mean(0).std() / bench.distinct**0.5
    return Trials(
        factors=bench.slots[:sources],
        returns=returns,
        mistaken=by_source(bench.play(network, slots=wrong).returns + bias),
        errors=by_source(np.linalg.norm(wrong - bench.slots, axis=1)),
        random=random,
        idle=random,
        ceiling=returns.max(1),
        survival=returns.mean(1),
        improving=False,
        brief=False,
        imagined_factors=labels,
        imagined_returns=bench.play(network, factors=factors, slots=labels).returns + bias,
        steps=bench.horizon,
        logged=Logged(
            earned,
            leads + bias,
            math.hypot(lead_error, error),
            math.hypot(by_chance, error),
            caveat_on(policy.model, table, rng),
        ),
    )
