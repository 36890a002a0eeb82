"""How far apart two known MDPs are, and where. Every result is in the tasks' reward units."""

from collections.abc import Sequence

import numpy as np

from shiftrl.data.mdp import MDP
from shiftrl.lifelong._checks import Range, check_gamma, check_tables, hull, shared_range
from shiftrl.lifelong.planning import optimal_q, solve


def model_distance(
    m: MDP, m_bar: MDP, gamma: float, *, reward_range: Range | None = None
) -> np.ndarray:
    """D_sa(M ‖ M̄)[s, a]: how much the two models differ at each pair, weighed by V̄*."""
    floor = _lowest_value([m, m_bar], gamma, reward_range)
    return _weighted_gap(m, m_bar, gamma, _values(m_bar, gamma) - floor)


def dissimilarity(
    m: MDP, m_bar: MDP, gamma: float, *, reward_range: Range | None = None
) -> np.ndarray:
    """d_sa(M ‖ M̄)[s, a]: the most model distance that M can accumulate from each pair on."""
    distance = model_distance(m, m_bar, gamma, reward_range=reward_range)
    return np.maximum(optimal_q(m.offsets, m.successors, m.probabilities, distance, gamma), 0)


def value_gap_bound(
    m: MDP, m_bar: MDP, gamma: float, *, reward_range: Range | None = None
) -> np.ndarray:
    """Δ_sa[s, a]: the smaller of the two dissimilarities, which bounds |Q* − Q̄*|."""
    return np.minimum(
        dissimilarity(m, m_bar, gamma, reward_range=reward_range),
        dissimilarity(m_bar, m, gamma, reward_range=reward_range),
    )


def true_d_max(tasks: Sequence[MDP], gamma: float, *, reward_range: Range | None = None) -> float:
    """The smallest prior `d_max` that is true of `tasks`: the largest D_sa between any two."""
    distinct = list(dict.fromkeys(tasks))
    floor = _lowest_value(distinct, gamma, reward_range)
    largest = 0.0
    for m_bar in distinct:
        weights = _values(m_bar, gamma) - floor
        largest = max(largest, *(_weighted_gap(m, m_bar, gamma, weights).max() for m in distinct))
    return float(largest)


def true_max_gain(tasks: Sequence[MDP], gamma: float) -> float:
    """The smallest `max_gain` that is true of `tasks`, met in this order."""
    check_tables(*tasks)
    largest = 0.0
    for task, last in {task: position for position, task in enumerate(tasks)}.items():
        values = _values(task, gamma)
        for earlier in set(tasks[:last]):
            ahead = (task.transitions - earlier.transitions) @ values
            largest = max(largest, ((task.rewards - earlier.rewards).ravel() + gamma * ahead).max())
    return float(largest)


def _values(task: MDP, gamma: float) -> np.ndarray:
    return solve(task, gamma, tolerance=1e-10).max(axis=1)


def _lowest_value(tasks: Sequence[MDP], gamma: float, declared: Range | None) -> float:
    """The value to measure V̄* from: the bound holds only with weights that are not negative."""
    check_tables(*tasks)
    rewards = shared_range((task.reward_range for task in tasks), declared)
    if any(task.has_sink for task in tasks):
        rewards = hull(rewards, (0.0, 0.0))
    return rewards[0] / (1 - check_gamma(gamma))


def _weighted_gap(m: MDP, m_bar: MDP, gamma: float, weights: np.ndarray) -> np.ndarray:
    moved = abs(m.transitions - m_bar.transitions) @ np.maximum(weights, 0)
    return np.abs(m.rewards - m_bar.rewards) + gamma * moved.reshape(m.rewards.shape)
