"""Multi-step transitions, and a ring buffer of them for off-policy learners."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions

# Both are in the units of a `RewardScale`.
FRESH_ERROR = 0.2
LEAST_ERROR = 0.002


class Transitions(NamedTuple):
    """The target of a row is `returns + discounts × V(next_features)`."""

    features: Float[Array, "rows features"]
    actions: Array
    returns: Float[Array, " rows"]
    discounts: Float[Array, " rows"]
    next_features: Float[Array, "rows features"]

    @classmethod
    def blank(cls, rows: int, features: int, actions: Actions) -> "Transitions":
        vectors, numbers = jnp.zeros((rows, features)), jnp.zeros(rows)
        no_action = jnp.repeat(actions.blank(1), rows, axis=0)
        return cls(vectors, no_action, numbers, numbers, vectors)


def multi_step(
    experience: Experience, discount: float, lookahead: int
) -> tuple[Transitions, Bool[Array, " rows"]]:
    """Sum up to `lookahead` rewards, stopping where the episode or the rollout ends.

    Also returns which rows are valid.
    """
    length, envs = experience.rewards.shape
    columns = jnp.arange(envs)
    reached = jnp.broadcast_to(jnp.arange(length)[:, None], (length, envs))
    returns, discounts = jnp.zeros((length, envs)), jnp.ones((length, envs))
    going = jnp.ones((length, envs), bool)
    for _ in range(lookahead):
        here = (jnp.minimum(reached, length - 1), columns)
        returns += going * discounts * experience.rewards[here]
        discounts *= jnp.where(going, discount * ~experience.terminated[here], 1.0)
        reached += going
        going &= ~experience.ended[here] & (reached < length)
    features = experience.features
    rows = Transitions(
        features[:-1], experience.actions, returns, discounts, features[reached, columns]
    )
    return jax.tree.map(lambda values: jax.lax.collapse(values, 0, 2), (rows, experience.valid))


@final
class Replay(eqx.Module):
    """The latest rows of any tree of arrays, and optionally the size of each one's last error."""

    rows: PyTree
    added: Int[Array, ""]
    errors: Float[Array, " capacity"] | None = None

    @classmethod
    def empty(cls, blank_rows: PyTree) -> "Replay":
        return cls(blank_rows, jnp.zeros((), int))

    @property
    def capacity(self) -> int:
        return len(jax.tree.leaves(self.rows)[0])

    def add(self, rows: PyTree, valid: Bool[Array, " rows"]) -> "Replay":
        slots = (self.added + jnp.cumsum(valid) - 1) % self.capacity
        slots = jnp.where(valid, slots, self.capacity)
        kept = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.rows, rows)
        errors = (
            None if self.errors is None else self.errors.at[slots].set(FRESH_ERROR, mode="drop")
        )
        return Replay(kept, self.added + valid.sum(), errors)

    def sample(self, key: PRNGKeyArray, shape: tuple[int, ...], recency: float = 0.0) -> PyTree:
        """A row's chance goes with its place from oldest to newest, to the power `recency`."""
        held = jnp.minimum(self.added, self.capacity)
        places = (jax.random.uniform(key, shape) ** (1 / (1 + recency)) * held).astype(int)
        slots = (self.added - held + jnp.minimum(places, held - 1)) % self.capacity
        return self.take(slots)

    def take(self, slots: Array) -> PyTree:
        return jax.tree.map(lambda values: values[slots], self.rows)

    def surprising(
        self, key: PRNGKeyArray, shape: tuple[int, ...], power: float
    ) -> tuple[Array, Array]:
        """Slots drawn by their errors to a `power`, and weights that undo half of that bias."""
        assert self.errors is not None
        odds = (self.errors + LEAST_ERROR) ** power * (jnp.arange(self.capacity) < self.added)
        totals = jnp.cumsum(odds)
        slots = jnp.searchsorted(totals, jax.random.uniform(key, shape) * totals[-1])
        slots = jnp.minimum(slots, self.added - 1)
        weights = odds[slots] ** -0.5
        return slots, weights / weights.mean()


def replay_in(state: PyTree) -> Replay | None:
    """The buffer in a learner's state, if it keeps one."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, Replay))
    return next((part for part in parts if isinstance(part, Replay)), None)
