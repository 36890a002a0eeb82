"""Meta-Q-Learning (Fakoor et al., 2020).

Meta-training is plain multi-task Q-learning, with a recurrent summary of the latest transitions
as context. Adapting trains on the target's data, then on the sources' replay weighted by how much
each row resembles the target, always near the meta-trained weights.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from scipy.optimize import minimize
from scipy.special import expit

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.dqn import DQN
from shiftrl.control.learner import RewardScale, adam_step, start_adam
from shiftrl.control.networks import MLP, Body, Features, QNetwork
from shiftrl.control.policy import Policy
from shiftrl.control.replay import Transitions, multi_step
from shiftrl.control.streams import Experience
from shiftrl.data.domain import Domain, SimulatedDomain
from shiftrl.methods.method import Method
from shiftrl.methods.recall import RecentTransitions
from shiftrl.methods.targets import Preprocessor, allowance
from shiftrl.methods.warm_up import require_positive, warm_up_for

LEARNER = DQN(updates=6, learning_rate=2e-3)


@final
@stored("recurrent-body")
class RecurrentBody(Body):
    """A GRU sums up the window of transitions, and an MLP reads that beside the state."""

    reading: MLP
    recurrence: MLP
    head: MLP
    window: int = eqx.field(static=True)

    def context(self, features: Features) -> Float[Array, "*batch context"]:
        width, size = len(self.reading.weights[0]), len(self.recurrence.weights[0])
        past = features[..., -self.window * width :].reshape(-1, self.window, width)

        def step(hidden: Array, read: Array) -> tuple[Array, None]:
            carried = self.recurrence(hidden)
            gates = jax.nn.sigmoid(read[:, size:] + carried[:, size:])
            reset, keep = jnp.split(gates, 2, -1)
            proposed = jnp.tanh(read[:, :size] + reset * carried[:, :size])
            return proposed + keep * (hidden - proposed), None

        blank = jnp.zeros((len(past), size))
        hidden, _ = jax.lax.scan(step, blank, self.reading(past.swapaxes(0, 1)), unroll=4)
        return hidden.reshape(*features.shape[:-1], size)

    def __call__(self, inputs: Features) -> Array:
        states = inputs[..., : -self.window * len(self.reading.weights[0])]
        return self.head(jnp.concatenate([states, self.context(inputs)], -1))


class Propensity(NamedTuple):
    """How much likelier each source row is under the target, β, and the normalised ESS of that."""

    odds: Float[np.ndarray, " rows"]
    effective_sample_size: float


def propensity(
    sources: Float[np.ndarray, "rows context"],
    target: Float[np.ndarray, "others context"],
    ridge: float = 0.01,
    largest_odds: float = 2.0,
) -> Propensity:
    """Fit a logistic classifier in which the two sets weigh the same, and take its odds."""
    rows = np.concatenate([sources, target], dtype=float)
    rows = np.column_stack([rows - rows.mean(0), np.ones(len(rows))])
    counts = [len(sources), len(target)]
    signs, weights = np.repeat([-1.0, 1.0], counts), np.repeat(0.5 / np.array(counts), counts)

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (rows @ slopes)
        value = weights @ np.logaddexp(0, -margins) + ridge * slopes @ slopes / 2
        return value, ridge * slopes - (weights * signs * expit(-margins)) @ rows

    slopes = minimize(loss, np.zeros(rows.shape[1]), jac=True, method="L-BFGS-B").x
    odds = np.exp(rows[: len(sources)] @ slopes)
    return Propensity(np.minimum(odds, largest_odds), odds.mean() ** 2 / np.mean(odds**2))


@final
@stored("mql")
@dataclass(kw_only=True, eq=False)
class MQL(Method):
    """The context sums up the last `window` transitions in `context_size` numbers.

    Its policy needs `state` and `reward` in each call of `predict`.

    Attributes:
        kept_rows: Of the sources' replay, for the `replay_updates`.
        exploration: The share of uniform actions in a target.
        rows_per_update: The target's transitions for each gradient step on them.
    """

    window: int = 4
    context_size: int = 16
    adaptation_rate: float = 1e-4
    replay_updates: int = 100
    kept_rows: int = 8000
    batch_size: int = 128
    exploration: float = 0.2
    rows_per_update: int = 10
    learner: DQN | None = None
    preprocessor: Preprocessor = field(init=False, repr=False)
    extractor: RecentTransitions = field(init=False, repr=False)
    network: QNetwork = field(init=False, repr=False)
    replay: tuple[Any, ...] = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(self, "window", "context_size", "adaptation_rate", "replay_updates")
        require_positive(self, "kept_rows", "batch_size", "rows_per_update")
        learner = self.learner or LEARNER
        if not isinstance(learner, DQN):
            raise InputError(
                f"MQL needs a replay, so its learner must be DQN, not {type(learner).__name__}"
            )
        warm_up = warm_up_for(self, sources, self.learner)
        self.preprocessor = warm_up.preprocessor
        self.extractor = RecentTransitions.of(warm_up, self.window)
        states, size = self.preprocessor.states, self.context_size
        rng = np.random.default_rng(self.seed)
        body = RecurrentBody(
            MLP([self.extractor.width, 3 * size], rng),
            MLP([size, 3 * size], rng),
            MLP([states + size, *learner.hidden, 1 + self.preprocessor.actions.count], rng),
            self.window,
        )
        trained = warm_up.train(warm_up.learner(learner), self.extractor, network=QNetwork(body))
        assert isinstance(trained.network, QNetwork)
        self.network, self.curve = trained.network, trained.curve
        *_, replay = trained.state.rest
        kept = rng.permutation(min(int(replay.added), replay.capacity))[: self.kept_rows]
        self.replay = tuple(np.asarray(column)[kept] for column in replay.rows)

    def _adapt(self, target: Domain) -> Policy:
        preprocessor, learner = self.preprocessor, self.learner or LEARNER
        if isinstance(target, SimulatedDomain):
            unadapted = preprocessor.policy(self.extractor, preprocessor.context(), self.network)
            data = preprocessor.explore(
                target, unadapted, self.exploration, allowance(target), self.seed
            )
        else:
            data = preprocessor.read(target, self.seed)
        context = preprocessor.context(data)
        seen = preprocessor.relive(data, self.extractor, context, learner.rollout_length)
        rows, valid = jax.device_get(_rows(learner, seen, preprocessor.reward_scale))
        new, old = jax.tree.map(lambda column: column[valid], rows), Transitions(*self.replay)

        odds, effective_sample_size = propensity(self._contexts(old), self._contexts(new))
        stages = [
            (new, np.ones(len(data)), len(data) // self.rows_per_update + 1),
            (old, odds, self.replay_updates),
        ]
        rng = np.random.default_rng(self.seed)
        state = self.network, self.network, _start_adam(self.network)
        for rows, weights, updates in stages:
            for chosen in rng.integers(len(weights), size=(updates, self.batch_size)):
                batch = Transitions(*(column[chosen] for column in rows)), weights[chosen]
                pull = float(1 - effective_sample_size)
                state = _proximal_step(
                    learner, state, self.network, *batch, pull, self.adaptation_rate
                )
        return preprocessor.policy(self.extractor, context, state[0])

    def _contexts(self, rows: Transitions) -> np.ndarray:
        return np.asarray(_contexts(self.network.body, rows.features))


_contexts: Any = jax.jit(RecurrentBody.context)
_start_adam = jax.jit(start_adam)


@partial(jax.jit, static_argnums=0)
def _rows(learner: DQN, seen: Experience, reward_scale: RewardScale) -> tuple[Transitions, Array]:
    return multi_step(learner.prepared(seen, reward_scale), learner.discount, learner.lookahead)


@partial(jax.jit, static_argnums=0)
def _proximal_step(
    learner: DQN,
    state: PyTree,
    anchor: QNetwork,
    batch: Transitions,
    weights: Array,
    pull: float,
    rate: float,
) -> PyTree:
    network, target, moments = state

    def loss(network: QNetwork) -> Array:
        losses, _ = learner.losses(network, target, batch)
        distance = optax.tree.norm(optax.tree.sub(network, anchor), squared=True)
        return jnp.mean(weights * losses) + pull * distance / 2

    network, moments = adam_step(network, jax.grad(loss)(network), moments, rate)
    return network, optax.incremental_update(network, target, learner.target_rate), moments
