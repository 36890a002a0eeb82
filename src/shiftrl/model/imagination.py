"""Domains imagined by the model, between the sources and a little beyond them.

A network that has only seen the sources' change factors can collapse on any others. The model
carries over far better, so the policy also trains on what it predicts.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from shiftrl.data.dynamics import Dynamics
from shiftrl.data.spaces import Actions
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.calibration import Axes
from shiftrl.model.layout import Layout
from shiftrl.model.mechanisms import Mechanisms

REACH = 2.0
"""How far imagined domains go past a source, in gaps between it and its neighbour."""


class State(NamedTuple):
    """`row` is the place on the tape, and `doubt` how far apart the members put the last step."""

    window: Any
    row: Any
    domain: Any
    doubt: Any


class Starts(NamedTuple):
    """Real windows, and the row of the logs that each is from."""

    windows: Float[Any, "starts columns"]
    rows: Int[Any, " starts"]

    def take(self, chosen: np.ndarray) -> "Starts":
        return Starts(self.windows[chosen].astype(np.float32), self.rows[chosen].astype(np.int32))

    def draw(self, count: int, rng: np.random.Generator) -> "Starts":
        return self.take(rng.integers(len(self.rows), size=count))

    @staticmethod
    def joined(parts: Iterable["Starts"]) -> "Starts":
        return Starts(*map(np.concatenate, zip(*parts, strict=True)))


@final
class Tape(eqx.Module):
    """The logged `values` of the states in `columns`. `onward` leads from a row to the next."""

    columns: tuple[int, ...] = eqx.field(static=True)
    values: Float[Any, "rows columns"]
    onward: Int[Any, " rows"]

    @classmethod
    def of(cls, logs: Sequence[Trajectories], states: Bool[np.ndarray, " states"]) -> "Tape":
        """Where a run ends, its last values hold."""
        values = np.concatenate([log.observations[:, states] for log in logs], dtype=np.float32)
        goes_on = ~np.roll(np.concatenate([log.episode_starts for log in logs]), -1)
        onward = np.arange(len(values), dtype=np.int32) + goes_on
        # With nothing to replay, one size lets all fits share a compiled program.
        kept = slice(None if states.any() else 1)
        return cls(tuple(np.flatnonzero(states).tolist()), values[kept], onward[kept])


def imagined_factors(
    sources: Float[np.ndarray, "domains axes"], axes: Axes, count: int
) -> Float[np.ndarray, "count axes"]:
    """Change factors among and around those of the sources. The blocks vary independently."""
    rng, drawn = np.random.default_rng(0), np.zeros((count, sources.shape[1]))
    for block in np.unique(axes.block):
        drawn[:, axes.block == block] = _around(sources[:, axes.block == block], count, rng)
    return drawn


def between_neighbours(points: np.ndarray, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each index in `own`, a place on the way from that point to a neighbour.

    The chance falls linearly on the way, so each end is drawn at a place as often as it is near.
    """
    tails, heads = _links(squareform(pdist(points)))
    onward = [rng.choice(heads[tails == index]) if index in tails else index for index in own]
    return points[own] + rng.triangular(0, 0, 1, (len(own), 1)) * (points[onward] - points[own])


