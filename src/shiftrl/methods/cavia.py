"""CAVIA: fast context adaptation by meta-learning (Zintgraf et al., 2019).

A context vector, φ, joins the policy's input and is zero in each new task. The inner step is one
policy gradient on φ alone. The outer step trains the shared weights through it, to second order.
"""

import copy
import math
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.learner import Learner, LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import MLP
from shiftrl.control.policy import Policy
from shiftrl.control.pqn import lambda_returns
from shiftrl.control.softmax import Coded, SoftmaxActor, SourceCoded, with_code
from shiftrl.control.streams import Experience, open_stream
from shiftrl.control.training import Trained, train_on
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.spaces import Actions
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.method import Method
from shiftrl.methods.targets import Preprocessor, allowance, shares, side_by_side
from shiftrl.methods.warm_up import WarmUp, require_positive, warm_up_for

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
@dataclass(frozen=True, kw_only=True)
class MetaPPO(Learner):
    """PPO on the adapted policy's data, with the contexts worked out again from the weights.

    The first half of the environments act on their tasks' contexts. The second half gather the
    inner batches from which the next contexts come. `clip` is PPO's, and `trace_decay` is λ.
    """

    domains: int
    context_size: int
    inner_rate: float
    inner_discount: float
    learning_rate: float
    exploration: float
    ridge: float
    hidden: tuple[int, ...] = (64, 64)
    epochs: int = 3
    minibatches: int = 4
    trace_decay: float = 0.9
    clip: float = 0.2
    entropy_bonus: float = 0.01

    @property
    def tasks(self) -> int:
        return self.envs // 2

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> SourceCoded:
        inputs = features - 1 + self.context_size
        actor = SoftmaxActor(MLP([inputs, *self.hidden, actions.count], rng))
        weights = Weights(actor, MLP([inputs + self.domains, *self.hidden, 1], rng))
        return SourceCoded(weights, np.zeros((self.tasks, self.context_size), np.float32))

    def start(self, network: SourceCoded, features: int, actions: Actions) -> LearnerState:
        rows = jnp.zeros((self.tasks, self.rollout_length))
        states = jnp.zeros((*rows.shape, features - 1))
        nothing = Batch(states, rows.astype(int), rows, rows.astype(bool))
        return LearnerState(network, (start_adam(network.weights), nothing))

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Coded:
        contexts = jnp.pad(state.network.codes, ((0, self.tasks), (0, 0)))
        epsilon = jnp.repeat(jnp.array([0.0, self.exploration]), self.tasks)
        return Coded(state.network.weights.actor, contexts, epsilon)

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        (moments, before), network = state.rest, state.network
        experience = experience._replace(features=experience.features[..., :-1])
        after = jax.tree.map(lambda rows: rows[:, : self.tasks], experience)
        inner = jax.tree.map(lambda rows: rows[:, self.tasks :], experience)
        tasks = before, *self._outer_batch(network, after)
        rate = self.learning_rate * anneal(1.0, 0.05, progress)

        def descend(carry: PyTree, chosen: Array) -> tuple[PyTree, None]:
            weights, moments = carry
            some = jax.tree.map(lambda rows: rows[chosen], tasks)
            return adam_step(weights, jax.grad(self._loss)(weights, *some), moments, rate), None

        orders = jnp.argsort(jax.random.uniform(key, (self.epochs, self.tasks)))
        orders = orders.reshape(self.epochs * self.minibatches, -1)
        (weights, moments), _ = jax.lax.scan(descend, (network.weights, moments), orders)
        settings = self.inner_rate, self.ridge, self.inner_discount
        before, contexts = _adapt_each(weights.actor, inner, *settings)
        return LearnerState(SourceCoded(weights, contexts), (moments, before))

    def _outer_batch(self, network: SourceCoded, after: Experience) -> tuple:
        """For each task: its batch, the actions' log chances, the critic's inputs and targets."""
        actor, critic = network.weights
        coded = with_code(after.features, network.codes)
        told = with_code(coded, jax.nn.one_hot(np.arange(self.tasks) % self.domains, self.domains))
        values, endings = critic(told)[..., 0], (after.terminated, after.ended)
        returns = lambda_returns(
            after.rewards, values[1:], *endings, self.discount, self.trace_decay
        )
        advantages = _standard(returns - values[:-1], after.valid)
        old = _chosen(actor.log_probabilities(coded[:-1]), after.actions)
        batch = Batch(after.features[:-1], after.actions, advantages, after.valid)
        return jax.tree.map(lambda column: column.swapaxes(0, 1), (batch, old, told[:-1], returns))

    def _loss(
        self, weights: Weights, before: Batch, batch: Batch, old: Array, told: Array, returns: Array
    ) -> Array:
        contexts = jax.vmap(inner_step, (None, 0, None))(weights.actor, before, self.inner_rate)
        logs = weights.actor.log_probabilities(with_code(batch.states, contexts[:, None]))
        ratio = jnp.exp(_chosen(logs, batch.actions) - old)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * batch.advantages, clipped * batch.advantages)
        entropy = -jnp.sum(jnp.exp(logs) * logs, -1)
        error = (weights.critic(told)[..., 0] - returns) ** 2
        return _mean(error / 2 - gain - self.entropy_bonus * entropy, batch.valid)


