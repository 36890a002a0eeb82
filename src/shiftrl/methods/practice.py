"""Training in the model of one domain that lies outside the sources' range.

A network extrapolates badly, and a model of the physics far better.
"""

from dataclasses import replace

import numpy as np

from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import play
from shiftrl.control.networks import QNetwork
from shiftrl.control.sac import ActorCritic
from shiftrl.control.streams import CompiledStream
from shiftrl.control.training import train_on
from shiftrl.methods.conditioned import ConditionedPolicy
from shiftrl.methods.conditioning import IMAGINED_DOMAINS, imagined_stream, in_slots
from shiftrl.methods.dataset import Dataset
from shiftrl.methods.offline import CONTINUOUS, DISCRETE, imagined_world
from shiftrl.methods.trainer import WARM_UP, Trainer
from shiftrl.model.verdict import Reading

LEAST_SPREAD = 0.05
"""Of the θ that are practised, in standard deviations of the sources."""

MOST_DISAGREEMENT = 0.02
"""A rougher model, as of a robot's contacts, teaches a policy that does worse in reality."""

LONGEST_RUN, LONGEST_TEST = 300, 1000


def practised(
    policy: ConditionedPolicy, reading: Reading, dataset: Dataset, caution: float, seed: int
) -> ConditionedPolicy:
    """`policy`, trained at the θ of `reading` if its trials say that this should pay."""
    axes, trials = policy.model.calibration.axes, policy.trials
    estimate = in_slots(axes.for_policy(reading.change_factors))
    if not (
        isinstance(policy.network, QNetwork | ActorCritic)
        and trials is not None
        and trials.call_for_practice(estimate, policy.coverage(estimate))
        and policy.model.disagreement(dataset.states) < MOST_DISAGREEMENT
    ):
        return policy

    spread, count = np.hypot(reading.uncertainty, LEAST_SPREAD), IMAGINED_DOMAINS
    near = np.random.default_rng(seed).normal(reading.change_factors, spread, (count, len(spread)))
    usual = imagined_world(policy.model, dataset, caution)
    there = replace(usual, factors=axes.raw(near), labels=in_slots(axes.for_policy(near)))
    # A quarter of the episodes are elsewhere, since the belief may yet move.
    stays = np.arange(count) % 4 == 0
    mixed = replace(
        usual,
        factors=np.where(stays[:, None, None], usual.factors, there.factors),
        labels=np.where(stays[:, None], usual.labels, there.labels),
    )

    def testing(labels: np.ndarray) -> CompiledStream:
        world = replace(there, labels=labels, most_doubt=np.inf).from_first_states()
        horizon = min(trials.steps, LONGEST_TEST)
        return imagined_stream(world, policy.extractor, Trainer.imagined_tests, horizon)

    learner = CONTINUOUS if isinstance(policy.network, ActorCritic) else DISCRETE
    learner, actions = replace(learner, discount=policy.discount), dataset.interface.actions
    trained = train_on(
        learner,
        [imagined_stream(mixed, policy.extractor, learner.envs, LONGEST_RUN)],
        testing(there.labels),
        1,
        actions,
        policy.reward_scale,
        steps=learner.steps,
        seed=seed,
        network=policy.network,
        schedule=(WARM_UP, 1.0),
        checkpoints=6,
        test_seed=seed,
    )
    greedy = EpsilonGreedy(policy.network, 0.0, actions)
    before = play(testing(policy.coverage(there.labels)), greedy, seed).returns.mean()
    if trained.curve.returns.max() <= before:
        return policy
    points = np.concatenate([policy.coverage.points, there.labels[:: count // 32]])
    coverage = replace(policy.coverage, points=points)
    return replace(policy, network=trained.network, coverage=coverage)
