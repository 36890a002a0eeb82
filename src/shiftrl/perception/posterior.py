"""Posteriors: from the codes and actions so far to the latent state, one step at a time."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from shiftrl._storage import stored
from shiftrl.perception.encoders.base import Code

State = Float[Array, " state"]

_LEAST_MOMENTUM = 0.03
_LEAST_VARIATION = 0.05
"""Of a velocity's size. A constant one says nothing, and scaling would blow up its errors."""
_RECURRENT_SIZE = 32


class Evidence(NamedTuple):
    """What one step adds. The action and the reward are those that led to it."""

    code: Code
    in_view: Code
    action: Float[Array, " action"]
    reward: Float[Array, ""]
    first: Bool[Array, ""]


class Belief(NamedTuple):
    """A diagonal Gaussian over the state, and the point that stands for it."""

    mean: State
    spread: State
    sample: State


class Posterior(eqx.Module):
    """q(s | the past). The state is the code, then the velocities of its `moving` dimensions."""

    moving: eqx.AbstractVar[tuple[int, ...]]
    rate: eqx.AbstractVar[Float[Array, " moving"]]
    """How far the code moves in one step at a velocity of 1."""

    @abc.abstractmethod
    def blank(self, key: PRNGKeyArray) -> Any:
        """The memory before any step."""

    @abc.abstractmethod
    def __call__(self, memory: Any, evidence: Evidence, factors: Array) -> tuple[Any, Belief]:
        """Take in one step. `factors` is the domain's theta, which only some posteriors read."""


