"""What agents keep of a task: partial models, and samples pooled over tasks."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.data.mdp import MDP
from shiftrl.lifelong.planning import optimal_q

_DAMAGED = "the agent's memory is damaged: it does not fit the size of its tasks"
ModelArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@stored("partial-model")
@dataclass(frozen=True, eq=False)
class PartialModel:
    """Rewards and transitions of the pairs with a positive `counts[s, a]`.

    Transitions are in CSR form, a row per pair. Successor number `n_states` is the sink.
    """

    offsets: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, task: MDP, known: np.ndarray) -> Self:
        """The exact model of `task` on the pairs where `known[s, a]`."""
        n_states = task.n_states - task.has_sink
        table = task.transitions[: n_states * task.n_actions]
        return cls(
            table.indptr.astype(np.int64),
            table.indices.astype(np.int32),
            table.data.copy(),
            task.rewards[:n_states].copy(),
            known[:n_states].astype(np.int64),
        )

    @property
    def arrays(self) -> ModelArrays:
        """The fields as compiled code takes them, indexed by pair."""
        flat = self.rewards.ravel(), self.counts.ravel()
        return self.offsets, self.successors, self.probabilities, *flat

    def solve(self, gamma: float, unknown_reward: float) -> np.ndarray:
        """Q[s, a] if each unknown pair stayed where it is and paid `unknown_reward`."""
        n_states, n_actions = self.counts.shape
        known = np.append(self.counts > 0, np.zeros(n_actions, bool))
        owners = np.repeat(np.arange(self.counts.size), np.diff(self.offsets))
        kept, loops = known[owners], np.flatnonzero(~known)
        table = sparse.csr_array(
            (
                np.append(self.probabilities[kept], np.ones(len(loops))),
                (
                    np.append(owners[kept], loops),
                    np.append(self.successors[kept], loops // n_actions),
                ),
            ),
            shape=(len(known), n_states + 1),
        )
        rewards = np.where(self.counts > 0, self.rewards, unknown_reward)
        rewards = np.vstack([rewards, np.zeros(n_actions)])
        return optimal_q(table.indptr, table.indices, table.data, rewards, gamma)[:-1]

    def check(self, size: tuple[int, int]) -> None:
        """Refuse arrays, perhaps from a file, that compiled code could not index safely."""
        if not (
            self.counts.shape == self.rewards.shape == size
            and self.offsets.shape == (self.counts.size + 1,)
            and self.successors.shape == self.probabilities.shape
            and _within(self.offsets, len(self.successors) + 1)
            and _within(self.successors, size[0] + 1)
        ):
            raise InputError(_DAMAGED)


@stored("pool")
@dataclass(frozen=True, eq=False)
class Pool:
    """The samples of all earlier tasks, an entry per (pair, successor), sorted by pair.

    `lowest` and `highest` are the rewards seen with each entry. `reward_sums` is per pair.
    """

    pairs: np.ndarray
    successors: np.ndarray
    counts: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    reward_sums: np.ndarray

    def check(self, size: tuple[int, int]) -> None:
        """Refuse arrays, perhaps from a file, that compiled code could not index safely."""
        if not (_within(self.pairs, size[0] * size[1]) and _within(self.successors, size[0] + 1)):
            raise InputError(_DAMAGED)


def _within(indices: np.ndarray, length: int) -> bool:
    return bool(indices.min(initial=0) >= 0 and indices.max(initial=0) < length)
