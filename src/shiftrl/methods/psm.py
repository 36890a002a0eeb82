"""Policy similarity embeddings (Agarwal et al., 2021).

Two states are close if the optimal policy acts alike from them, now and later. A contrastive loss
pulls each state's embedding towards that of its nearest match in another domain, so that the one
pooled policy ignores whatever differs between matches. It draws nothing from the target.
"""

from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.behaviour import Behaviour, EpsilonGreedy
from shiftrl.control.episodes import key_of
from shiftrl.control.learner import Learner, LearnerState
from shiftrl.control.networks import MLP, Body, Features, Network, QNetwork
from shiftrl.control.policy import Policy
from shiftrl.control.pqn import PQN
from shiftrl.control.q_learning import QLearner
from shiftrl.control.streams import Experience, charge, open_stream
from shiftrl.control.training import start_learning
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.data.spaces import Actions
from shiftrl.methods.method import Method
from shiftrl.methods.trainer import WARM_UP, Stage
from shiftrl.methods.warm_up import WarmUp, require_positive, warm_up_for

MOST_DOMAINS = 16
TRAJECTORY_LENGTH = 100
PAIRS = 256
PAIRS_PER_UPDATE = 2
COMPARED_STATES = 32
ENDED = -1


class Pairs(NamedTuple):
    """States from two domains' optimal trajectories, and the similarity Γ of each to each."""

    states: Float[Array, "*pairs rows states"]
    others: Float[Array, "*pairs columns states"]
    similarity: Float[Array, "*pairs rows columns"]
    compared: Bool[Array, "*pairs rows columns"]


def policy_distances(
    actions: Int[np.ndarray, "*pairs rows"], others: Int[np.ndarray, "*pairs columns"], gamma: float
) -> Float[np.ndarray, "*pairs rows columns"]:
    """The fixed point of d(x, y) = [the actions differ] + γ d(next x, next y) along trajectories.

    Each trajectory's last state is its own successor.
    """
    differ = (actions[..., :, None] != others[..., None, :]).astype(float)
    distances = differ.copy()
    distances[..., -1, -1] /= 1 - gamma
    rows, columns = differ.shape[-2:]
    for column in reversed(range(columns - 1)):
        distances[..., -1, column] += gamma * distances[..., -1, column + 1]
    onward = np.minimum(np.arange(columns) + 1, columns - 1)
    for row in reversed(range(rows - 1)):
        distances[..., row, :] += gamma * distances[..., row + 1, onward]
    return distances


def contrastive_loss(
    embedded: Float[Array, "rows size"],
    others: Float[Array, "columns size"],
    similarity: Float[Array, "rows columns"],
    compared: Bool[Array, "rows columns"],
    inverse_temperature: float,
) -> Array:
    """The paper's equation 4: each column's most similar row is its positive, weighted by Γ.

    The other rows are its negatives, weighted by 1 − Γ. Each column then counts by its positive's
    Γ, because a learned policy gives many states no true match.
    """
    scores = inverse_temperature * _unit(embedded) @ _unit(others).T
    nearest = jnp.argmax(jnp.where(compared, similarity, -1), 0)
    positive = jnp.arange(len(embedded))[:, None] == nearest
    weights = jnp.where(positive, similarity + 1e-8, (1 - similarity) * compared)
    terms = weights * jnp.exp(scores)
    losses = jnp.log(terms.sum(0)) - jnp.log(jnp.sum(terms * positive, 0))
    trust = jnp.max(similarity * compared, 0)
    return jnp.sum(losses * trust) / jnp.maximum(compared.any(0).sum(), 1)


@final
@stored("embedding-body")
class EmbeddingBody(Body):
    """The advantages are linear in the embedding's rectified units.

    The state's value has layers of its own, since states that act alike may be worth different
    amounts.
    """

    torso: MLP
    head: MLP
    value: MLP

    def embed(self, inputs: Features) -> Array:
        return jax.nn.standardize(self.torso(inputs))

    def __call__(self, inputs: Features) -> Array:
        advantages = self.head(jax.nn.relu(self.embed(inputs)))
        return jnp.concatenate([self.value(inputs), advantages], -1)


@final
@dataclass(frozen=True, kw_only=True)
class Contrastive(Learner):
    """`base` with the contrastive loss added. Its state also holds that loss's weight and pairs."""

    base: QLearner
    inverse_temperature: float

    @classmethod
    def around(cls, base: QLearner, inverse_temperature: float) -> "Contrastive":
        shared = {each.name: getattr(base, each.name) for each in fields(Learner)}
        return cls(base=base, inverse_temperature=inverse_temperature, **shared)

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> QNetwork:
        hidden = self.base.hidden
        torso, head = MLP([features, *hidden], rng), MLP([hidden[-1], actions.count], rng)
        return QNetwork(EmbeddingBody(torso, head, MLP([features, *hidden, 1], rng)))

    def start(self, network: Network, features: int, actions: Actions) -> LearnerState:
        return start_learning(self.base, network, features, actions)

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Behaviour:
        return self.base.behaviour(state, actions, progress)

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        rest, weight, pairs = state.rest
        pair_key, key = jax.random.split(key)
        chosen = jax.random.randint(pair_key, (PAIRS_PER_UPDATE,), 0, PAIRS)
        states, others, *matching = (column[chosen] for column in pairs)

        def penalty(network: Any) -> Array:
            embedded = network.body.embed(jnp.stack([states, others]))
            loss = partial(contrastive_loss, inverse_temperature=self.inverse_temperature)
            return weight * jax.vmap(loss)(*embedded, *matching).mean()

        network, rest = self.base.update(
            LearnerState(state.network, rest), experience, progress, key, penalty
        )
        return LearnerState(network, (rest, weight, pairs))


