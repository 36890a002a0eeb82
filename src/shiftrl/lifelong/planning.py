"""Optimal values of a known MDP."""

import numpy as np

from shiftrl._errors import InputError
from shiftrl._kernels import kernel
from shiftrl.data.mdp import MDP
from shiftrl.lifelong._checks import check_amount, check_count, check_gamma, check_tables

Rows = tuple[np.ndarray, ...]
_compiled = kernel(nogil=True, error_model="numpy")
_ROUND_TRIPS = 4
_USEFUL = 1e-6
"""The largest error, as a share of the values, that may stand in for a finer tolerance."""

_ALIKE = 0.02
_ROUNDING = 16 * np.finfo(float).eps


def solve(task: MDP, gamma: float, *, tolerance: float = 1e-8) -> np.ndarray:
    """Q*[s, a] in the task's reward units, within `tolerance` or a millionth of the values."""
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
    gamma = check_gamma(gamma)
    reach = gamma / (1 - gamma)
    # Unsigned indices spare the compiled loops a test for negative ones.
    rows = _read_only(
        offsets.astype(np.uint32),
        successors.astype(np.int32, copy=False).view(np.uint32),
        probabilities,
        rewards.ravel(),
    )
    q, policy = np.empty(rewards.shape), np.empty(len(rewards), np.uint32)
    # From below every step raises the values, so any mixture of the steps converges.
    values, updated = np.full(len(rewards), rewards.min() / (1 - gamma)), np.empty(len(rewards))
    # A round is worth at least one Bellman step, so this many exhaust float64.
    for rounds in range(int(50 / (1 - gamma))):
        # If a sweep moves every value by between `least` and `most`, Q* − Q lies between those
        # two times `reach` (MacQueen's bounds), and the midpoint is within half their gap.
        _greedy_sweep(rows, gamma, values, updated, q, policy)
        change = updated - values
        least, most = change.min(), change.max()
        gap = most - least
        size = np.abs(updated).max()
        if not (gap * reach > 2 * tolerance and gap > _ROUNDING * size):
            if (
                _ROUNDING * size * reach <= tolerance
                or np.abs(updated + reach * least).max() >= size / 2
            ):
                break
            # Most of the values' size is an offset, whose rounding hides their differences.
            values = updated + reach * least
            continue
        values, updated = updated, values
        # Where states mix quickly, all values move alike and the gap soon closes. Elsewhere
        # values have far to travel, and sweeps in place carry them there.
        if rounds < 2 or least > _ALIKE * most:
            _policy_sweeps(rows, gamma, values, updated, policy, min(rounds + 1, _ROUND_TRIPS))
        else:
            _sweeps_in_place(rows, gamma, values, policy)
    if gap * reach > max(2 * tolerance, _USEFUL * size):
        raise InputError(
            f"gamma {gamma} is too near 1: float64 gives the values only to ±{gap * reach / 2:.2g}"
        )
    return q + reach * (least + most) / 2


def _read_only(*arrays: np.ndarray) -> Rows:
    """Numba compiles once for each mixture of writable and read-only arguments."""
    views = tuple(array.view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views


@_compiled
def _greedy_sweep(
    rows: Rows,
    gamma: float,
    values: np.ndarray,
    updated: np.ndarray,
    q: np.ndarray,
    policy: np.ndarray,
) -> None:
    offsets, successors, probabilities, rewards = rows
    n_states, n_actions = q.shape
    for state in range(n_states):
        best, choice = -np.inf, np.uint32(0)
        for action in range(n_actions):
            pair = np.uint32(state * n_actions + action)
            ahead = 0.0
            for outcome in range(offsets[pair], offsets[pair + np.uint32(1)]):
                ahead += probabilities[outcome] * values[successors[outcome]]
            q[state, action] = value = rewards[pair] + gamma * ahead
            choice, best = pair if value > best else choice, max(best, value)
        updated[state], policy[state] = best, choice


@_compiled
def _policy_sweeps(
    rows: Rows, gamma: float, values: np.ndarray, spare: np.ndarray, policy: np.ndarray, trips: int
) -> None:
    """Sweep under a fixed policy, from `values` to `spare` and back."""
    offsets, successors, probabilities, rewards = rows
    for _ in range(2 * trips):
        for state in range(len(values)):
            pair = policy[state]
            ahead = 0.0
            for outcome in range(offsets[pair], offsets[pair + np.uint32(1)]):
                ahead += probabilities[outcome] * values[successors[outcome]]
            spare[state] = rewards[pair] + gamma * ahead
        values, spare = spare, values


@_compiled
def _sweeps_in_place(rows: Rows, gamma: float, values: np.ndarray, policy: np.ndarray) -> None:
    """Gauss-Seidel, forwards and backwards: one greedy round trip, and then the policy's.

    A pair's chance of staying where it is gets solved for, not iterated.
    """
    offsets, successors, probabilities, rewards = rows
    n_states, n_actions = len(values), len(rewards) // len(values)
    for sweep in range(2 * _ROUND_TRIPS):
        for position in range(n_states):
            state = np.uint32(n_states - 1 - position if sweep % 2 else position)
            first = np.uint32(state * n_actions) if sweep < 2 else policy[state]
            best, choice = -np.inf, first
            for pair in range(first, np.uint32(first + (n_actions if sweep < 2 else 1))):
                ahead = stay = 0.0
                for outcome in range(offsets[pair], offsets[pair + np.uint32(1)]):
                    if successors[outcome] == state:
                        stay += probabilities[outcome]
                    else:
                        ahead += probabilities[outcome] * values[successors[outcome]]
                value = rewards[pair] + gamma * ahead
                if stay > 0:
                    value /= 1 - gamma * stay
                choice, best = pair if value > best else choice, max(best, value)
            values[state], policy[state] = best, choice
