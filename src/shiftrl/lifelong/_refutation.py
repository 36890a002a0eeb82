"""Tests of a stated prior against samples."""

import math
from dataclasses import dataclass

import numpy as np

from shiftrl._kernels import kernel
from shiftrl._storage import stored
from shiftrl.lifelong._models import ModelArrays, PartialModel
from shiftrl.lifelong.bounds import Scale

# Each confidence limit fails with probability at most 1 in 1,000. Stricter limits could not tell
# 10 rewards of 0 from a mean of 0.7, and dropping a true prior costs only the transfer.
_LOG_ODDS = math.log(1000)


@stored("refutation")
@dataclass(frozen=True)
class Refutation:
    """Where the data showed a prior to be false: `at_least` exceeds the `stated` value."""

    task: int
    step: int
    state: int
    action: int
    stated: float
    at_least: float

    def __str__(self) -> str:
        return (
            f"the prior {self.stated:g} was dropped at step {self.step} of task {self.task + 1}: "
            f"state {self.state}, action {self.action} needs at least {self.at_least:.3g}"
        )


def next_test(steps: int) -> int:
    """When to test a prior again: soon at first, and then once the task is a tenth older."""
    return steps + max(50, steps // 10)


def least_distances(
    first: PartialModel, second: PartialModel, pairs: np.ndarray, weights: np.ndarray, scale: Scale
) -> np.ndarray:
    """A lower confidence limit on D_sa at each of `pairs`, given `weights` that are not above V̄."""
    distance, row = np.zeros(len(pairs)), np.zeros(len(weights))
    _least_distances(
        first.arrays, second.arrays, pairs, weights, scale.gamma, scale.rewards, row, distance
    )
    return distance


@kernel(nogil=True, error_model="numpy")
def lower_limit(mean: float, count: int) -> float:
    """A lower confidence limit on the expectation of `count` samples from [0, 1].

    Both limits below follow from Hoeffding's bound exp(−n KL): one through Pinsker's inequality,
    and one through the Bhattacharyya distance, which is far tighter near 0 and 1.
    """
    angle = math.asin(math.sqrt(min(max(mean, 0.0), 1.0)))
    angle -= math.acos(math.exp(-_LOG_ODDS / (2 * count)))
    return max(mean - math.sqrt(_LOG_ODDS / (2 * count)), math.sin(max(angle, 0.0)) ** 2)


@kernel(nogil=True, error_model="numpy")
def _least_gap(mean: float, count: int, other_mean: float, other_count: int) -> float:
    if (mean - other_mean) ** 2 * min(count, other_count) < 1:
        return 0.0  # so close that the limits overlap
    if mean < other_mean:
        mean, other_mean = 1 - mean, 1 - other_mean
    return max(lower_limit(mean, count) + lower_limit(1 - other_mean, other_count) - 1, 0.0)


@kernel(nogil=True, error_model="numpy")
def _least_distances(
    first: ModelArrays,
    second: ModelArrays,
    pairs: np.ndarray,
    weights: np.ndarray,
    gamma: float,
    reward_range: tuple[float, float],
    row: np.ndarray,
    distance: np.ndarray,
) -> None:
    offsets, successors, probabilities, rewards, counts = first
    other_offsets, other_successors, other_probabilities, other_rewards, other_counts = second
    low, span = reward_range[0], reward_range[1] - reward_range[0]
    for position in range(len(pairs)):
        pair = pairs[position]
        count, other_count = counts[pair], other_counts[pair]
        if count == 0 or other_count == 0:
            continue
        for edge in range(offsets[pair], offsets[pair + 1]):
            row[successors[edge]] = probabilities[edge]
        moved = 0.0
        for edge in range(other_offsets[pair], other_offsets[pair + 1]):
            state = other_successors[edge]
            gap = _least_gap(row[state], count, other_probabilities[edge], other_count)
            moved += weights[state] * gap
            row[state] = 0.0
        for edge in range(offsets[pair], offsets[pair + 1]):
            state = successors[edge]
            moved += weights[state] * _least_gap(row[state], count, 0.0, other_count)
            row[state] = 0.0
        mean, other_mean = (rewards[pair] - low) / span, (other_rewards[pair] - low) / span
        distance[position] = span * _least_gap(mean, count, other_mean, other_count) + gamma * moved
