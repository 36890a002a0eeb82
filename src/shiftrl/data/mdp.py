"""Finite Markov decision processes, stored sparsely and checked once, when they are built."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy import sparse

from shiftrl._errors import InputError

MAX_PAIRS = 5_000_000
MAX_OUTCOMES = 100_000_000
# Wide enough for tables kept in float32. Rows are then normalised exactly.
_SUM_TOLERANCE = 1e-5
_PASSIVE_WRAPPERS = (
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
)


class MDP:
    """A finite task whose model is known.

    Args:
        transitions: Probabilities as an array `[s, a, s']`, dense or sparse. Also taken: one
            sparse matrix whose row is `s * n_actions + a`, or a list of sparse `[s, s']`
            matrices, one per action.
        rewards: `[s, a]`, or a reward per transition in any layout that `transitions` takes.
        start: The first state of every episode, or a distribution over states.

    Attributes:
        rewards: Expected rewards `[s, a]`.
        start: The distribution of the first state.
        has_sink: Whether the last state stands for "the episode has ended".
        offsets: Pair `s * n_actions + a` owns the outcomes `offsets[pair]:offsets[pair + 1]` of
            `successors`, `probabilities` and `outcome_rewards`. A successor may repeat with
            another reward, which is how a table holds noisy rewards.
    """

    def __init__(self, transitions: Any, rewards: Any, start: Any = 0) -> None:
        table, n_states, n_actions = _pair_matrix(transitions, "transitions")
        pairs = np.repeat(np.arange(n_states * n_actions), np.diff(table.indptr))
        paid = _rewards_of_outcomes(rewards, pairs, table.indices, n_states, n_actions)
        self._fill(n_states, n_actions, pairs, table.indices, table.data, paid, start)
        self.has_sink = False

    @classmethod
    def from_gymnasium(cls, env: gymnasium.Env) -> Self:
        """Read the table `env.unwrapped.P` of a toy-text environment.

        States and actions keep their numbers, counted from their space's `start`. One more state
        comes after them: the sink that every terminating transition enters, which pays nothing.
        A time limit is not part of the table.
        """
        inner: Any = env
        while isinstance(inner, gymnasium.Wrapper):
            if type(inner) not in _PASSIVE_WRAPPERS:
                raise InputError(
                    f"the wrapper {type(inner).__name__} may change what the transition table "
                    "says; pass env.unwrapped to ignore it, or give lifelong.run the environment"
                )
            inner = inner.env
        states, actions = inner.observation_space, inner.action_space
        for role, space in (("observation", states), ("action", actions)):
            if not isinstance(space, gymnasium.spaces.Discrete):
                raise InputError(f"a transition table needs a Discrete {role} space, not {space}")
        sink, n_actions = int(states.n), int(actions.n)
        check_size(sink, n_actions)
        if not hasattr(inner, "P"):
            raise InputError(
                f"{type(inner).__name__} has no transition table P; lifelong.run can still "
                "step through the environment itself"
            )
        if getattr(inner, "fickle_passenger", False):
            raise InputError("Taxi's table omits the fickle passenger; give lifelong.run the env")
        outcomes = _read_table(inner.P, states, actions)
        outcomes += [(sink * n_actions + action, sink, 1.0, 0.0) for action in range(n_actions)]
        pairs, successors, probabilities, rewards = np.array(outcomes).T
        task = cls.__new__(cls)
        task._fill(
            sink + 1,
            n_actions,
            pairs.astype(np.int64),
            successors,
            probabilities,
            rewards,
            np.append(_start_of(inner), 0.0),
        )
        task.has_sink = True
        return task

    @cached_property
    def transitions(self) -> sparse.csr_array:
        """Probabilities as a sparse matrix `[s * n_actions + a, s']`."""
        shape = (self.n_states * self.n_actions, self.n_states)
        matrix = sparse.csr_array(
            (self.probabilities, self.successors, self.offsets), shape=shape, copy=True
        )
        matrix.sum_duplicates()
        return matrix

    @property
    def reward_range(self) -> tuple[float, float]:
        """The lowest and highest reward that one step can pay, the sink's zero aside."""
        paid = self.outcome_rewards[: -self.n_actions if self.has_sink else None]
        return float(paid.min()), float(paid.max())

    def __repr__(self) -> str:
        return f"MDP({self.n_states} states, {self.n_actions} actions)"

    def _fill(
        self,
        n_states: int,
        n_actions: int,
        pairs: np.ndarray,
        successors: np.ndarray,
        probabilities: np.ndarray,
        rewards: np.ndarray,
        start: Any,
    ) -> None:
        """Check and keep a list of outcomes that is sorted by pair."""

        def place(pair: Any) -> str:
            return f"state {pair // n_actions}, action {pair % n_actions}"

        for bad in np.flatnonzero(~(probabilities >= 0))[:1]:
            raise InputError(
                f"transition probabilities cannot be negative or NaN, but {place(pairs[bad])} "
                f"has {probabilities[bad]}"
            )
        for bad in np.flatnonzero(~np.isfinite(rewards))[:1]:
            raise InputError(f"rewards must be finite, but {place(pairs[bad])} has {rewards[bad]}")
        totals = np.bincount(pairs, probabilities, n_states * n_actions)
        for bad in np.flatnonzero(np.abs(totals - 1) > _SUM_TOLERANCE)[:1]:
            raise InputError(
                f"transition probabilities must sum to 1, but those of {place(bad)} sum to "
                f"{totals[bad]:.8g}"
            )
        possible = probabilities > 0
        pairs = pairs[possible]
        self.n_states, self.n_actions = n_states, n_actions
        self.offsets = _frozen(np.searchsorted(pairs, np.arange(len(totals) + 1)))
        self.successors = _frozen(successors[possible].astype(np.int32))
        self.probabilities = _frozen(probabilities[possible] / totals[pairs])
        self.outcome_rewards = _frozen(rewards[possible])
        expected = np.bincount(pairs, self.probabilities * self.outcome_rewards)
        self.rewards = _frozen(expected.reshape(n_states, n_actions))
        self.start = _frozen(_start_distribution(start, n_states))