def _links(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both ends of each link between neighbouring points, in both directions."""
    # Points that all but coincide give no direction to go in.
    diameter = distances.max()
    links = minimum_spanning_tree(np.where(distances > 0.02 * diameter, distances, 2 * diameter))
    return (links + links.T).nonzero()


def _around(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half lie between neighbouring points, a third past the ends, and the rest within."""
    distances = squareform(pdist(points))
    diameter, (tails, heads) = distances.max(), _links(distances)
    gaps = distances[tails, heads]

    def along(chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        start = points[tails[chosen]]
        return start + shares[:, None] * (points[heads[chosen]] - start)

    inner = rng.choice(len(gaps), count // 2, p=gaps / gaps.sum())
    # A link leads outwards if no point lies beyond its tail.
    ahead = np.einsum("lpa,la->lp", points - points[tails, None], points[tails] - points[heads])
    outwards = ahead.max(1) <= np.maximum(ahead.max(1).min(), 0.02 * diameter * gaps)
    outer = rng.choice(np.flatnonzero(outwards), count // 3)
    farthest = np.clip(REACH * gaps[outer], 0.15 * diameter, 0.5 * diameter)
    mixtures = rng.dirichlet(np.full(len(points), 2 / len(points)), count - len(inner) - len(outer))
    drawn = [
        along(inner, rng.random(len(inner))),
        along(outer, -rng.uniform(0, farthest) / gaps[outer].clip(0.02 * diameter)),
        mixtures @ points,
    ]
    sideways = 0.25 if points.shape[1] > 1 else 0.0
    return rng.normal(np.concatenate(drawn), sideways)[rng.permutation(count)]


@final
class ImaginedDomains(Dynamics):
    """Each episode draws a real window to start from, and one of the imagined domains.

    It observes the window followed by that domain's row of `labels`. It is cut short where the
    members disagree by more than `most_doubt`, as at a contact that the data do not pin down.
    Each unit of doubt costs `penalty` in reward (Yu et al., 2020), and no step is
    paid more than `best_reward`.
    """

    layout: Layout
    mechanisms: Mechanisms
    factors: Float[Any, "domains blocks factors"]
    labels: Float[Any, "domains slots"]
    starts: Starts
    tape: Tape
    bounds: Float[Any, "2 states"]
    actions: Actions = eqx.field(static=True)
    most_doubt: float = 0.5
    penalty: float = 0.0
    best_reward: float = np.inf

    def from_first_states(self) -> "ImaginedDomains":
        """With only the first half of the `starts`, which is where real episodes began."""
        count = len(self.starts.rows)
        return replace(self, starts=self.starts.take(np.arange(count) % (count // 2)))

    def reset(self, key: PRNGKeyArray) -> State:
        sizes = jnp.array([len(self.starts.rows), len(self.factors)])
        start, domain = (jax.random.uniform(key, (2,)) * sizes).astype(int)
        return State(self.starts.windows[start], self.starts.rows[start], domain, jnp.zeros(()))

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        layout, command = self.layout, self.actions.in_units(action)
        factors = self.factors[state.domain][self.mechanisms.masks.block, None]
        draws = jax.random.uniform(key, self.mechanisms.columns.shape, minval=1e-6)

        def predict(part: slice, window: Array) -> tuple[Array, Array]:
            causes = jnp.tile(layout.inputs(window, command), (len(factors[part]), 1, 1))
            mechanisms = jax.tree.map(lambda leaf: leaf[part], self.mechanisms)
            means, noises = mechanisms.members(causes, factors[part])
            return means[..., 0], noises[..., 0].mean(0)

        means, noise = predict(slice(-1), state.window)
        chance = self.mechanisms.above_floor(noise) * jax.scipy.special.ndtri(draws[:-1])
        # The expected reward teaches the same policy as a sample of it, with less noise.
        effects = jnp.append(means.mean(0) + chance.at[-1].set(0), 0)
        reached, reward = layout.outcome(state.window, effects)
        reward = jnp.minimum(reward, self.best_reward)
        row = self.tape.onward[state.row]
        reached = reached.at[np.array(self.tape.columns, int)].set(self.tape.values[row])
        reached = jnp.where(layout.window.discrete, reached.round(), reached).clip(*self.bounds)
        window = layout.window.advance(state.window, command, reached)

        judged = window if layout.ends_on_next_state else state.window
        logit = predict(slice(-1, None), judged)[0].mean()
        terminated = (draws[-1] < jax.nn.sigmoid(logit)) & self.mechanisms.masks.inputs[-1].any()
        if layout.ending_reward is not None:
            reward = jnp.where(terminated, layout.ending_reward.mean(), reward)
        doubt = jnp.sqrt(means.var(0).at[np.array(self.tape.columns, int)].set(0).max() + 1e-12)
        reward -= self.penalty * doubt
        return State(window, row, state.domain, doubt), reward, terminated

    def truncates(self, state: State) -> Array:
        return state.doubt > self.most_doubt

    def observe(self, key: PRNGKeyArray, state: State) -> Array:
        return jnp.concatenate([state.window, self.labels[state.domain]])
