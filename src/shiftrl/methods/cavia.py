"""CAVIA: fast context adaptation by meta-learning (Zintgraf et al., 2019).

A context vector, φ, joins the policy's input and is zero in each new task. The inner step is one
policy gradient on φ alone. The outer step trains the shared weights through it, to second order.
"""

import copy
import math
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from shiftrl._errors import DivergedError, InputError
from shiftrl._progress import track
from shiftrl._storage import stored
from shiftrl.control.episodes import Episodes, key_of, play
from shiftrl.control.learner import RewardScale, adam_step, start_adam
from shiftrl.control.networks import MLP
from shiftrl.control.policy import Policy
from shiftrl.control.pqn import lambda_returns
from shiftrl.control.softmax import Coded, SoftmaxActor, with_code
from shiftrl.control.streams import Experience, charge, open_stream
from shiftrl.control.training import LearningCurve
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.method import Method
from shiftrl.methods.targets import Preprocessor, allowance, shares, side_by_side
from shiftrl.methods.warm_up import WarmUp, require_positive, warm_up_for

HIDDEN = (64, 64)
TASKS = 32
CHECKPOINTS = 10
EPOCHS = 3
MINIBATCHES = 4
DISCOUNT = 0.99
TRACE_DECAY = 0.9
CLIP = 0.2
ENTROPY_BONUS = 0.01
INNER_DISCOUNT = 0.9
MOST_STATES_WITH_PRODUCTS = 6


class Batch(NamedTuple):
    """One task's transitions, ready for a policy gradient."""

    states: Float[Array, "rows states"]
    actions: Int[Array, " rows"]
    advantages: Float[Array, " rows"]
    valid: Bool[Array, " rows"]


class Weights(NamedTuple):
    """The critic is told the domain. It steadies the outer step and is then thrown away."""

    actor: SoftmaxActor
    critic: MLP