def check_size(n_states: int, n_actions: int) -> None:
    """Refuse a task that is empty or too large for tables, before any is allocated."""
    if min(n_states, n_actions) < 1:
        raise InputError("a task needs at least one state and one action")
    if n_states * n_actions > MAX_PAIRS:
        raise InputError(
            f"{n_states:,} states × {n_actions:,} actions is past the limit of {MAX_PAIRS:,} "
            "state-action pairs"
        )


def _frozen(array: np.ndarray) -> np.ndarray:
    # Compiled loops trust these arrays, so nothing may change them after the checks.
    array.flags.writeable = False
    return array


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error


def _is_sparse_list(values: Any) -> bool:
    return isinstance(values, Sequence) and len(values) > 0 and all(map(sparse.issparse, values))


def _pair_matrix(values: Any, name: str) -> tuple[sparse.csr_array, int, int]:
    """Bring any accepted layout to `[s * n_actions + a, s']`, and say how large the task is."""
    if _is_sparse_list(values):
        n_states, n_actions = values[0].shape[0], len(values)
        if any(matrix.shape != (n_states, n_states) for matrix in values):
            raise InputError(f"a list of {name} must hold one square [s, s'] matrix per action")
        check_size(n_states, n_actions)
        values = sparse.hstack(values)
    else:
        if not sparse.issparse(values):
            values = _numbers(values, name)
        shape = values.shape
        cube = len(shape) == 3 and shape[0] == shape[2]
        stacked = sparse.issparse(values) and len(shape) == 2 and shape[0] % shape[1] == 0
        if not (cube or stacked):
            raise InputError(
                f"{name} must have shape [states, actions, states], or [states * actions, states] "
                f"if sparse, not {list(shape)}"
            )
        n_states, n_actions = shape[-1], shape[1] if cube else shape[0] // shape[1]
        check_size(n_states, n_actions)
    outcomes = values.nnz if sparse.issparse(values) else np.count_nonzero(values)
    if outcomes > MAX_OUTCOMES:
        raise InputError(f"{name} has {outcomes:,} entries, past the limit of {MAX_OUTCOMES:,}")
    matrix = sparse.csr_array(values.reshape((n_states * n_actions, n_states)), dtype=float)
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}") from error
    return matrix, n_states, n_actions


