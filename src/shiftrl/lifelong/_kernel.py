"""The compiled core that every agent shares: count samples, plan, act, and simulate an MDP.

An agent differs from RMax only in what it writes into these tables between calls. Everything
that calls compiled code from compiled code stays in this file, because Numba's disk cache does
not notice a change in another one. Callers check every index first.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from shiftrl._kernels import kernel

UNKNOWN, BORROWED, KNOWN = 0, 1, 2
NONE = -1
# Planning follows every change at once, and finely, until a task has used its free backups, which
# only large ones do. From then on it is coarser, and lets changes gather until stale values have
# misled the agent for some steps. That patience grows quickly once the task has been costly.
_FREE_BACKUPS, _COSTLY_BACKUPS = 2_000_000, 20_000_000
_FINE, _COARSE = 1e-4, 0.1
_PATIENCE = 32
# A state is out of reach after so many episodes in a row that ended there, even if a way is known.
_MOST_CUTS = 10
# It is then valued as if its reward went on, and were better by this share.
_OPTIMISM = 0.1


def _record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


HEADER = _record(
    gamma="f8",
    n_actions="i8",
    n_known="i8",
    most_samples="i8",  # of a pair in one task; later ones are ignored
    refines="?",  # re-estimate a known pair each time its samples double
    borrows="?",  # stand in for missing samples with the best outcome on record
    reward_margin="f8",  # how far outside the earlier rewards a sample still fits
    max_gain="f8",  # the signed bound's constant, or infinity
    unseen_chance="f8",  # of a prize that one real sample did not show
    highest_reward="f8",
    reward_span="f8",
    last_state="i8",  # where the latest step led
    age="i8",  # steps of this episode
    longest="i8",  # of the episodes so far
    backups="i8",
    misled="i8",  # steps that met a stale value, since the last plan or unknown pair
    n_edges="i8",
    queue_head="i8",
    queue_length="i8",
    steps="i8",
    known_pairs="i8",
    review_at_step="i8",
    review_at_known="i8",
    random="u8",
)
STATE = _record(
    first_in="i4",
    depth="i4",  # the fewest steps in which it is known to be reachable
    cuts="i4",  # episodes that ended here since the agent last acted here
    arrival="f8",  # the reward of the latest step that led here
    queued="?",
    stale="?",
    visits="i8",
)
PAIR = _record(
    first_out="i4",
    status="i4",
    count="i8",
    reward_sum="f8",
    estimate_at="i8",
    reward="f8",  # the model's, as of the last estimate
    bound="f8",  # the pair's value while it is unknown
    fit="i8",  # samples that fit the pool, minus those that did not
    pooled_count="i8",
    pooled_reward_sum="f8",
)
# An observed (pair, successor). It is on two linked lists: its pair's and its successor's.
EDGE = _record(
    successor="i4",
    next_out="i4",
    probability="f8",  # the model's, as of the last estimate
    origin="i4",
    next_in="i4",
    count="i8",
    lowest="f8",  # reward, over this task and the pool
    highest="f8",
    pooled_count="i8",
    pooled_lowest="f8",
    pooled_highest="f8",
)
CURSOR = _record(episode="i8", step="i8", state="i8", discount="f8", random="u8")


class Tables(NamedTuple):
    """All that a learner knows. The last state is the sink: it has no pairs and is worth 0."""

    header: np.ndarray
    states: np.ndarray
    pairs: np.ndarray
    edges: np.ndarray
    q: np.ndarray
    values: np.ndarray
    queue: np.ndarray
    frontier: np.ndarray


class World(NamedTuple):
    """An MDP laid out for sampling. Its start distribution is one more row, after the pairs."""

    offsets: np.ndarray
    successors: np.ndarray
    cumulative: np.ndarray
    rewards: np.ndarray


# Nothing here allocates, so reference counting is off: it would cost more than the work itself.
_PLAIN: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_entry = kernel(nogil=True, **_PLAIN)
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner: Any = numba.njit(forceinline=True, **_UNWRAPPED, **_PLAIN)


@_inner
def _uniform(stream: Any) -> float:
    """The next draw from [0, 1) of a SplitMix64 generator kept in a record."""
    stream.random += np.uint64(0x9E3779B97F4A7C15)
    bits = stream.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@_inner
def _backup(header: Any, pair: Any, edges: np.ndarray, values: np.ndarray) -> float:
    """One Bellman backup of a pair, as optimistic as its status demands."""
    index = pair.first_out
    ahead = 0.0
    if pair.status == KNOWN:
        while index != NONE:
            edge = edges[index]
            ahead += edge.probability * values[edge.successor]
            index = edge.next_out
        return pair.reward + header.gamma * ahead
    if pair.status == BORROWED:
        best = richest = -np.inf
        while index != NONE:
            edge = edges[index]
            ahead += edge.count * values[edge.successor]
            best = max(best, edge.highest + header.gamma * values[edge.successor])
            richest = max(richest, edge.highest)
            index = edge.next_out
        missing = header.n_known - pair.count
        value = (pair.reward_sum + header.gamma * ahead + missing * best) / header.n_known
        return value + header.unseen_chance / pair.count * (header.highest_reward - richest)
    if header.max_gain == np.inf or pair.pooled_count < header.n_known:
        return pair.bound
    while index != NONE:
        edge = edges[index]
        ahead += edge.pooled_count * values[edge.successor]
        index = edge.next_out
    pooled = (pair.pooled_reward_sum + header.gamma * ahead) / pair.pooled_count
    return min(pair.bound, pooled + header.max_gain)


@_inner
def _enqueue(header: Any, states: np.ndarray, queue: np.ndarray, state: int) -> None:
    states[state].stale = True
    if not states[state].queued:
        states[state].queued = True
        tail = header.queue_head + header.queue_length
        queue[tail if tail < len(queue) else tail - len(queue)] = state
        header.queue_length += 1


@_inner
def _update(tables: Tables, state: int) -> bool:
    """Back up a state. If its value moves, queue its predecessors and return True."""
    header, values = tables.header[0], tables.values
    tables.states[state].stale = False
    header.backups += 1
    best, greedy = -np.inf, 0
    out_of_reach = tables.states[state].cuts >= _MOST_CUTS
    arrival = tables.states[state].arrival
    lasting = (arrival + _OPTIMISM * abs(arrival)) / (1 - header.gamma)
    for pair in range(state * header.n_actions, (state + 1) * header.n_actions):
        if out_of_reach and tables.pairs[pair].status == UNKNOWN:
            tables.q[pair] = min(tables.pairs[pair].bound, lasting)
        else:
            tables.q[pair] = _backup(header, tables.pairs[pair], tables.edges, values)
        if tables.q[pair] > best:
            best, greedy = tables.q[pair], pair
    # A change counts if it is not small beside what one greedy step gains in value. That keeps
    # the faint slope towards a distant reward, whatever the rewards' scale and offset.
    reward = tables.pairs[greedy].reward_sum / max(tables.pairs[greedy].count, 1)
    slope = min(abs((1 - header.gamma) * best - reward), header.reward_span)
    precision = _FINE if header.backups < _FREE_BACKUPS else _COARSE
    negligible = 1e-9 * header.reward_span + 1e-14 * abs(best)
    if abs(best - values[state]) <= precision * slope + negligible:
        return False
    values[state] = best
    index = tables.states[state].first_in
    while index != NONE:
        _enqueue(header, tables.states, tables.queue, np.int64(tables.edges[index].origin))
        index = tables.edges[index].next_in
    return True


@_inner
def _plan(tables: Tables) -> None:
    """Work through the queued states until no value moves."""
    header = tables.header[0]
    header.misled = 0
    while header.queue_length > 0:
        state = tables.queue[header.queue_head]
        header.queue_head += 1
        if header.queue_head == len(tables.queue):
            header.queue_head = 0
        header.queue_length -= 1
        tables.states[state].queued = False
        if tables.states[state].stale:
            _update(tables, state)


@_inner
def _record_sample(tables: Tables, state: int, pair: Any, reward: float, successor: int) -> None:
    header, edges = tables.header[0], tables.edges
    index = pair.first_out
    while index != NONE and edges[index].successor != successor:
        index = edges[index].next_out
    if index == NONE:
        index = header.n_edges
        header.n_edges += 1
        edge = edges[index]
        edge.origin, edge.successor = state, successor
        edge.lowest = edge.highest = reward
        edge.next_out, pair.first_out = pair.first_out, index
        edge.next_in, tables.states[successor].first_in = tables.states[successor].first_in, index
    edge = edges[index]
    edge.count += 1
    edge.lowest, edge.highest = min(edge.lowest, reward), max(edge.highest, reward)
    pair.count += 1
    pair.reward_sum += reward
    outside = max(edge.pooled_lowest - reward, reward - edge.pooled_highest)
    pair.fit += 1 if edge.pooled_count > 0 and outside <= header.reward_margin else -1


@_inner
def _estimate(header: Any, pair: Any, edges: np.ndarray) -> None:
    """Make the pair's samples so far its model."""
    header.known_pairs += pair.status != KNOWN
    pair.status = KNOWN
    pair.reward = pair.reward_sum / pair.count
    pair.estimate_at = 2 * pair.count if header.refines else 0
    index = pair.first_out
    while index != NONE:
        edges[index].probability = edges[index].count / pair.count
        index = edges[index].next_out