@final
@stored("cavia")
@dataclass(kw_only=True, eq=False)
class CAVIA(Method):
    """An inner batch is `fragments` episode beginnings of `fragment_length` steps each.

    While they are gathered, a share `exploration` of the actions is uniform. A larger `ridge`
    shrinks the inner value function, so that advantages come nearer to plain rewards.
    Lengthen the fragments where domains differ only late in an episode. Where the reward changes,
    many short ones and a larger ridge do better.
    """

    context_size: int = 4
    inner_rate: float = 3.0
    learning_rate: float = 2e-3
    fragments: int = 5
    fragment_length: int = 10
    exploration: float = 1.0
    ridge: float = 3e-3
    preprocessor: Preprocessor = field(init=False, repr=False)
    actor: SoftmaxActor = field(init=False, repr=False)

    @property
    def _batch_rows(self) -> int:
        return self.fragments * (self.fragment_length + 1)  # A row goes to each reset.

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(
            self,
            "context_size",
            "inner_rate",
            "learning_rate",
            "fragments",
            "fragment_length",
            "ridge",
        )
        if not 0 <= self.exploration <= 1:
            raise InputError(f"exploration must be from 0 to 1, got {self.exploration}")
        warm_up = warm_up_for(self, sources)
        self.preprocessor = warm_up.preprocessor
        self.actor, curve = self._meta_train(warm_up)
        self.curve = warm_up.continued(curve)

    def _meta_train(self, warm_up: WarmUp) -> tuple[SoftmaxActor, LearningCurve]:
        domains, preprocessor, rows = warm_up.domains, warm_up.preprocessor, self._batch_rows
        tasks = MINIBATCHES * math.ceil(max(TASKS, len(domains)) / MINIBATCHES)
        owners = np.arange(tasks) % len(domains)
        labels = np.eye(len(domains), dtype=np.float32)[owners]
        rng, inputs = np.random.default_rng(self.seed), preprocessor.states + self.context_size
        weights = Weights(
            SoftmaxActor(MLP([inputs, *HIDDEN, preprocessor.actions.count], rng)),
            MLP([inputs + len(domains), *HIDDEN, 1], rng),
        )
        moments = jax.jit(start_adam)(weights)
        zeros: Any = np.zeros((tasks, self.context_size), np.float32)
        iterations = warm_up.left // (tasks * (2 * rows - self.fragments))
        if iterations == 0 and warm_up.budget is not None:
            raise InputError(f"CAVIA needs {2 * tasks * rows:,} samples for one step; give it more")
        iterations = max(iterations, 1)
        stretches = np.array_split(np.arange(iterations), min(CHECKPOINTS, iterations))

        with ExitStack() as stack:
            inner, outer, testing = (
                stack.enter_context(
                    open_stream(some, preprocessor.extractor, warm_up.contexts(), tasks)
                )
                for some in ([self._cut_short(one) for one in domains], domains, domains)
            )
            inner_run, outer_run = inner.start(self.seed + 3), outer.start(self.seed + 4, True)
            steps, spent, actors, returns = np.zeros(tasks, int), [], [], []
            for stretch in track(stretches, "meta-training the policy"):
                for iteration in stretch.tolist():
                    keys = [key_of(self.seed, iteration, use) for use in range(3)]
                    unadapted = Coded(weights.actor, zeros, self.exploration)
                    inner_run, before = inner.rollout(inner_run, unadapted, keys[0], rows)
                    batches, contexts = _adapt_each(
                        weights.actor,
                        before,
                        preprocessor.reward_scale,
                        self.inner_rate,
                        self.ridge,
                    )
                    adapted = Coded(weights.actor, contexts)
                    outer_run, after = outer.rollout(outer_run, adapted, keys[1], rows)
                    rate = self.learning_rate * (1 - 0.95 * iteration / iterations)
                    gathered = batches, contexts, labels, after, preprocessor.reward_scale
                    weights, moments = _outer_step(
                        weights, moments, *gathered, self.inner_rate, rate, keys[2]
                    )
                    steps += np.asarray(before.valid).sum(0) + np.asarray(after.valid).sum(0)

                actors.append(jax.device_get(adapted.actor))
                if not np.isfinite(contexts).all():
                    raise DivergedError("meta-training diverged: its weights are no longer finite")
                greedy = Coded(adapted.actor, contexts, temperature=0.0)
                scores, lengths, _ = (
                    Episodes.unplayed(tasks)
                    if warm_up.budget
                    else play(testing, greedy, self.seed + 5)
                )
                charge(domains, lengths)
                returns.append(np.bincount(owners, scores) / np.bincount(owners))
                spent.append(steps.sum())
        charge(domains, steps)
        best = max(range(len(actors)), key=lambda index: (returns[index].mean(), index))
        return actors[best], LearningCurve(np.array(spent), np.array(returns))

    def _cut_short(self, domain: SimulatedDomain) -> SimulatedDomain:
        short = copy.copy(domain)
        short.horizon = min(domain.horizon, self.fragment_length)
        return short

    def _adapt(self, target: Domain) -> Policy:
        preprocessor = self.preprocessor
        if isinstance(target, SimulatedDomain):
            zero = preprocessor.context(None, np.zeros(self.context_size))
            unadapted, total = (
                preprocessor.policy(preprocessor.extractor, zero, self.actor),
                allowance(target),
            )
            lengths = shares(total, math.ceil(total / self.fragment_length))
            data = Trajectories.concatenate(
                [
                    preprocessor.explore(
                        target, unadapted, self.exploration, length, self.seed, index
                    )
                    for index, length in enumerate(lengths)
                ]
            )
        else:
            data = preprocessor.read(target, self.seed)

        # More data than one inner batch give the mean gradient of several.
        context = preprocessor.context(data)
        seen = preprocessor.relive(data, preprocessor.extractor, context, self._batch_rows)
        steps = [
            _adapt_each(self.actor, part, preprocessor.reward_scale, self.inner_rate, self.ridge)[1]
            for part in side_by_side(seen, TASKS, np.arange(seen.valid.shape[1]))
        ]
        counts = seen.valid.sum(0)
        adapted = np.average(np.concatenate(steps)[: len(counts)], 0, counts).astype(np.float32)
        return preprocessor.policy(
            preprocessor.extractor, replace(context, change_factors=adapted), self.actor
        )


def inner_step(actor: SoftmaxActor, batch: Batch, rate: Array | float) -> Float[Array, " context"]:
    """The context after one policy-gradient step from zero."""

    def objective(context: Array) -> Array:
        chosen = _chosen(actor.log_probabilities(with_code(batch.states, context)), batch.actions)
        return _mean(chosen * batch.advantages, batch.valid)

    size = len(actor.logits.weights[0]) - batch.states.shape[-1]
    return rate * jax.grad(objective)(jnp.zeros(size))


