"""Domains imagined by the model, between the sources and a little beyond them.

A network that has only seen the sources' change factors can collapse on any others. The model
carries over far better, so the policy also trains on what it predicts.
"""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from shiftrl.data.dynamics import Dynamics
from shiftrl.data.spaces import Actions, Choices
from shiftrl.model.calibration import Axes
from shiftrl.model.mechanisms import Mechanisms, above_floor
from shiftrl.model.table import Layout

REACH = 2.0
"""How far imagined domains go past a source, in gaps between it and its neighbour."""

State = tuple[Float[Array, " states"], Array]


def imagined_factors(
    sources: Float[np.ndarray, "domains axes"], axes: Axes, count: int
) -> Float[np.ndarray, "count axes"]:
    """Change factors among and around those of the sources. The blocks vary independently."""
    rng, drawn = np.random.default_rng(0), np.zeros((count, sources.shape[1]))
    for block in np.unique(axes.block):
        drawn[:, axes.block == block] = _around(sources[:, axes.block == block], count, rng)
    return drawn


def _around(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Half lie between neighbouring points, a third past the ends, and the rest within."""
    distances = squareform(pdist(points))
    diameter = distances.max()
    # Points that all but coincide give no direction to go in.
    links = minimum_spanning_tree(np.where(distances > 0.02 * diameter, distances, 2 * diameter))
    tails, heads = (links + links.T).nonzero()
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
    """Each episode draws a real state to start from, and one of the imagined domains.

    It observes the state followed by that domain's row of `labels`.
    """

    layout: Layout
    mechanisms: Mechanisms
    factors: Float[Array, "domains blocks factors"]
    labels: Float[Array, "domains slots"]
    starts: Float[Array, "starts states"]
    bounds: Float[Array, "2 states"]
    actions: Actions = eqx.field(static=True)

    def reset(self, key: PRNGKeyArray) -> State:
        sizes = jnp.array([len(self.starts), len(self.factors)])
        start, domain = (jax.random.uniform(key, (2,)) * sizes).astype(int)
        return self.starts[start], domain

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Array, Array]:
        states, domain = state
        command = in_own_units(self.actions, action)
        factors = self.factors[domain][self.mechanisms.masks.block, None]
        draws = jax.random.uniform(key, self.mechanisms.columns.shape, minval=1e-6)

        def predict(mechanisms: Mechanisms, states: Array, factors: Array) -> tuple[Array, Array]:
            causes = self.layout.inputs(states, command)
            mean, noise = mechanisms(jnp.tile(causes, (len(factors), 1, 1)), factors)
            return mean[:, 0], noise[:, 0]

        moves, ending = (
            jax.tree.map(lambda leaf, part=part: leaf[part], self.mechanisms)
            for part in (slice(-1), slice(-1, None))
        )
        mean, noise = predict(moves, states, factors[:-1])
        sampled = mean[:-1] + above_floor(noise[:-1]) * jax.scipy.special.ndtri(draws[:-2])
        reached, reward = self.layout.outcome(
            states, jnp.concatenate([sampled, mean[-1:], draws[-1:]])
        )
        judged = reached if self.layout.ends_on_next_state else states
        logit = predict(ending, judged, factors[-1:])[0][0]
        terminated = (draws[-1] < jax.nn.sigmoid(logit)) & ending.masks.inputs.any()
        return (jnp.clip(reached, *self.bounds), domain), reward, terminated

    def observe(self, key: PRNGKeyArray, state: State) -> Array:
        states, domain = state
        return jnp.concatenate([states, self.labels[domain]])


def in_own_units(actions: Actions, action: Array) -> Float[Array, " width"]:
    if isinstance(actions, Choices):
        return (action + actions.start)[None].astype(float)
    low, high = jnp.array(actions.low), jnp.array(actions.high)
    return low + (action + 1) / 2 * (high - low)