@_inner
def _reopen(tables: Tables, state: int) -> None:
    if tables.states[state].cuts >= _MOST_CUTS:
        _enqueue(tables.header[0], tables.states, tables.queue, state)
    tables.states[state].cuts = 0


@_inner
def _shorten(tables: Tables, state: int, depth: int) -> None:
    """Note that `state` can be reached in `depth` steps, and what follows for those after it."""
    states, frontier, n_actions = tables.states, tables.frontier, tables.header[0].n_actions
    sink, done, found = len(frontier), 0, 1
    if state == sink or depth >= states[state].depth:
        return
    states[state].depth, frontier[0] = depth, state
    while done < found:
        state, done = frontier[done], done + 1
        _reopen(tables, state)
        for pair in range(state * n_actions, (state + 1) * n_actions):
            index = tables.pairs[pair].first_out
            while index != NONE:
                edge, onward = tables.edges[index], states[state].depth + 1
                if edge.count and edge.successor != sink and onward < states[edge.successor].depth:
                    states[edge.successor].depth, frontier[found] = onward, edge.successor
                    found += 1
                index = edge.next_out


@_inner
def _follow(tables: Tables, state: int, successor: int) -> None:
    """Give up on a state that episodes end in before the agent can act, or it would lure for ever.

    A step that does not go on from the last one begins an episode.
    """
    header, states = tables.header[0], tables.states
    if state != header.last_state:
        ended = states[header.last_state]
        if header.last_state != len(tables.frontier) and ended.cuts < _MOST_CUTS:
            ended.cuts = _MOST_CUTS if ended.depth >= header.longest else ended.cuts + 1
            if ended.cuts == _MOST_CUTS:
                _enqueue(header, states, tables.queue, header.last_state)
        header.age = 0
        _shorten(tables, state, 0)
    header.last_state, header.age = successor, header.age + 1
    header.longest = max(header.longest, header.age)
    _reopen(tables, state)
    _shorten(tables, successor, states[state].depth + 1)