@stored("window-posterior")
class WindowPosterior(Posterior):
    """Velocity is a linear filter of the last few moves and actions. It is blind to theta.

    There is one filter for each number of moves seen so far in the episode.
    """

    from_moves: Float[Array, "age moving lag"]
    from_actions: Float[Array, "age moving lag action"]
    rate: Float[Array, " moving"]
    jump_sizes: Code
    moving: tuple[int, ...] = eqx.field(static=True)

    def blank(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        _, moving, lags, actions = self.from_actions.shape
        code = jnp.zeros(len(self.jump_sizes))
        return code, code, jnp.zeros((moving, lags)), jnp.zeros((lags, actions)), jnp.int32(0)

    def __call__(self, memory: Any, evidence: Evidence, factors: Array) -> tuple[Any, Belief]:
        last_code, last_in_view, moves, actions, age = memory
        code, move = _follow(last_code, last_in_view, evidence, self.jump_sizes)
        move = move[np.array(self.moving, int)] / jax.lax.stop_gradient(self.rate)
        moves = jnp.where(evidence.first, 0, jnp.column_stack([move, moves[:, :-1]]))
        actions = jnp.where(evidence.first, 0, jnp.vstack([evidence.action, actions[:-1]]))
        age = jnp.where(evidence.first, 0, jnp.minimum(age + 1, len(self.from_moves)))
        which = jnp.maximum(age - 1, 0)
        velocity = (self.from_moves[which] * moves).sum(1)
        velocity += (self.from_actions[which] * actions).sum((1, 2))
        state = jnp.concatenate([code, velocity])
        memory = code, evidence.in_view, moves, actions, age
        return memory, Belief(state, jnp.zeros_like(state), state)


@stored("recurrent-posterior")
class RecurrentPosterior(Posterior):
    """The paper's: a GRU that also reads rewards and theta, with a learned variance, sampled."""

    gates: Float[Array, "two_memories input_and_memory"]
    candidate: Float[Array, "memory input_and_memory"]
    readout: Float[Array, "two_states memory"]
    resting_log_spread: State
    rate: Float[Array, " moving"]
    jump_sizes: Code
    moving: tuple[int, ...] = eqx.field(static=True)

    def blank(self, key: PRNGKeyArray) -> tuple[Array, ...]:
        code = jnp.zeros(len(self.jump_sizes))
        return code, code, jnp.zeros(len(self.candidate)), jax.random.key_data(key)

    def __call__(self, memory: Any, evidence: Evidence, factors: Array) -> tuple[Any, Belief]:
        last_code, last_in_view, hidden, key = memory
        code, move = _follow(last_code, last_in_view, evidence, self.jump_sizes)
        move = move[np.array(self.moving, int)] / jax.lax.stop_gradient(self.rate)
        past = jnp.concatenate([move, evidence.action, evidence.reward[None]])
        past = jnp.where(evidence.first, 0, past)
        inputs = jnp.concatenate([code, past, factors, jnp.ones(1)])

        hidden = jnp.where(evidence.first, 0, hidden)
        reset, update = jax.nn.sigmoid(self.gates @ jnp.concatenate([inputs, hidden])).reshape(
            2, -1
        )
        proposal = jnp.tanh(self.candidate @ jnp.concatenate([inputs, reset * hidden]))
        hidden += update * (proposal - hidden)

        shift, log_spread = (self.readout @ hidden).reshape(2, -1)
        mean = jnp.concatenate([code, past[: len(move)]]) + 0.1 * shift
        spread = jnp.exp(self.resting_log_spread + log_spread)
        key, noise_key = jax.random.split(jax.random.wrap_key_data(key))
        sample = mean + spread * jax.random.normal(noise_key, mean.shape)
        memory = code, evidence.in_view, hidden, jax.random.key_data(key)
        return memory, Belief(mean, spread, sample)


def window_posterior(evidence: Evidence, jump_sizes: Code, *, lags: int) -> WindowPosterior:
    """The filters that best predict the code's next move, by least squares, from a long record."""
    moves, known = _moves(evidence, np.asarray(jump_sizes))
    taken = np.asarray(evidence.action, float)
    size, actions = moves.shape[1], taken.shape[1]
    from_moves = np.zeros((lags, size, lags))
    from_actions = np.zeros((lags, size, lags, actions))
    rate, momentum, variation = np.ones(size), np.zeros(size), np.zeros(size)
    for dimension in range(size):
        move, usable = moves[:, dimension], known[:, dimension].copy()
        for age in range(1, lags + 1):
            usable &= np.roll(known[:, dimension], age)
            if usable.sum() < 10 * (age + 1) * (actions + 1):
                # Episodes are too short for a longer filter.
                from_moves[age - 1, dimension] = from_moves[age - 2, dimension]
                from_actions[age - 1, dimension] = from_actions[age - 2, dimension]
                continue
            past_moves = np.column_stack([np.roll(move, lag + 1) for lag in range(age)])
            past_actions = np.hstack([np.roll(taken, lag + 1, axis=0) for lag in range(age)])
            # The coming action explains part of the move, but is no part of the velocity.
            inputs = np.hstack([past_moves, past_actions, taken])[usable]
            weights = np.linalg.lstsq(inputs, move[usable], rcond=1e-6)[0][:-actions]
            from_moves[age - 1, dimension, :age] = weights[:age]
            from_actions[age - 1, dimension, :age] = weights[age:].reshape(age, actions)
            velocity = inputs[:, :-actions] @ weights
            rate[dimension] = np.sqrt(np.mean(velocity**2)) + 1e-9
            variation[dimension] = velocity.std() / rate[dimension]
            momentum[dimension] = rate[dimension] ** 2 / (np.mean(move[usable] ** 2) + 1e-8)
    moving = np.flatnonzero((momentum > _LEAST_MOMENTUM) & (variation > _LEAST_VARIATION))
    return WindowPosterior(
        from_moves=jnp.asarray(np.float32(from_moves[:, moving])),
        from_actions=jnp.asarray(np.float32((from_actions / rate[:, None, None])[:, moving])),
        rate=jnp.asarray(np.float32(rate[moving])),
        jump_sizes=jump_sizes,
        moving=tuple(moving.tolist()),
    )


def recurrent_posterior(
    window: WindowPosterior, *, factors: int, key: PRNGKeyArray
) -> RecurrentPosterior:
    """An untrained recurrent posterior over the same state as `window`."""
    actions = window.from_actions.shape[-1]
    states = len(window.jump_sizes) + len(window.moving)
    inputs = states + actions + factors + 2 + _RECURRENT_SIZE
    weights = jax.random.normal(key, (3 * _RECURRENT_SIZE, inputs)) / np.sqrt(inputs)
    return RecurrentPosterior(
        gates=weights[_RECURRENT_SIZE:],
        candidate=weights[:_RECURRENT_SIZE],
        readout=jnp.zeros((2 * states, _RECURRENT_SIZE)),
        resting_log_spread=jnp.full(states, -3.0, jnp.float32),
        rate=window.rate,
        jump_sizes=window.jump_sizes,
        moving=window.moving,
    )


def _follow(
    last_code: Code, last_in_view: Code, evidence: Evidence, jump_sizes: Code
) -> tuple[Code, Code]:
    """The code, in which a hidden object stays where it was last seen, and its move."""
    last_code = jnp.where(evidence.first, 0, last_code)
    move = evidence.in_view * (evidence.code - last_code)
    return last_code + move, jnp.where(jnp.abs(move) < jump_sizes, move * last_in_view, 0)


def _moves(evidence: Evidence, jump_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The move into each step of a record, and whether it was plainly seen."""
    codes, in_view = np.asarray(evidence.code, float), np.asarray(evidence.in_view) > 0.99
    moves = codes - np.roll(codes, 1, axis=0)
    seen = in_view & np.roll(in_view, 1, axis=0) & ~np.asarray(evidence.first)[:, None]
    return moves, seen & (np.abs(moves) < jump_sizes)
