"""Training the mechanisms on their own predictions, many steps ahead.

With hidden state, a model that is nearly exact one step ahead can still drift far in a hundred.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from shiftrl._compilation import quick_jit
from shiftrl._progress import track
from shiftrl.model import ensemble
from shiftrl.model.fitting import BATCH, Fit, descend
from shiftrl.model.layout import Layout, Rows
from shiftrl.model.mechanisms import Mechanisms, Weights
from shiftrl.model.table import TRAINING, Table

HORIZON, RUNS, STEPS, RATE = 128, 16, 800, 3e-3
JUDGED_RUNS, JUDGED_ROWS = 128, 4096

TOLERATED = 0.1
"""A drift of this share of a state's spread is not worth the training."""

LEAST_GAIN, MOST_LOSS = 0.3, 0.15
"""The share of the drift that must go, and the nats a row that one step ahead may lose for it."""

_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam())


class Runs(NamedTuple):
    """Stretches of the logs: each one's first window, actions and the states that followed."""

    windows: Float[Any, "runs columns"]
    factors: Float[Any, "effects runs factors"]
    actions: Float[Any, "steps runs actions"]
    reached: Float[Any, "steps runs states"]


def free_run(
    mechanisms: Mechanisms, layout: Layout, runs: Runs
) -> Float[Array, "steps runs states"]:
    """The states that the model foretells from the first windows, the actions and the inputs."""

    def step(windows: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        actions, logged = row
        means, _ = mechanisms(layout.inputs(windows, actions)[None], runs.factors)
        states = jnp.where(layout.external, logged, layout.outcome(windows, means.T)[0])
        return layout.window.advance(windows, actions, states), states

    return jax.lax.scan(step, runs.windows, (runs.actions, runs.reached))[1]


def steadied(fit: Fit, table: Table, rng: np.random.Generator) -> Fit:
    """`fit`, trained on free runs too if it drifts and held-out rows show that this mends it."""
    layout, held_out = table.layout, table.part != TRAINING
    judged = table.rows.take(np.flatnonzero(held_out)[:JUDGED_ROWS])

    def drift_of(fit: Fit) -> np.ndarray:
        runs = _draw(fit, table, held_out, JUDGED_RUNS, np.random.default_rng(0))
        return np.asarray(quick_jit(_drift)(fit.mechanisms, layout, *runs))

    drift = drift_of(fit)
    if drift.max() < TOLERATED:
        return fit

    start = _with_every_action(fit, table, drift >= TOLERATED, rng)
    mechanisms, moments = start.mechanisms, _ADAM.init(start.mechanisms.weights)
    rates = RATE * np.cos(np.linspace(0, np.pi / 2, STEPS)) ** 2
    for rate in track(rates.tolist(), "steadying the model"):
        runs = _draw(start, table, ~held_out, RUNS, rng)
        rows = table.sample(np.flatnonzero(~held_out), (BATCH,), rng)
        given = layout, start.factors, runs, rows, table.termination_bias
        weights, moments = _improve(mechanisms, moments, rate, *given)
        mechanisms = replace(mechanisms, weights=weights)
    trained = Fit(jax.device_get(mechanisms), start.factors)
    before, after = (each.assess(judged)[2].mean(1) for each in (fit, trained))
    left = np.linalg.norm(drift_of(trained)) / np.linalg.norm(drift)
    return trained if left < 1 - LEAST_GAIN and np.all(after - before < MOST_LOSS) else fit


def _with_every_action(
    fit: Fit, table: Table, drifting: np.ndarray, rng: np.random.Generator
) -> Fit:
    """A slow action hardly shows in one step. If no state reads it, the `drifting` ones now do."""
    reads, owners = fit.mechanisms.masks.inputs, table.layout.cause_of_input
    unread = (owners >= len(drifting)) & ~reads[:-2].any(0) & table.varying_inputs
    if not unread.any():
        return fit
    opened = fit.masked(inputs=reads | np.outer(np.append(drifting, [False, False]), unread))
    _, members, width, _ = fit.mechanisms.weights.second.shape
    return descend(opened.untrained(rng, members, width), table, rng, steps=ensemble.STEPS)


def _draw(
    fit: Fit, table: Table, among: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Runs, Float[np.ndarray, "steps runs"]]:
    """Random runs, and which of their steps count: those `among` the rows, within one episode."""
    layout, rows, last = table.layout, table.rows, len(table.part) - 1
    first = rng.choice(np.flatnonzero(rows.present[:, :-2].any(1)), count)
    steps = np.minimum(first + np.arange(HORIZON)[:, None], last)
    onward = np.minimum(steps + 1, last)
    counts = np.cumprod(table.ages[onward] > table.ages[steps], axis=0) * among[steps]
    factors = fit.factors[fit.mechanisms.masks.block][:, table.domain_of_row[first]]
    reached = table.windows(onward)[..., : len(layout.states)]
    runs = Runs(table.windows(first), factors, table.actions[steps], reached)
    return jax.tree.map(lambda part: part.astype(np.float32), (runs, counts))


def _drift(mechanisms: Mechanisms, layout: Layout, runs: Runs, counts: Array) -> Array:
    """Each state's root-mean-square error, as a share of its spread."""
    errors = (free_run(mechanisms, layout, runs) - runs.reached) / layout.cause_scale[
        : len(layout.states)
    ]
    squares = jnp.where(counts[..., None], errors, 0).clip(-10, 10) ** 2
    return jnp.sqrt(squares.sum((0, 1)) / counts.sum().clip(1) + 1e-4)


@quick_jit
def _improve(
    mechanisms: Mechanisms,
    moments: PyTree,
    rate: float,
    layout: Layout,
    factors: Array,
    runs: tuple[Runs, Array],
    rows: Rows,
    bias: float,
) -> tuple[Weights, PyTree]:
    def loss(weights: Weights) -> Array:
        current = replace(mechanisms, weights=weights)
        return jnp.log(_drift(current, layout, *runs)).sum() + current.loss(rows, factors, bias)

    # A run that blows up says nothing, and the clipping could not tame its gradient.
    gradients = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(mechanisms.weights))
    directions, moments = _ADAM.update(gradients, moments)
    return jax.tree.map(lambda w, d: w - rate * d, mechanisms.weights, directions), moments
