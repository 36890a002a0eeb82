"""The computable Lipschitz bounds D̂, d̂ and Û between tasks that are known only in part."""

from dataclasses import dataclass

import numpy as np

from shiftrl._kernels import kernel
from shiftrl.lifelong._checks import Range
from shiftrl.lifelong._models import ModelArrays, PartialModel

_compiled = kernel(nogil=True, error_model="numpy")


@dataclass(frozen=True)
class Scale:
    """What all compared tasks share. `epsilon` is the L1 accuracy of a known pair's model."""

    gamma: float
    rewards: Range
    epsilon: float

    @property
    def span(self) -> float:
        return self.rewards[1] - self.rewards[0]

    def weights(self, q: np.ndarray) -> np.ndarray:
        """W: state values, the sink's last, measured from the lowest value that there can be."""
        low, high = (reward / (1 - self.gamma) for reward in self.rewards)
        return np.clip(np.append(q.max(axis=1), 0.0), low, high) - low

    def model_error(self, weights: np.ndarray) -> float:
        """B: how far an error of `epsilon` in one model can move D."""
        return self.epsilon * (self.span + self.gamma * weights.max())


def model_distance_bound(
    first: PartialModel, second: PartialModel, weights: np.ndarray, scale: Scale
) -> np.ndarray:
    """D̂[s, a]: the largest D_sa over all ways to fill in what is unknown."""
    distance = np.empty(first.counts.shape)
    _largest_distances(
        first.arrays,
        second.arrays,
        weights,
        np.argsort(-weights),
        scale.gamma,
        scale.rewards,
        scale.model_error(weights),
        np.zeros(len(weights)),
        distance.ravel(),
    )
    return distance


def dissimilarity_bound(
    model: PartialModel,
    distance: np.ndarray,
    scale: Scale,
    known_bound: np.ndarray | float = np.inf,
) -> np.ndarray:
    """d̂[s, a]: `distance` accumulated along `model`, and along the worst case off it.

    Every iterate bounds d_sa from above, so an earlier `known_bound` is a safe start.
    """
    ceiling = np.full(distance.shape, distance.max() / (1 - scale.gamma))
    bound = np.minimum(ceiling, known_bound)
    tolerance = 1e-3 * (1 - scale.gamma) * scale.span
    worst = np.append(bound.max(axis=1), 0.0)
    _iterate_down(model.arrays, distance, scale.gamma, scale.epsilon, tolerance, worst, bound)
    return bound


class LipschitzBound:
    """Q̄ + min(d̂(M ‖ M̄), d̂(M̄ ‖ M)) from one source M̄, kept up to date as M becomes known.

    Args:
        source: What is known of M̄.
        source_q: An upper bound on its Q*.
        cap: A bound on D_sa that is taken as true, for all pairs or for each.
    """

    def __init__(
        self,
        source: PartialModel,
        source_q: np.ndarray,
        scale: Scale,
        cap: np.ndarray | float = np.inf,
    ) -> None:
        self._source, self._source_q, self._scale, self._cap = source, source_q, scale, cap
        self._source_weights = scale.weights(source_q)
        self._dissimilarities = [np.full(source_q.shape, np.max(cap) / (1 - scale.gamma))] * 2

    @property
    def upper_bound(self) -> np.ndarray:
        return self._source_q + np.minimum(*self._dissimilarities)

    def tighten(self, model: PartialModel, q: np.ndarray) -> None:
        """Use what is known of M now: `model`, and an upper bound `q` on its Q*."""
        unknown = model.counts == 0
        directions = (self._source_weights, model), (self._scale.weights(q), self._source)
        for direction, (weights, along) in enumerate(directions):
            distance = model_distance_bound(model, self._source, weights, self._scale)
            np.minimum(distance, self._cap, out=distance)
            # d̂ is at least D̂, so often it is plain that no unknown pair would gain.
            if (unknown & (self._source_q + distance < q)).any():
                self._dissimilarities[direction] = dissimilarity_bound(
                    along, distance, self._scale, self._dissimilarities[direction]
                )


@_compiled
def _largest_distances(
    first: ModelArrays,
    second: ModelArrays,
    weights: np.ndarray,
    heaviest_first: np.ndarray,
    gamma: float,
    reward_range: Range,
    model_error: float,
    row: np.ndarray,
    distance: np.ndarray,
) -> None:
    low, high = reward_range
    for pair in range(len(distance)):
        if first[4][pair] == 0 and second[4][pair] == 0:
            two_largest = weights[heaviest_first[0]] + weights[heaviest_first[1]]
            distance[pair] = high - low + gamma * two_largest
            continue
        known, other = (first, second) if first[4][pair] > 0 else (second, first)
        offsets, successors, probabilities, rewards, _ = known
        other_offsets, other_successors, other_probabilities, other_rewards, other_counts = other
        for edge in range(offsets[pair], offsets[pair + 1]):
            row[successors[edge]] = probabilities[edge]
        moved = 0.0
        if other_counts[pair] > 0:
            for edge in range(other_offsets[pair], other_offsets[pair + 1]):
                state = other_successors[edge]
                moved += weights[state] * abs(row[state] - other_probabilities[edge])
                row[state] = 0.0
            rest = abs(rewards[pair] - other_rewards[pair]) + 2 * model_error
        else:
            # The worst unknown row puts all its mass on one state. No state lighter than the
            # first one that the known row misses can do better.
            moved = -np.inf
            for state in heaviest_first:
                moved = max(moved, weights[state] * (1 - 2 * row[state]))
                if row[state] == 0:
                    break
            rest = max(rewards[pair] - low, high - rewards[pair]) + model_error
        for edge in range(offsets[pair], offsets[pair + 1]):
            moved += weights[successors[edge]] * row[successors[edge]]
            row[successors[edge]] = 0.0
        distance[pair] = rest + gamma * moved


@_compiled
def _iterate_down(
    model: ModelArrays,
    distance: np.ndarray,
    gamma: float,
    epsilon: float,
    tolerance: float,
    worst_of_state: np.ndarray,
    bound: np.ndarray,
) -> None:
    offsets, successors, probabilities, _, counts = model
    n_states, n_actions = bound.shape
    change = np.inf
    while change > tolerance:
        change = worst = 0.0
        for value in worst_of_state:
            worst = max(worst, value)
        for state in range(n_states):
            worst_here = 0.0
            for action in range(n_actions):
                pair = state * n_actions + action
                ahead = worst
                if counts[pair] > 0:
                    ahead = epsilon * worst
                    for edge in range(offsets[pair], offsets[pair + 1]):
                        ahead += probabilities[edge] * worst_of_state[successors[edge]]
                lowered = min(bound[state, action], distance[state, action] + gamma * ahead)
                change = max(change, bound[state, action] - lowered)
                bound[state, action] = lowered
                worst_here = max(worst_here, lowered)
            worst_of_state[state] = worst_here