@final
@stored("psm")
@dataclass(kw_only=True, eq=False)
class PSM(Method):
    """The similarity is Γ = exp(−d / `kernel_width`), and `metric_discount` is the γ within d.

    Attributes:
        inverse_temperature: Of the contrastive loss (λ).
        teacher_share: Of the steps, for the policy that stands in for the optimal one.
    """

    contrastive_weight: float = 0.1
    metric_discount: float = 0.8
    kernel_width: float = 1.0
    inverse_temperature: float = 10.0
    teacher_share: float = 1 / 3
    learner: QLearner | None = None
    policy: Policy = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(self, "kernel_width", "inverse_temperature", "teacher_share")
        if not self.contrastive_weight >= 0:
            raise InputError(f"contrastive_weight must not be negative: {self.contrastive_weight}")
        if not 0 <= self.metric_discount < 1:
            raise InputError(
                f"metric_discount must be from 0 to below 1, got {self.metric_discount}"
            )
        if sum(isinstance(source, SimulatedDomain) for source in sources.values()) == 1:
            raise InputError("PSM compares behaviour in two or more environments, but got one")
        warm_up = warm_up_for(self, sources, self.learner, pooled=True)
        preprocessor, rng = warm_up.preprocessor, np.random.default_rng(self.seed)
        told = replace(warm_up.stage.conditioning, extractor=preprocessor.extractor)
        steps = max(1, round(self.teacher_share * warm_up.left / (1 - WARM_UP)))
        teacher = replace(warm_up.trainer, steps=steps).finish(warm_up.stage, warm_up.dataset, told)
        states, actions = _optimal_trajectories(warm_up, teacher, rng, self.seed + 2)
        warm_up = warm_up.after(teacher.curve.steps[-1] - warm_up.spent + actions.size)
        pairs = self._pairs(states, actions, rng)

        learner = Contrastive.around(
            warm_up.learner(self.learner or PQN()), self.inverse_temperature
        )
        network = learner.new_network(preprocessor.states, preprocessor.actions, rng)
        network, rest = learner.start(network, preprocessor.states, preprocessor.actions)
        state = LearnerState(network, (rest, np.float32(self.contrastive_weight), pairs))
        trained = warm_up.train(learner, preprocessor.extractor, seed=self.seed + 5, state=state)
        self.policy = preprocessor.policy(
            preprocessor.extractor, preprocessor.context(), trained.network
        )
        self.curve = trained.curve

    def _adapt(self, target: Domain) -> Policy:
        return self.policy

    def _pairs(self, states: Any, actions: np.ndarray, rng: np.random.Generator) -> Pairs:
        """Stretches of trajectories that began alike in two different domains."""
        domains, episodes, _ = actions.shape
        one, episode = rng.integers(domains, size=PAIRS), rng.integers(episodes, size=PAIRS)
        other = (one + rng.integers(1, domains, size=PAIRS)) % domains
        left, right = actions[one, episode], actions[other, episode]
        distances = policy_distances(left, right, self.metric_discount)

        # The last states are left out: their distances would depend on what was not recorded.
        shorter = np.minimum((left != ENDED).sum(1), (right != ENDED).sum(1))
        latest = np.clip(shorter, COMPARED_STATES, 2 * COMPARED_STATES) - COMPARED_STATES
        times = rng.integers(latest + 1)[:, None] + np.arange(COMPARED_STATES)
        pair = np.arange(PAIRS)[:, None]
        distances = distances[pair[..., None], times[:, :, None], times[:, None, :]]
        return Pairs(
            states[one, episode][pair, times],
            states[other, episode][pair, times],
            np.exp(-distances / self.kernel_width).astype(np.float32),
            (left[pair, times] != ENDED)[:, :, None] & (right[pair, times] != ENDED)[:, None, :],
        )


def _optimal_trajectories(
    warm_up: WarmUp, teacher: Stage, rng: np.random.Generator, seed: int
) -> tuple[Float[np.ndarray, "domains episodes time states"], np.ndarray]:
    """The teacher's greedy states and actions. One seed starts the episodes of every domain."""
    extractor, names = warm_up.extractor, list(warm_up.trainer.domains)
    greedy = EpsilonGreedy(teacher.best.network, 0.0, warm_up.preprocessor.actions)
    states, actions, episodes = [], [], Learner.test_episodes
    if warm_up.budget is not None:
        affordable = warm_up.left // (10 * TRAJECTORY_LENGTH * len(names))
        episodes = min(max(affordable, 1), episodes)
    for name in (names[index] for index in rng.permutation(len(names))[:MOST_DOMAINS]):
        domains = [warm_up.trainer.domains[name]]
        contexts = teacher.conditioning.contexts(warm_up.dataset, [name])
        with open_stream(domains, extractor, contexts, episodes) as stream:
            _, rows = stream.rollout(stream.start(seed), greedy, key_of(seed), TRAJECTORY_LENGTH)
        valid = np.asarray(rows.valid)
        charge(domains, valid.sum(0))
        states.append(np.asarray(rows.features)[:-1, :, : extractor.size].swapaxes(0, 1))
        actions.append(np.where(np.logical_and.accumulate(valid), rows.actions, ENDED).T)
    return np.array(states), np.array(actions)


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-8)
