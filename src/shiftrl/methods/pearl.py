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
from shiftrl.control.networks import MLP, Network, QNetwork
from shiftrl.control.policy import Policy
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.softmax import Coded, SoftmaxActor, with_code
from shiftrl.control.streams import Experience
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.spaces import Actions
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.method import Method
from shiftrl.methods.recall import RecentTransitions
from shiftrl.methods.targets import Preprocessor, allowance, shares
from shiftrl.methods.warm_up import require_positive, warm_up_for
from shiftrl.perception.features import Context

HIDDEN = (64, 64)
TASKS = 8
ROWS_PER_TASK = 32
LARGEST_CONTEXT = 32
LOOKAHEAD = 3
TARGET_RATE = 0.02
ENTROPY_SHARE = 0.4
EXPLORATION = 0.3
REPLAY_ROLLOUTS = 150
RECENT_ROLLOUTS = 60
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


@final
class Adapted(Network):
    """The actor with each source's inferred code. The source's number follows the state."""

    weights: Weights
    codes: Float[Array | np.ndarray, "domains code"]

    def act(self, features: Array) -> Array:
        return self.weights.actor.act(self._coded(features))

    def sample(self, features: Array, key: PRNGKeyArray) -> Array:
        return self.weights.actor.sample(self._coded(features), key)

    def _coded(self, features: Array) -> Array:
        states = len(self.weights.actor.logits.weights[0]) - self.codes.shape[-1]
        return with_code(features[..., :states], self.codes[features[..., states].astype(int)])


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
    """

    domains: int
    states: int
    code_size: int
    kl_weight: float
    learning_rate: float
    updates: int = 6

    @property
    def explorers(self) -> int:
        return max(1, self.envs // self.domains // 4) * self.domains

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> Adapted:
        inputs = self.states + self.code_size
        width = _transitions(np.zeros((2, features)), self.states + 1).size
        first, second = (QNetwork.new(inputs, HIDDEN, (actions.count,), rng) for _ in range(2))
        weights = Weights(
            SoftmaxActor(MLP([inputs, *HIDDEN, actions.count], rng)),
            MLP([width, *HIDDEN, 2 * self.code_size], rng),
            (first, second),
        )
        return Adapted(weights, np.zeros((self.domains, self.code_size), np.float32))

    def start(self, network: Adapted, features: int, actions: Actions) -> LearnerState:
        weights = network.weights
        # Fewer environments than usual keep as many rows.
        length = self.rollout_length * max(Learner.envs // self.envs, 1)
        rows = REPLAY_ROLLOUTS * length * self.envs
        replay = Transitions.blank(rows, self.states, actions), jnp.zeros(rows, bool)
        rows = RECENT_ROLLOUTS * length * self.explorers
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
            state.network.weights.actor, state.rest.codes, jnp.asarray(EXPLORATION * exploring)
        )

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        network, memory = state
        states = experience.features[..., : self.states]
        rows = multi_step(experience._replace(features=states), self.discount, LOOKAHEAD)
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
            targets = optax.incremental_update(weights.critics, targets, TARGET_RATE)
            wanted = ENTROPY_SHARE * math.log(weights.actor.actions)
            log_temperature = jnp.clip(log_temperature + 0.01 * (wanted - entropy), -9.0, 0.0)
            return (weights, targets, moments, log_temperature), None

        # One draw serves the whole update, since each call of the generator is slow to compile.
        batch_key, code_key = jax.random.split(key)
        draws = jax.random.uniform(
            batch_key, (self.updates, TASKS, 2 + LARGEST_CONTEXT + ROWS_PER_TASK)
        )
        noise = jax.random.normal(code_key, (self.updates * TASKS + self.envs, self.code_size))
        tasks = (draws[..., :1] * self.domains).astype(int)
        context, valid = self._sample(recent, tasks, draws[..., 2 : 2 + LARGEST_CONTEXT])
        sizes = LARGEST_CONTEXT ** (0.3 + 0.7 * draws[..., 1:2])
        batches = (
            (context, valid & (jnp.arange(LARGEST_CONTEXT) < sizes)),
            self._sample(replay, tasks, draws[..., -ROWS_PER_TASK:]),
            noise[self.envs :].reshape(self.updates, TASKS, -1),
        )
        carry = network.weights, memory.targets, memory.moments, memory.log_temperature
        (weights, *rest), _ = jax.lax.scan(descend, carry, batches)

        everyone = jnp.arange(self.domains)[:, None]
        seen = self._sample(recent, everyone, draws[0, 0, 2 : 2 + LARGEST_CONTEXT])
        belief = posterior(weights.encoder, *seen)
        mean, variance = (part[np.arange(self.envs) % self.domains] for part in belief)
        prior = noise[: self.envs]
        exploring = np.arange(self.envs)[:, None] < self.explorers
        codes = jnp.where(exploring, prior, mean + jnp.sqrt(variance) * prior)
        targets, moments, log_temperature = rest
        memory = Memory(targets, moments, log_temperature, replay, recent, codes)
        return LearnerState(Adapted(weights, belief.mean), memory)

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
                preprocessor.explore(target, policy, EXPLORATION, length, self.seed, index)
            )
            factors.append(self._encode(parts[-1], preprocessor.context()))
            mean, variance = self._belief(factors)
        return Trajectories.concatenate(parts)

    def _encode(self, data: Trajectories, context: Context) -> Gaussian:
        """The product of the factors in each stretch of `data`."""
        seen = self.preprocessor.relive(data, self.recall, context, LARGEST_CONTEXT)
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
