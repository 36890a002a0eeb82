"""One task's tables, seen from Python: set them up, change them between steps, read them out."""

import numpy as np

from shiftrl.lifelong import _kernel
from shiftrl.lifelong._checks import Range
from shiftrl.lifelong._kernel import KNOWN, NONE
from shiftrl.lifelong._models import PartialModel, Pool

NEVER = np.iinfo(np.int64).max
# A known pair goes on counting samples, as evidence, up to this many times n_known.
_EVIDENCE = 20


class Learner:
    """RMax's state in one task. `header`, `pairs` and `edges` are live views of the tables."""

    def __init__(
        self, size: tuple[int, int], gamma: float, n_known: int, rewards: Range, seed: np.uint64
    ) -> None:
        n_states, n_actions = self.size = size
        self.highest_value = rewards[1] / (1 - gamma)
        self.tables = _kernel.Tables(
            header=np.zeros(1, _kernel.HEADER),
            states=np.zeros(n_states + 1, _kernel.STATE),
            pairs=np.zeros(n_states * n_actions, _kernel.PAIR),
            edges=np.zeros(2 * n_states * n_actions, _kernel.EDGE),
            q=np.full(n_states * n_actions, self.highest_value),
            values=np.append(np.full(n_states, self.highest_value), 0.0),
            queue=np.zeros(n_states, np.int64),
            frontier=np.zeros(n_states, np.int64),
        )
        self.header, self.pairs = self.tables.header[0], self.tables.pairs
        settings = {
            "gamma": gamma,
            "n_actions": n_actions,
            "n_known": n_known,
            "most_samples": _EVIDENCE * n_known,
            "max_gain": np.inf,
            "last_state": n_states,
            "highest_reward": rewards[1],
            "reward_span": rewards[1] - rewards[0],
            "review_at_step": NEVER,
            "review_at_known": NEVER,
            "random": seed,
        }
        for name, value in settings.items():
            self.header[name] = value
        self.tables.states["first_in"] = self.pairs["first_out"] = NONE
        self.tables.states["depth"] = n_states
        self.pairs["estimate_at"], self.pairs["bound"] = n_known, self.highest_value

    @property
    def edges(self) -> np.ndarray:
        return self.tables.edges[: self.header["n_edges"]]

    @property
    def q(self) -> np.ndarray:
        return self.tables.q.reshape(self.size)

    def make_room(self, n_edges: int) -> None:
        """Make sure that more than `n_edges` edges fit."""
        if n_edges >= len(self.tables.edges):
            larger = np.zeros(2 * n_edges, _kernel.EDGE)
            larger[: len(self.edges)] = self.edges
            self.tables = self.tables._replace(edges=larger)

    def replan(self, changed_pairs: np.ndarray | None = None) -> None:
        """Update values after a change to some pairs, or to all."""
        states = np.arange(self.size[0]) if changed_pairs is None else changed_pairs // self.size[1]
        _kernel.replan(self.tables, states)

    def set_bound(self, bound: np.ndarray) -> None:
        """Value the unknown pairs at `bound[s, a]`."""
        changed = (self.pairs["bound"] != bound.ravel()) & (self.pairs["status"] != KNOWN)
        self.pairs["bound"] = bound.ravel()
        self.replan(np.flatnonzero(changed))

    def model(self) -> PartialModel:
        """The known pairs, as the planner has them."""
        offsets, order = self.edge_order()
        known = (self.pairs["status"] == KNOWN).reshape(self.size)
        return PartialModel(
            offsets,
            self.edges["successor"][order],
            self.edges["probability"][order],
            self.pairs["reward"].reshape(self.size).copy(),
            known * self.header["n_known"],
        )

    def evidence(self) -> PartialModel:
        """Every pair tried in this task, estimated from all the samples counted."""
        offsets, order = self.edge_order()
        divisors = np.maximum(self.pairs["count"], 1)
        return PartialModel(
            offsets,
            self.edges["successor"][order],
            self.edges["count"][order] / divisors.repeat(offsets[1:] - offsets[:-1]),
            (self.pairs["reward_sum"] / divisors).reshape(self.size),
            self.pairs["count"].reshape(self.size).copy(),
        )

    def pool(self) -> Pool:
        """The pool that was loaded, with this task's samples added."""
        offsets, order = self.edge_order()
        edges = self.edges[order]
        return Pool(
            pairs=np.arange(len(self.pairs)).repeat(np.diff(offsets)),
            successors=edges["successor"].copy(),
            counts=edges["count"] + edges["pooled_count"],
            lowest=edges["lowest"].copy(),
            highest=edges["highest"].copy(),
            reward_sums=self.pairs["reward_sum"] + self.pairs["pooled_reward_sum"],
        )

    def load(self, pool: Pool) -> None:
        """Start from the edges of earlier tasks. Call it before the first step."""
        pool.check(self.size)
        self.make_room(len(pool.pairs))
        self.header["n_edges"] = len(pool.pairs)
        edges = self.edges
        edges["origin"], edges["successor"] = pool.pairs // self.size[1], pool.successors
        edges["pooled_count"] = pool.counts
        edges["lowest"] = edges["pooled_lowest"] = pool.lowest
        edges["highest"] = edges["pooled_highest"] = pool.highest
        _link(pool.pairs, self.pairs["first_out"], edges["next_out"])
        _link(pool.successors, self.tables.states["first_in"], edges["next_in"])
        self.pairs["pooled_count"] = np.bincount(pool.pairs, pool.counts, len(self.pairs))
        self.pairs["pooled_reward_sum"] = pool.reward_sums

    def edge_order(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each pair's edges start, and the edges' indices sorted by pair."""
        offsets = np.zeros(len(self.pairs) + 1, np.int64)
        order = np.empty(self.header["n_edges"], np.int64)
        _kernel.list_edges(self.tables, offsets, order)
        return offsets, order


def _link(owners: np.ndarray, first: np.ndarray, following: np.ndarray) -> None:
    """Chain the edges of each owner into a linked list."""
    order = np.argsort(owners, kind="stable")
    starts = np.diff(owners[order], prepend=-1) != 0
    first[owners[order[starts]]] = order[starts]
    following[order] = np.where(np.roll(starts, -1), NONE, np.roll(order, -1))
