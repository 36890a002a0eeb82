"""PEARL: off-policy meta-learning with probabilistic contexts (Rakelly et al., 2019).

Each transition gives a Gaussian factor over the task's code, z, and their product is the
posterior. A soft actor and two critics read a sample of it. The encoder learns from the critics'
loss and a KL term, and adapting is inference alone.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from shiftrl._compilation import entry_point
from shiftrl._storage import stored
from shiftrl.control.learner import Learner, LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import MLP, QNetwork
from shiftrl.control.policy import Policy
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.softmax import Coded, SoftmaxActor, SourceCoded, with_code
from shiftrl.control.streams import Experience
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.spaces import Actions
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.method import Method
from shiftrl.methods.recall import RecentTransitions
from shiftrl.methods.targets import Preprocessor, allowance, shares
from shiftrl.methods.warm_up import require_positive, warm_up_for
from shiftrl.perception.features import Context

MOST_ROUNDS = 50


class Gaussian(NamedTuple):
    mean: Float[Array, "*batch code"]
    variance: Float[Array, "*batch code"]

    def divergence(self) -> Float[Array, "*batch"]:
        """KL from the standard normal prior."""
        return jnp.sum(self.mean**2 + self.variance - jnp.log(self.variance) - 1, -1) / 2


def posterior(
    encoder: MLP,
    transitions: Float[Array, "*batch rows width"],
    counted: Bool[Array, "*batch rows"],
) -> Gaussian:
    """The product of the `counted` transitions' factors; the prior if there are none."""
    means, spreads = jnp.split(encoder(transitions), 2, -1)
    precisions = counted[..., None] / (jax.nn.softplus(spreads) + 1e-4)
    precision = precisions.sum(-2) + ~counted.any(-1, keepdims=True)
    return Gaussian((precisions * means).sum(-2) / precision, 1 / precision)


class Weights(NamedTuple):
    actor: SoftmaxActor
    encoder: MLP
    critics: tuple[QNetwork, QNetwork]


class Memory(NamedTuple):
    """Both replays take whole rollouts, so a slot modulo the number of domains is its domain."""

    targets: tuple[QNetwork, QNetwork]
    moments: PyTree
    log_temperature: Array
    replay: Replay
    recent: Replay
    codes: Float[Array, "envs code"]


