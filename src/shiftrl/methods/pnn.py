"""Progressive neural networks (Rusu et al., 2016).

Each task gets a column of its own. Earlier columns are frozen, and every layer of a new column
also reads their previous layer. The frozen columns live in the extractor, which no gradient
reaches.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._errors import DivergedError
from shiftrl._storage import stored
from shiftrl.control.dqn import DQN
from shiftrl.control.episodes import key_of
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.networks import MLP, Body, Features, Network, QNetwork
from shiftrl.control.policy import Policy
from shiftrl.control.pqn import PQN
from shiftrl.control.q_learning import QLearner
from shiftrl.control.training import learn_from, start_learning, train
from shiftrl.data.domain import DEFAULT_BUDGET, Domain, SimulatedDomain
from shiftrl.methods.method import Method
from shiftrl.methods.targets import Preprocessor, allowance, side_by_side
from shiftrl.methods.warm_up import require_positive, warm_up_for
from shiftrl.perception.features import Context, StateFeatures

WIDTH = 64
ADAPTER_WIDTH = 16

TARGET_LEARNER = DQN(envs=8, capacity=20_000, batch_size=64, updates=16, test_episodes=0)


@final
@stored("column")
class Column(Body):
    """Two hidden layers and a head. It reads a state, then both layers of all frozen columns.

    Hundreds of frozen units feed the output. Without `lateral_gain`, each Adam step would jolt it.
    """

    first: MLP
    second: MLP
    head: MLP
    adapter_gain: Float[Array, ""]
    adapter_in: Float[Array, "frozen adapter"]
    adapter_out: MLP
    lateral: Float[Array, "frozen outputs"]
    lateral_gain: float = eqx.field(static=True, default=0.25)

    @classmethod
    def new(
        cls, preprocessor: Preprocessor, slots: int, filled: int, rng: np.random.Generator
    ) -> "Column":
        """A column that reads the first `filled` columns. Its weights on the others stay zero."""
        outputs = 1 + preprocessor.actions.count
        adapter: Any = np.zeros((slots * WIDTH, ADAPTER_WIDTH), np.float32)
        read = filled * WIDTH
        adapter[:read] = rng.uniform(-1, 1, (read, ADAPTER_WIDTH)) / max(read, 1) ** 0.5
        gain: Any = np.ones((), np.float32)
        lateral: Any = np.zeros((slots * WIDTH, outputs), np.float32)
        shapes = (preprocessor.states, WIDTH), (WIDTH, WIDTH), (WIDTH, outputs)
        first, second, head = (MLP(sizes, rng) for sizes in shapes)
        adapter_out = MLP((ADAPTER_WIDTH, WIDTH), rng)
        return cls(first, second, head, gain, adapter, adapter_out, lateral)

    def lower(self, states: Array) -> Array:
        return _activate(self.first(states))

    def upper(self, lower: Array, frozen_lower: Array) -> Array:
        adapted = jax.nn.relu(self.adapter_gain * (frozen_lower @ self.adapter_in))
        return _activate(self.second(lower) + self.adapter_out(adapted))

    def __call__(self, inputs: Features) -> Array:
        frozen = len(self.lateral)
        states, frozen_lower, frozen_upper = jnp.split(
            inputs, inputs.shape[-1] - np.array([2 * frozen, frozen]), -1
        )
        own = self.head(self.upper(self.lower(states), frozen_lower))
        return own + self.lateral_gain * (frozen_upper @ self.lateral)


@final
@stored("frozen-columns")
class FrozenColumns(FeatureExtractor):
    """The state, then both hidden layers of every column. A column of zeros is not yet filled."""

    present: StateFeatures
    stacked: Column

    def __len__(self) -> int:
        return len(self.stacked.lateral)

    def column(self, index: int) -> Column:
        return jax.tree.map(lambda rows: rows[index], self.stacked)

    def holding(self, index: int, column: Body) -> "FrozenColumns":
        def put(rows: np.ndarray, row: np.ndarray) -> np.ndarray:
            return np.concatenate([rows[:index], row[None], rows[index + 1 :]])

        return FrozenColumns(self.present, jax.tree.map(put, self.stacked, column))

    def blank(self) -> PyTree:
        return self.present.blank()

    def __call__(self, memory: PyTree, step: Step, context: Context) -> tuple[PyTree, Array]:
        memory, state = self.present(memory, step, context)
        lower = jax.vmap(Column.lower, (0, None))(self.stacked, state)
        upper = jax.vmap(Column.upper, (0, 0, None))(self.stacked, lower, lower.ravel())
        return memory, jnp.concatenate([state, lower.ravel(), upper.ravel()])


@final
@stored("pnn")
@dataclass(kw_only=True, eq=False)
class PNN(Method):
    """Trains the sources' columns in turn, and a new column in each target.

    The cost grows with the square of the columns, so sources beyond `most_columns` share them.
    """

    most_columns: int = 8
    adaptation_rate: float = 1e-3
    learner: QLearner | None = None
    preprocessor: Preprocessor = field(init=False, repr=False)
    columns: FrozenColumns = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(self, "most_columns", "adaptation_rate")
        warm_up = warm_up_for(self, sources, self.learner)
        preprocessor, rng = warm_up.preprocessor, np.random.default_rng(self.seed)
        count = min(len(warm_up.domains), self.most_columns)
        shapes = Column.new(preprocessor, count, 0, rng)
        empty = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), np.float32), shapes)
        columns = FrozenColumns(preprocessor.extractor, empty)
        for index, group in enumerate(np.array_split(np.arange(len(warm_up.domains)), count)):
            trained = train(
                warm_up.learner(self.learner or PQN(), parts=count),
                [warm_up.domains[member] for member in group],
                columns,
                jax.tree.map(partial(np.take, indices=group, axis=0), warm_up.contexts()),
                preprocessor.reward_scale,
                steps=max(1, warm_up.left // count),
                seed=self.seed + 3 + index,
                network=QNetwork(Column.new(preprocessor, count, index, rng)),
                checkpoints=2,
            )
            assert isinstance(trained.network, QNetwork)
            columns = columns.holding(index, trained.network.body)
        self.preprocessor, self.columns = preprocessor, columns

    def _adapt(self, target: Domain) -> Policy:
        preprocessor, sources = self.preprocessor, self.learner or PQN()
        learner = replace(
            TARGET_LEARNER,
            learning_rate=self.adaptation_rate,
            discount=sources.discount,
            final_reward=sources.final_reward,
        )
        total, scale = allowance(target), preprocessor.reward_scale
        if isinstance(target, SimulatedDomain):
            data = target.collect(min(total, DEFAULT_BUDGET), self.seed)
        else:
            data = preprocessor.read(target, self.seed)
        context = preprocessor.context(data)
        seen = preprocessor.relive(data, self.columns, context, learner.rollout_length)
        rng = np.random.default_rng(self.seed)
        parts = side_by_side(seen, learner.envs, rng.permutation(seen.valid.shape[1]))

        network: Network = QNetwork(self._new_column(rng))
        state = start_learning(learner, network, seen.features.shape[-1], preprocessor.actions)
        each = learner.envs * learner.rollout_length
        rollouts = (total - len(data)) // each if isinstance(target, SimulatedDomain) else 0
        schedule = np.linspace(0, 1, len(parts) + rollouts + 1, dtype=np.float32)[1:]

        for index, part in enumerate(parts):
            key = key_of(self.seed, index, 0)
            state = learn_from(learner, state, [part], scale, schedule[index], key)
        network = state.network
        if isinstance(target, SimulatedDomain) and rollouts:
            contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], context)
            rest: Any = {"state": state, "schedule": (schedule[len(parts)], 1.0), "checkpoints": 1}
            world = [target], self.columns, contexts, scale
            network = train(learner, *world, steps=rollouts * each, seed=self.seed, **rest).network
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(network)):
            raise DivergedError("the target's column diverged: its weights are no longer finite")
        return preprocessor.policy(self.columns, context, network)

    def _new_column(self, rng: np.random.Generator) -> Column:
        """A column whose lateral weights make it start as the mean of the frozen ones."""
        count, frozen = len(self.columns), self.columns.stacked
        (heads,), (biases,) = frozen.head.weights, frozen.head.biases
        lateral = (frozen.lateral.sum(0) + np.concatenate(heads) / frozen.lateral_gain) / count
        return eqx.tree_at(
            lambda column: (column.lateral, column.head.weights[0], column.head.biases[0]),
            Column.new(self.preprocessor, count, count, rng),
            (lateral, np.zeros_like(heads[0]), biases.mean(0)),
        )


def _activate(values: Array) -> Array:
    return jax.nn.relu(jax.nn.standardize(values))