def inner_batch(task: Experience, ridge: float) -> Batch:
    """Advantages from a quadratic value function, fitted to this task alone by least-squares TD.

    Fragments are too short for the paper's regression on Monte Carlo returns.
    """
    states = jnp.clip(task.features, -5, 5)
    count = states.shape[-1]
    few = count <= MOST_STATES_WITH_PRODUCTS
    left, right = np.triu_indices(count) if few else np.diag_indices(count)
    basis = with_code(jnp.hstack([states, states[:, left] * states[:, right]]), jnp.ones(1))
    drops = basis[:-1] - INNER_DISCOUNT * ~task.terminated[:, None] * basis[1:]
    weighted = basis[:-1].T * task.valid / jnp.maximum(task.valid.sum(), 1)
    system = weighted @ drops + ridge * jnp.eye(len(weighted))
    errors = task.rewards - drops @ jnp.linalg.solve(system, weighted @ task.rewards)
    return Batch(task.features[:-1], task.actions, _standard(errors, task.valid), task.valid)


@jax.jit
def _adapt_each(
    actor: SoftmaxActor, tasks: Experience, reward_scale: RewardScale, rate: float, ridge: float
) -> tuple[Batch, Float[Array, "tasks context"]]:
    batches = jax.vmap(inner_batch, (1, None))(reward_scale.apply(tasks, INNER_DISCOUNT), ridge)
    return batches, jax.vmap(inner_step, (None, 0, None))(actor, batches, rate)


@jax.jit
def _outer_step(
    weights: Weights,
    moments: PyTree,
    before: Batch,
    contexts: Float[Array, "tasks context"],
    labels: Float[Array, "tasks domains"],
    after: Experience,
    reward_scale: RewardScale,
    inner_rate: float,
    rate: float,
    key: PRNGKeyArray,
) -> tuple[Weights, PyTree]:
    """PPO on the adapted policy's data, with the contexts recomputed from the weights."""
    after = reward_scale.apply(after, DISCOUNT)
    told = with_code(with_code(after.features, contexts), labels)
    values = weights.critic(told)[..., 0]
    returns = lambda_returns(
        after.rewards, values[1:], after.terminated, after.ended, DISCOUNT, TRACE_DECAY
    )
    advantages = _standard(returns - values[:-1], after.valid)
    states = after.features[:-1]
    old = _chosen(weights.actor.log_probabilities(with_code(states, contexts)), after.actions)
    columns = Batch(states, after.actions, advantages, after.valid), old, told[:-1], returns
    tasks = (before, *jax.tree.map(lambda column: column.swapaxes(0, 1), columns))

    def loss(weights: Weights, some: PyTree) -> Array:
        before, batch, old, told, returns = some
        contexts = jax.vmap(inner_step, (None, 0, None))(weights.actor, before, inner_rate)
        logs = weights.actor.log_probabilities(with_code(batch.states, contexts[:, None]))
        ratio = jnp.exp(_chosen(logs, batch.actions) - old)
        clipped = jnp.clip(ratio, 1 - CLIP, 1 + CLIP)
        gain = jnp.minimum(ratio * batch.advantages, clipped * batch.advantages)
        entropy = -jnp.sum(jnp.exp(logs) * logs, -1)
        error = (weights.critic(told)[..., 0] - returns) ** 2
        return _mean(error / 2 - gain - ENTROPY_BONUS * entropy, batch.valid)

    def descend(carry: PyTree, chosen: Array) -> tuple[PyTree, None]:
        weights, moments = carry
        gradients = jax.grad(loss)(weights, jax.tree.map(lambda rows: rows[chosen], tasks))
        return adam_step(weights, gradients, moments, rate), None

    orders = jnp.argsort(jax.random.uniform(key, (EPOCHS, len(contexts))))
    return jax.lax.scan(descend, (weights, moments), orders.reshape(EPOCHS * MINIBATCHES, -1))[0]


def _chosen(logs: Float[Array, "*rows actions"], actions: Int[Array, "*rows"]) -> Array:
    return jnp.sum(logs * jax.nn.one_hot(actions, logs.shape[-1]), -1)


def _mean(values: Array, valid: Array) -> Array:
    return jnp.sum(values * valid) / jnp.maximum(valid.sum(), 1)


def _standard(values: Array, valid: Array) -> Array:
    centred = values - _mean(values, valid)
    return centred / (jnp.sqrt(_mean(centred**2, valid)) + 1e-3)