@final
@stored("cavia")
@dataclass(kw_only=True, eq=False)
class CAVIA(Method):
    """An inner batch is `fragments` episode beginnings of `fragment_length` steps each.

    While they are gathered, a share `exploration` of the actions is uniform. A larger `ridge`
    shrinks the inner value function, so that advantages come nearer to plain rewards.
    Lengthen the fragments where domains differ only late in an episode. Where the reward changes,
    many short ones and a larger ridge do better. Each outer step is over at least so many `tasks`.
    """

    context_size: int = 4
    tasks: int = 32
    inner_rate: float = 3.0
    inner_discount: float = 0.9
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
        require_positive(self, "context_size", "tasks", "fragments", "fragment_length")
        require_positive(self, "inner_rate", "learning_rate", "ridge")
        if not 0 <= self.exploration <= 1:
            raise InputError(f"exploration must be from 0 to 1, got {self.exploration}")
        warm_up = warm_up_for(self, sources)
        self.preprocessor = warm_up.preprocessor
        trained = self._meta_train(warm_up)
        assert isinstance(trained.network, SourceCoded)
        self.actor, self.curve = trained.network.weights.actor, warm_up.continued(trained.curve)

    def _meta_train(self, warm_up: WarmUp) -> Trained:
        domains, preprocessor, rows = warm_up.domains, warm_up.preprocessor, self._batch_rows
        count = len(domains)
        tasks = MetaPPO.minibatches * math.ceil(max(self.tasks, count) / MetaPPO.minibatches)
        learner = MetaPPO(
            envs=2 * tasks,
            rollout_length=rows,
            domains=count,
            context_size=self.context_size,
            inner_rate=self.inner_rate,
            inner_discount=self.inner_discount,
            learning_rate=self.learning_rate,
            exploration=self.exploration,
            ridge=self.ridge,
        )
        iterations = warm_up.left // (tasks * (2 * rows - self.fragments))
        if iterations == 0 and warm_up.budget is not None:
            raise InputError(f"CAVIA needs {2 * tasks * rows:,} samples for one step; give it more")

        names = list(islice(cycle(warm_up.trainer.domains), tasks))
        whole = [warm_up.trainer.domains[name] for name in names]
        seen = preprocessor.extractor, warm_up.dataset.contexts(names, np.arange(tasks)[:, None])
        tests = 0 if warm_up.budget else tasks - tasks % count
        with (
            open_stream([*whole, *map(self._cut_short, whole)], *seen, 2 * tasks) as stream,
            open_stream(domains, *seen, tests) if tests else nullcontext() as testing,
        ):
            trained = train_on(
                learner,
                [stream],
                testing,
                count,
                preprocessor.actions,
                preprocessor.reward_scale,
                steps=iterations * 2 * tasks * rows,
                seed=self.seed + 3,
            )
        trained.charge(whole)
        return trained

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
        seen = preprocessor.reward_scale.apply(seen, self.inner_discount)
        steps = [
            _adapt_each(self.actor, part, self.inner_rate, self.ridge, self.inner_discount)[1]
            for part in side_by_side(seen, self.tasks, np.arange(seen.valid.shape[1]))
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


def inner_batch(task: Experience, ridge: float, discount: float) -> Batch:
    """Advantages from a quadratic value function, fitted to this task alone by least-squares TD.

    Fragments are too short for the paper's regression on Monte Carlo returns.
    """
    states = jnp.clip(task.features, -5, 5)
    count = states.shape[-1]
    few = count <= MOST_STATES_WITH_PRODUCTS
    left, right = np.triu_indices(count) if few else np.diag_indices(count)
    basis = with_code(jnp.hstack([states, states[:, left] * states[:, right]]), jnp.ones(1))
    drops = basis[:-1] - discount * ~task.terminated[:, None] * basis[1:]
    weighted = basis[:-1].T * task.valid / jnp.maximum(task.valid.sum(), 1)
    system = weighted @ drops + ridge * jnp.eye(len(weighted))
    errors = task.rewards - drops @ jnp.linalg.solve(system, weighted @ task.rewards)
    return Batch(task.features[:-1], task.actions, _standard(errors, task.valid), task.valid)


@jax.jit
def _adapt_each(
    actor: SoftmaxActor, tasks: Experience, rate: float, ridge: float, discount: float
) -> tuple[Batch, Float[Array, "tasks context"]]:
    batches = jax.vmap(inner_batch, (1, None, None))(tasks, ridge, discount)
    return batches, jax.vmap(inner_step, (None, 0, None))(actor, batches, rate)


def _chosen(logs: Float[Array, "*rows actions"], actions: Int[Array, "*rows"]) -> Array:
    return jnp.sum(logs * jax.nn.one_hot(actions, logs.shape[-1]), -1)


def _mean(values: Array, valid: Array) -> Array:
    return jnp.sum(values * valid) / jnp.maximum(valid.sum(), 1)


def _standard(values: Array, valid: Array) -> Array:
    centred = values - _mean(values, valid)
    return centred / (jnp.sqrt(_mean(centred**2, valid)) + 1e-3)