@_inner
def _act(tables: Tables, state: int) -> int:
    header, q = tables.header[0], tables.q
    _reopen(tables, state)
    if tables.states[state].stale:
        header.misled += _update(tables, state)  # planning is waiting, so look one step ahead
    first = state * header.n_actions
    choice, ties = 0, 1
    for action in range(1, header.n_actions):
        if q[first + action] > q[first + choice]:
            choice, ties = action, 1
        elif q[first + action] == q[first + choice]:
            ties += 1
            if _uniform(header) * ties < 1:
                choice = action
    return choice


@_inner
def _observe(tables: Tables, state: int, action: int, reward: float, successor: int) -> bool:
    header = tables.header[0]
    pair = tables.pairs[state * header.n_actions + action]
    header.steps += 1
    tables.states[state].visits += 1
    _follow(tables, state, successor)
    if tables.states[successor].cuts < _MOST_CUTS:
        tables.states[successor].arrival = reward
    if pair.status == UNKNOWN:
        header.misled = 0
    if pair.count < header.most_samples:
        _record_sample(tables, state, pair, reward, successor)
        if pair.count == pair.estimate_at:
            _estimate(header, pair, tables.edges)
            _enqueue(header, tables.states, tables.queue, state)
        elif header.borrows and pair.status != KNOWN:
            enough = pair.count + pair.pooled_count >= header.n_known
            pair.status = BORROWED if enough and pair.fit > 0 else UNKNOWN
            _enqueue(header, tables.states, tables.queue, state)
    if header.queue_length > 0:
        cost = header.backups / (_COSTLY_BACKUPS + header.steps)
        if header.backups < _FREE_BACKUPS or header.misled >= _PATIENCE * max(cost, 1.0) ** 8:
            _plan(tables)
    return (
        header.steps >= header.review_at_step
        or header.known_pairs >= header.review_at_known
        or header.n_edges == len(tables.edges)
    )