def _rewards_of_outcomes(
    rewards: Any, pairs: np.ndarray, successors: np.ndarray, n_states: int, n_actions: int
) -> np.ndarray:
    if _is_sparse_list(rewards):
        rewards = _pair_matrix(rewards, "rewards")[0]
    elif not sparse.issparse(rewards):
        rewards = _numbers(rewards, "rewards")
    if not np.isfinite(rewards.tocoo().data if sparse.issparse(rewards) else rewards).all():
        raise InputError("rewards must be finite, but some are NaN or infinite")
    stacked = (n_states * n_actions, n_states)
    if rewards.shape == (n_states, n_actions):
        return (rewards.toarray() if sparse.issparse(rewards) else rewards).ravel()[pairs] * 1.0
    if sparse.issparse(rewards) and rewards.shape in (stacked, (n_states, n_actions, n_states)):
        return sparse.csr_array(rewards.reshape(stacked), dtype=float)[pairs, successors]
    if rewards.shape == (n_states, n_actions, n_states):
        return rewards[pairs // n_actions, pairs % n_actions, successors]
    raise InputError(
        f"rewards must have shape {[n_states, n_actions]} or {[n_states, n_actions, n_states]} "
        f"to match the transitions, not {list(rewards.shape)}"
    )


def _start_distribution(start: Any, n_states: int) -> np.ndarray:
    given = _numbers(start, "start")
    if given.ndim == 0:
        if not (0 <= given < n_states and given == math.floor(given)):
            raise InputError(f"start must be a state from 0 to {n_states - 1}, not {start}")
        return (np.arange(n_states) == given).astype(float)
    if given.shape != (n_states,):
        raise InputError(
            f"a start distribution needs one probability for each of the {n_states} states, "
            f"not shape {list(given.shape)}"
        )
    if not (given >= 0).all() or abs(given.sum() - 1) > _SUM_TOLERANCE:
        raise InputError("the start distribution must be non-negative, not NaN, and sum to 1")
    return given / given.sum()


def _read_table(table: Any, states: Any, actions: Any) -> list[tuple[int, int, float, float]]:
    """List (pair, successor, probability, reward), with terminations sent to the sink."""
    n_states, n_actions = int(states.n), int(actions.n)
    first_state, first_action = int(states.start), int(actions.start)
    outcomes = []
    for pair in range(n_states * n_actions):
        state, action = pair // n_actions + first_state, pair % n_actions + first_action
        try:
            for probability, successor, reward, terminated in table[state][action]:
                if not (terminated or 0 <= successor - first_state < n_states):
                    raise ValueError(f"its successor {successor} is outside {states}")
                number = n_states if terminated else int(successor) - first_state
                outcomes.append((pair, number, float(probability), float(reward)))
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"P[{state}][{action}] must list (probability, successor, reward, terminated): "
                f"{error!r}"
            ) from error
    return outcomes


def _start_of(env: Any) -> np.ndarray:
    """The declared start distribution, or else the frequencies in 1,000 seeded resets."""
    states = env.observation_space
    if hasattr(env, "initial_state_distrib"):
        return _start_distribution(env.initial_state_distrib, int(states.n))
    starts = np.array([env.reset(seed=seed)[0] for seed in range(1000)]) - states.start
    return _start_distribution(np.bincount(starts, minlength=states.n) / len(starts), states.n)
