"""Optimal values of a known MDP."""

import numba
import numpy as np

from shiftrl.data.mdp import MDP
from shiftrl.lifelong._checks import check_amount, check_count, check_gamma, check_tables

_EVALUATION_SWEEPS = 8
_ROUNDING = 8 * np.finfo(float).eps


def solve(task: MDP, gamma: float, *, tolerance: float = 1e-8) -> np.ndarray:
    """Q*[s, a] in the task's reward units, within `tolerance` or the limit of float64."""
    check_tables(task)
    check_amount("tolerance", tolerance)
    return optimal_q(
        task.offsets, task.successors, task.probabilities, task.rewards, gamma, tolerance
    )


def optimal_return(task: MDP, gamma: float, steps: int) -> float:
    """The best expected discounted return of one episode that is cut off after `steps`."""
    check_tables(task)
    check_gamma(gamma)
    check_count("steps", steps)
    values = np.zeros(task.n_states)
    for _ in range(steps):
        ahead = (task.transitions @ values).reshape(task.rewards.shape)
        values, previous = (task.rewards + gamma * ahead).max(axis=1), values
        if np.array_equal(values, previous):
            break
    return float(task.start @ values)


def optimal_q(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    tolerance: float = 1e-10,
) -> np.ndarray:
    """Solve Q = rewards + γ T max Q, where T is in CSR form and each of its rows sums to 1."""
    # Unsigned indices spare the loop a test for negative ones. The copies also give read-only
    # and writable arrays one compiled version.
    q, policy = np.empty(rewards.shape), np.zeros(len(rewards), np.uint32)
    _modified_policy_iteration(
        offsets.astype(np.uint32),
        successors.astype(np.uint32),
        probabilities.copy(),
        rewards.flatten(),
        check_gamma(gamma),
        float(tolerance),
        q,
        policy,
        np.zeros(len(rewards)),
        np.zeros(len(rewards)),
    )
    return q


@numba.njit(cache=True, nogil=True)
def _modified_policy_iteration(
    offsets: np.ndarray,
    successors: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    tolerance: float,
    q: np.ndarray,
    policy: np.ndarray,
    values: np.ndarray,
    updated: np.ndarray,
) -> None:
    """Alternate one greedy sweep with a few cheaper sweeps of the greedy policy.

    After a greedy sweep that moved every value by between `least` and `most`, Q* − Q lies between
    those two times γ / (1 − γ) (MacQueen's bounds), so the midpoint is within half their gap.
    """
    n_states, n_actions = q.shape
    reach = gamma / (1 - gamma)
    while True:
        least, most, largest = np.inf, -np.inf, 0.0
        for state in range(n_states):
            best = -np.inf
            for action in range(n_actions):
                pair = state * n_actions + action
                ahead = 0.0
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    ahead += probabilities[outcome] * values[successors[outcome]]
                q[state, action] = rewards[pair] + gamma * ahead
                if q[state, action] > best:
                    best, policy[state] = q[state, action], pair
            updated[state] = best
            least, most = min(least, best - values[state]), max(most, best - values[state])
            largest = max(largest, abs(best), abs(values[state]))
        if not ((most - least) * reach > 2 * tolerance and most - least > _ROUNDING * largest):
            break
        values, updated = updated, values
        for _ in range(_EVALUATION_SWEEPS):
            for state in range(n_states):
                chosen = policy[state]
                ahead = 0.0
                for outcome in range(offsets[chosen], offsets[chosen + 1]):
                    ahead += probabilities[outcome] * values[successors[outcome]]
                updated[state] = rewards[chosen] + gamma * ahead
            values, updated = updated, values
    for state in range(n_states):
        for action in range(n_actions):
            q[state, action] += reach * (least + most) / 2