@_inner
def _draw(world: World, row: int, cursor: Any) -> int:
    """An outcome of `row`, by bisection."""
    low, high = world.offsets[row], world.offsets[row + 1] - 1
    draw = _uniform(cursor)
    while low < high:
        middle = (low + high) >> 1
        if draw < world.cumulative[middle]:
            high = middle
        else:
            low = middle + 1
    return low


@_entry
def act(tables: Tables, state: int) -> int:
    """A greedy action, with ties broken at random."""
    return _act(tables, state)


@_entry
def observe(tables: Tables, state: int, action: int, reward: float, successor: int) -> bool:
    """Learn from one transition. True means: stop, the agent must review its tables."""
    return _observe(tables, state, action, reward, successor)


@_entry
def replan(tables: Tables, changed_states: np.ndarray) -> None:
    """Bring values up to date after the pairs of some states were changed from outside."""
    for state in changed_states:
        _enqueue(tables.header[0], tables.states, tables.queue, state)
    _plan(tables)


@_entry
def simulate(
    tables: Tables, world: World, cursors: np.ndarray, steps: int, returns: np.ndarray
) -> bool:
    """Play on from the cursor, adding to `returns[discounted or not, episode]`.

    True means that it stopped for a review, and False that the last episode is over.
    """
    header, cursor = tables.header[0], cursors[0]
    sink = len(tables.values) - 1
    while cursor.episode < returns.shape[1]:
        if cursor.step == 0:
            cursor.state = world.successors[_draw(world, len(world.offsets) - 2, cursor)]
            cursor.discount = 1.0
        state = cursor.state
        action = _act(tables, state)
        outcome = _draw(world, state * header.n_actions + action, cursor)
        reward, cursor.state = world.rewards[outcome], world.successors[outcome]
        returns[0, cursor.episode] += cursor.discount * reward
        returns[1, cursor.episode] += reward
        cursor.discount *= header.gamma
        cursor.step += 1
        if cursor.step == steps or cursor.state == sink:
            cursor.episode, cursor.step = cursor.episode + 1, 0
        if _observe(tables, state, action, reward, cursor.state):
            return True
    return False


@_entry
def list_edges(tables: Tables, offsets: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` with the edges sorted by pair, and `offsets` with where each pair starts."""
    filled = 0
    for pair in range(len(tables.pairs)):
        index = tables.pairs[pair].first_out
        while index != NONE:
            order[filled] = index
            filled += 1
            index = tables.edges[index].next_out
        offsets[pair + 1] = filled
