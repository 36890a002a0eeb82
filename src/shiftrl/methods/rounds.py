"""Training in two rounds, so that states which random play never reaches are seen in time.

A short first round gives a policy good enough to get somewhere. Its data then set the scale of
the states, and whatever else the method learns from data, for the rest of the training.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Array, Float

from shiftrl.control.behaviour import Dithered
from shiftrl.control.episodes import record
from shiftrl.control.learner import Learner
from shiftrl.control.networks import Network
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.pqn import PQN
from shiftrl.control.replay import Replay, replay_in
from shiftrl.control.sac import SAC
from shiftrl.control.sensors import open_reader
from shiftrl.control.streams import CompiledStream
from shiftrl.control.training import Trained, train
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import Controls, Interface
from shiftrl.methods.survey import RECORDING_ENVS, Context, StateView, Survey

FACTOR_SLOTS = 8
"""Networks always read this many change factors, so that all methods share compiled programs."""

FIRST_ROUND = 0.3
WARM_START = 0.15
RECORDED_SHARE = 0.08
MAX_RECORDED_BYTES = 150e6


@final
@dataclass(frozen=True)
class Plan:
    """What the network reads in each domain of a survey, and any imagined experience."""

    view: StateView
    change_factors: dict[str, Float[np.ndarray, " slots"]]
    imagined: CompiledStream | None = None

    @classmethod
    def blind(cls, survey: Survey) -> "Plan":
        """All the states, and nothing about the domain."""
        return cls(survey.view(), {name: np.zeros(FACTOR_SLOTS) for name in survey.states})

    def features(self, survey: Survey) -> Float[np.ndarray, "rows features"]:
        blocks = []
        for name, data in survey.states.items():
            sample = data.observations[:: 1 + len(data) // 2000]
            states = (sample - self.view.centre) * self.view.gain
            blocks.append(np.hstack([states, np.tile(self.change_factors[name], (len(states), 1))]))
        return np.concatenate(blocks)


@final
@dataclass(frozen=True)
class Round:
    """A policy in training, with the data that it has met."""

    domains: Mapping[str, SimulatedDomain]
    learner: Learner
    survey: Survey
    plan: Plan
    trained: Trained

    def policy(self) -> PlainPolicy:
        """The policy as it acts in the first of the domains."""
        contexts = _contexts(self.domains, self.survey, self.plan)
        context = jax.tree.map(lambda rows: rows[0], contexts)
        return PlainPolicy(self.survey.interface, self.plan.view, context, self.trained.network)

    def recorded(self, steps: int, seed: int) -> "Round":
        """This round with more data, from its checkpoints at several levels of exploration.

        The weaker checkpoints matter most: they fail in the ways that a good policy avoids.
        """
        seen, members = self.survey, list(self.domains.values())
        envs, networks = max(RECORDING_ENVS // 2, len(members)), self.trained.checkpoints
        epsilon = np.linspace(0.0, 0.7, envs, dtype=np.float32) ** 2
        # What is recorded of a frame is a sensor's reading, which may be far smaller.
        example = np.zeros(members[0].observation_shape, np.uint8)
        read = open_reader(seen.observation_factors[next(iter(self.domains))], example.shape)
        most = MAX_RECORDED_BYTES / (2 * (read(example) if read else example).nbytes)
        amount = int(min(RECORDED_SHARE * steps, most) / len(networks))
        contexts = _contexts(self.domains, seen, self.plan)
        for index, network in enumerate(networks):
            behaviour = Dithered(network, epsilon, seen.interface.actions, persistence=0.25)
            logs = record(members, self.plan.view, contexts, behaviour, envs, amount, seed + index)
            seen = seen.extended(dict(zip(self.domains, logs, strict=True)))
        return replace(self, survey=seen)

    def carried_to(self, plan: Plan) -> Network:
        """The network, reading `plan`'s features in place of its own as well as a line can."""
        return self.trained.network.rebased(*self._line(plan, self.plan))

    def replay_under(self, plan: Plan) -> Replay | None:
        """The learner's replay buffer in `plan`'s features, if it is to be kept."""
        replay = replay_in(self.trained.state) if self.learner.keep_replay else None
        if replay is None:
            return None
        rows, (matrix, offset) = replay.rows, self._line(self.plan, plan)
        before, after = (
            (np.asarray(seen) @ matrix + offset).astype(np.float32)
            for seen in (rows.features, rows.next_features)
        )
        return replace(replay, rows=rows._replace(features=before, next_features=after))

    def _line(self, given: Plan, wanted: Plan) -> tuple[Array, Array]:
        """The matrix and the offset that best take one plan's features to another's."""
        inputs, outputs = given.features(self.survey), wanted.features(self.survey)
        inputs = np.column_stack([inputs, np.ones(len(inputs))])
        fit: Any = np.linalg.lstsq(inputs, outputs, rcond=1e-4)[0]
        return fit[:-1], fit[-1]


def default_learner(interface: Interface) -> Learner:
    return SAC() if isinstance(interface.actions, Controls) else PQN()


def first_round(
    domains: Mapping[str, SimulatedDomain],
    learner: Learner,
    survey: Survey,
    plan: Plan,
    steps: int,
    seed: int,
    network: Network | None = None,
) -> Round:
    """Train on a part of the `steps`, from `network` if there is one, and record the result."""
    trained = train(
        learner,
        list(domains.values()),
        plan.view,
        _contexts(domains, survey, plan),
        survey.reward_scale,
        steps=max(1, round(FIRST_ROUND * steps)),
        seed=seed,
        network=network,
        schedule=(0.0 if network is None else WARM_START, FIRST_ROUND),
        checkpoints=3,
    )
    return Round(domains, learner, survey, plan, trained).recorded(steps, seed + 2)


def second_round(first: Round, plan: Plan, steps: int, seed: int) -> Round:
    """Train on the rest of the `steps` under `plan`, starting from the first round's policy."""
    trained = train(
        first.learner,
        list(first.domains.values()),
        plan.view,
        _contexts(first.domains, first.survey, plan),
        first.survey.reward_scale,
        steps=max(1, round((1 - FIRST_ROUND) * steps)),
        seed=seed + 3,
        network=first.carried_to(plan),
        replay=first.replay_under(plan),
        extra=plan.imagined,
        schedule=(FIRST_ROUND, 1.0),
        checkpoints=7,
    )
    trained = trained._replace(curve=first.trained.curve.then(trained.curve))
    return Round(first.domains, first.learner, first.survey, plan, trained)


def train_blind(
    domains: Mapping[str, SimulatedDomain],
    learner: Learner | None,
    survey: Survey,
    steps: int | None,
    seed: int,
) -> Round:
    """Both rounds for a policy that is told nothing about its domain."""
    learner = learner or default_learner(survey.interface)
    steps = steps or learner.steps
    first = first_round(domains, learner, survey, Plan.blind(survey), steps, seed)
    return second_round(first, Plan.blind(first.survey), steps, seed)


def _contexts(domains: Mapping[str, SimulatedDomain], survey: Survey, plan: Plan) -> Context:
    return survey.contexts(list(domains), np.array([plan.change_factors[name] for name in domains]))