@final
@dataclass(frozen=True, kw_only=True)
class MetaSAC(Learner):
    """Discrete soft actor-critic with the encoder in the loop.

    The first `explorers` environments act on codes from the prior, as the agent will at first in
    a target, and only their transitions serve as context. The rest act on the posterior.

    Attributes:
        tasks: The domains drawn for each of the `updates`, with `rows_per_task` transitions.
        largest_context: The most transitions that a code is inferred from in training.
        entropy_share: The actor's entropy is held at this share of the most that it can have.
        exploration: The share of the explorers' actions that is uniform.
        replay_rollouts: How many the replay holds; `recent_rollouts` for the contexts.
    """

    domains: int
    states: int
    code_size: int
    kl_weight: float
    learning_rate: float
    updates: int = 6
    hidden: tuple[int, ...] = (64, 64)
    tasks: int = 8
    rows_per_task: int = 32
    largest_context: int = 32
    lookahead: int = 3
    target_rate: float = 0.02
    entropy_share: float = 0.4
    exploration: float = 0.3
    replay_rollouts: int = 150
    recent_rollouts: int = 60

    @property
    def explorers(self) -> int:
        return max(1, self.envs // self.domains // 4) * self.domains

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> SourceCoded:
        inputs = self.states + self.code_size
        width = _transitions(np.zeros((2, features)), self.states + 1).size
        first, second = (QNetwork.new(inputs, self.hidden, (actions.count,), rng) for _ in range(2))
        weights = Weights(
            SoftmaxActor(MLP([inputs, *self.hidden, actions.count], rng)),
            MLP([width, *self.hidden, 2 * self.code_size], rng),
            (first, second),
        )
        return SourceCoded(weights, np.zeros((self.domains, self.code_size), np.float32))

    def start(self, network: SourceCoded, features: int, actions: Actions) -> LearnerState:
        weights = network.weights
        # Fewer environments than usual keep as many rows.
        length = self.rollout_length * max(Learner.envs // self.envs, 1)
        rows = self.replay_rollouts * length * self.envs
        replay = Transitions.blank(rows, self.states, actions), jnp.zeros(rows, bool)
        rows = self.recent_rollouts * length * self.explorers
        recent = jnp.zeros((rows, len(weights.encoder.weights[0]))), jnp.zeros(rows, bool)
        memory = Memory(
            weights.critics,
            start_adam(weights),
            jnp.full((), math.log(0.02), jnp.float32),
            Replay.empty(replay),
            Replay.empty(recent),
            jnp.zeros((self.envs, self.code_size)),
        )
        return LearnerState(network, memory)

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Coded:
        exploring = np.arange(self.envs) < self.explorers
        return Coded(
            state.network.weights.actor, state.rest.codes, jnp.asarray(self.exploration * exploring)
        )

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        network, memory = state
        states = experience.features[..., : self.states]
        rows = multi_step(experience._replace(features=states), self.discount, self.lookahead)
        replay = memory.replay.add(rows, jnp.ones(len(rows[1]), bool))
        explored = _transitions(experience.features, self.states + 1), experience.valid
        explored = jax.tree.map(
            lambda values: jax.lax.collapse(values[:, : self.explorers], 0, 2), explored
        )
        recent = memory.recent.add(explored, jnp.ones(len(explored[1]), bool))
        rate = self.learning_rate * anneal(1.0, 0.05, progress)

        def descend(carry: PyTree, batch: PyTree) -> tuple[PyTree, None]:
            weights, targets, moments, log_temperature = carry
            gradients, entropy = jax.grad(self._loss, has_aux=True)(
                weights, targets, jnp.exp(log_temperature), *batch
            )
            weights, moments = adam_step(weights, gradients, moments, rate)
            targets = optax.incremental_update(weights.critics, targets, self.target_rate)
            wanted = self.entropy_share * math.log(weights.actor.actions)
            log_temperature = jnp.clip(log_temperature + 0.01 * (wanted - entropy), -9.0, 0.0)
            return (weights, targets, moments, log_temperature), None

        # One draw serves the whole update, since each call of the generator is slow to compile.
        batch_key, code_key = jax.random.split(key)
        draws = jax.random.uniform(
            batch_key, (self.updates, self.tasks, 2 + self.largest_context + self.rows_per_task)
        )
        noise = jax.random.normal(code_key, (self.updates * self.tasks + self.envs, self.code_size))
        tasks = (draws[..., :1] * self.domains).astype(int)
        context, valid = self._sample(recent, tasks, draws[..., 2 : 2 + self.largest_context])
        sizes = self.largest_context ** (0.3 + 0.7 * draws[..., 1:2])
        batches = (
            (context, valid & (jnp.arange(self.largest_context) < sizes)),
            self._sample(replay, tasks, draws[..., -self.rows_per_task :]),
            noise[self.envs :].reshape(self.updates, self.tasks, -1),
        )
        carry = network.weights, memory.targets, memory.moments, memory.log_temperature
        (weights, *rest), _ = jax.lax.scan(descend, carry, batches)

        everyone = jnp.arange(self.domains)[:, None]
        seen = self._sample(recent, everyone, draws[0, 0, 2 : 2 + self.largest_context])
        belief = posterior(weights.encoder, *seen)
        mean, variance = (part[np.arange(self.envs) % self.domains] for part in belief)
        prior = noise[: self.envs]
        exploring = np.arange(self.envs)[:, None] < self.explorers
        codes = jnp.where(exploring, prior, mean + jnp.sqrt(variance) * prior)
        targets, moments, log_temperature = rest
        memory = Memory(targets, moments, log_temperature, replay, recent, codes)
        return LearnerState(SourceCoded(weights, belief.mean), memory)

    def _sample(self, replay: Replay, domains: Array, draws: Array) -> PyTree:
        each = jnp.minimum(replay.added, replay.capacity) // self.domains
        slots = (draws * each).astype(int) * self.domains + domains
        return jax.tree.map(lambda values: values[slots], replay.rows)

    def _loss(
        self,
        weights: Weights,
        targets: tuple[QNetwork, QNetwork],
        temperature: Array,
        context: PyTree,
        batch: PyTree,
        noise: Float[Array, "tasks code"],
    ) -> tuple[Array, Array]:
        rows, valid = batch
        belief = posterior(weights.encoder, *context)
        codes = (belief.mean + jnp.sqrt(belief.variance) * noise)[:, None]
        here = with_code(rows.features, codes)
        there = with_code(rows.next_features, jax.lax.stop_gradient(codes))

        def soft_value(logs: Array, values: list[Array]) -> Array:
            cautious = jax.lax.stop_gradient(jnp.minimum(*values))
            return jnp.sum(jnp.exp(logs) * (cautious - temperature * logs), -1)

        onward = soft_value(weights.actor.log_probabilities(there), [q(there) for q in targets])
        goal = jax.lax.stop_gradient(rows.returns + rows.discounts * onward)
        values = [critic(here) for critic in weights.critics]
        taken = jax.nn.one_hot(rows.actions, weights.actor.actions)
        errors = sum(optax.huber_loss(jnp.sum(value * taken, -1), goal) for value in values)

        # The actor's loss does not reach the encoder.
        logs = weights.actor.log_probabilities(jax.lax.stop_gradient(here))
        loss = jnp.mean(valid * (errors - soft_value(logs, values)))
        entropy = -jnp.mean(jnp.sum(jnp.exp(logs) * logs, -1))
        return loss + self.kl_weight * belief.divergence().mean(), entropy


@final
@stored("pearl")
@dataclass(kw_only=True, eq=False)
class PEARL(Method):
    """In a target it draws a new code from the posterior after every `fragment_length` steps."""

    code_size: int = 4
    kl_weight: float = 1e-3
    learning_rate: float = 2e-3
    fragment_length: int = 10
    preprocessor: Preprocessor = field(init=False, repr=False)
    recall: RecentTransitions = field(init=False, repr=False)
    actor: SoftmaxActor = field(init=False, repr=False)
    encoder: MLP = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(self, "code_size", "kl_weight", "learning_rate", "fragment_length")
        warm_up = warm_up_for(self, sources)
        self.preprocessor = warm_up.preprocessor
        self.recall = RecentTransitions.of(warm_up, window=1)
        count = len(warm_up.domains)
        learner = MetaSAC(
            envs=max(2, round(Learner.envs / count)) * count,
            domains=count,
            states=self.preprocessor.states,
            code_size=self.code_size,
            kl_weight=self.kl_weight,
            learning_rate=self.learning_rate,
        )
        numbers = np.arange(count)[:, None]
        trained = warm_up.train(warm_up.learner(learner, copies=2), self.recall, numbers)
        best: Any = trained.network
        self.actor, self.encoder = best.weights.actor, best.weights.encoder
        self.curve = trained.curve

    @entry_point
    def infer(self, data: Trajectories) -> Gaussian:
        """The posterior over the code of the domain that `data` came from."""
        return self._belief([self._encode(data, self.preprocessor.context(data))])

    def _adapt(self, target: Domain) -> Policy:
        preprocessor = self.preprocessor
        if isinstance(target, SimulatedDomain):
            data = self._explore(target)
        else:
            data = preprocessor.read(target, self.seed)
        context = preprocessor.context(data)
        belief = self._belief([self._encode(data, context)])
        return preprocessor.policy(
            preprocessor.extractor, replace(context, change_factors=belief.mean), self.actor
        )

    def _explore(self, target: SimulatedDomain) -> Trajectories:
        """Posterior sampling: act on a code, update the posterior, and draw another."""
        preprocessor, total = self.preprocessor, allowance(target)
        rng = np.random.default_rng(self.seed)
        rounds = min(math.ceil(total / self.fragment_length), MOST_ROUNDS)
        mean, variance, parts, factors = np.zeros(self.code_size), np.ones(self.code_size), [], []
        for index, length in enumerate(shares(total, rounds)):
            context = preprocessor.context(None, rng.normal(mean, np.sqrt(variance)))
            policy = preprocessor.policy(preprocessor.extractor, context, self.actor)
            parts.append(
                preprocessor.explore(target, policy, MetaSAC.exploration, length, self.seed, index)
            )
            factors.append(self._encode(parts[-1], preprocessor.context()))
            mean, variance = self._belief(factors)
        return Trajectories.concatenate(parts)

    def _encode(self, data: Trajectories, context: Context) -> Gaussian:
        """The product of the factors in each stretch of `data`."""
        seen = self.preprocessor.relive(data, self.recall, context, MetaSAC.largest_context)
        transitions = _transitions(seen.features, self.preprocessor.states)
        stretches = [
            _posterior(self.encoder, transitions[:, index], seen.valid[:, index])
            for index in range(seen.valid.shape[1])
        ]
        return jax.tree.map(lambda *parts: np.stack(parts), *stretches)

    def _belief(self, factors: list[Gaussian]) -> Any:
        means, variances = (np.concatenate(parts) for parts in zip(*factors, strict=True))
        variance = 1 / np.sum(1 / variances, 0)
        return Gaussian(np.sum(means / variances, 0) * variance, variance)


_posterior = jax.jit(posterior)


def _transitions(features: Any, present: int) -> Array:
    """Each row's own transition. The change in reward would tell of the one before, and goes."""
    return features[1:, ..., present:-1]
