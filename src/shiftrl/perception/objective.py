"""The MiSS-VAE's loss, and the training that lowers it over all domains at once."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from shiftrl._errors import DivergedError
from shiftrl._progress import track
from shiftrl.perception.encoders.base import Encoder
from shiftrl.perception.posterior import Belief, Evidence, Posterior
from shiftrl.perception.prior import Prior

WINDOW = 14
HORIZON = 6
WINDOWS = 16

_BURST = 20
_BURSTS_PER_STAGE = 15
_SMALLEST_ERROR = 2e-3
_OPTIMISER = optax.chain(optax.clip_by_global_norm(10.0), optax.scale_by_adam(b2=0.99))


class Model(NamedTuple):
    encoder: Encoder
    posterior: Posterior
    prior: Prior
    factors: Float[Array, "domain factor"]
    """The sources' theta_s and theta_r."""


class Settings(NamedTuple):
    """As in `MiSSVAE`."""

    learning_rate: float
    prediction_weight: float
    sparsity_weight: float


class Steps(NamedTuple):
    """Steps in order of time, each with the action and the standardised reward that led to it."""

    readings: Any
    action: Float[Array, "*step action"]
    reward: Float[Array, " *step"]
    first: Bool[Array, " *step"]
    terminated: Bool[Array, " *step"]
    domain: Int[Array, " *step"]


def infer(posterior: Posterior, evidence: Evidence, factors: Array, key: PRNGKeyArray) -> Belief:
    """The belief at each step of one run."""
    return jax.lax.scan(
        lambda memory, row: posterior(memory, *row), posterior.blank(key), (evidence, factors)
    )[1]


def prediction_loss(prior: Prior, beliefs: Belief, evidence: Evidence, factors: Array) -> Array:
    """The posterior's KL divergence from the prior's forecasts, 1 to `HORIZON` steps ahead.

    The prior's spread is at its best value for each horizon and dimension. Errors count by their
    size, not their square, so that a bounce or a respawn does not outweigh everything else.
    All arguments but the prior are [window, step, ...].
    """
    codes = evidence.code.shape[-1]
    # Velocities are held still as targets, or they would shrink to become easy to predict.
    targets = jax.lax.stop_gradient(beliefs.mean).at[..., :codes].set(beliefs.mean[..., :codes])
    in_view = evidence.in_view.min(-1) > 0.99
    follows = ~evidence.first & in_view
    actions = jnp.stack([jnp.roll(evidence.action, 1, axis=1), evidence.action], axis=2)
    advance = jax.vmap(jax.vmap(prior.next_state))

    def forecast(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        states, usable = jax.tree.map(lambda rows: jnp.roll(rows, 1, axis=1), carry)
        states, usable = advance(states, actions, factors), usable & follows
        states = jnp.where(usable[..., None], states, 0)
        misses = jnp.sqrt((states - targets) ** 2 + beliefs.spread**2 + _SMALLEST_ERROR**2)
        miss = ((misses * usable[..., None]).sum((0, 1)) + 1e-6) / (usable.sum() + 1e-6)
        return (states, usable), jnp.log(miss).sum()

    _, surprises = jax.lax.scan(forecast, (beliefs.sample, follows), length=HORIZON)
    entropy = jnp.log(beliefs.spread + _SMALLEST_ERROR).sum(-1).mean()
    # Measured against the code's own spread, so that a smaller code earns nothing.
    variation = 0.5 * jnp.log(evidence.code.var((0, 1)) + 1e-3).sum()
    return 0.5 * (surprises[0] + surprises[1:].mean()) - entropy - variation


def outcome_loss(prior: Prior, beliefs: Belief, steps: Steps, factors: Array) -> Array:
    """How badly the state explains the reward and termination."""
    follows = ~steps.first[:, 1:]
    actions = jnp.stack([steps.action[:, :-1], steps.action[:, 1:]], axis=2)
    expect = jax.vmap(jax.vmap(prior.expected_reward))
    rewards = expect(beliefs.sample[:, :-1], actions, factors[:, 1:])
    logits = jax.vmap(jax.vmap(prior.termination_logit))(beliefs.sample[:, 1:])
    losses = optax.huber_loss(rewards, steps.reward[:, 1:])
    losses += optax.sigmoid_binary_cross_entropy(logits, steps.terminated[:, 1:])
    return (losses * follows).mean()


def total_loss(
    model: Model, windows: Steps, settings: Settings, key: PRNGKeyArray, warmth: Array
) -> Array:
    """The loss of a batch of windows. `warmth` rises to 1, and lets the prior learn first."""
    encoder, posterior, prior, source_factors = model
    shape = windows.first.shape
    readings = jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), windows.readings)
    codes, in_view = (rows.reshape(*shape, -1) for rows in jax.vmap(encoder.encode)(readings))
    codes = warmth * codes + (1 - warmth) * jax.lax.stop_gradient(codes)
    evidence = Evidence(codes, in_view, windows.action, windows.reward, windows.first)
    factors = (source_factors - source_factors.mean(0))[windows.domain]
    keys = jax.random.split(key, shape[0])
    beliefs = jax.vmap(partial(infer, posterior))(evidence, factors, keys)

    # Neighbouring frames are nearly alike, so decoding a few of each window is enough.
    shown = jax.tree.map(
        lambda rows: rows[:, 1::4].reshape(-1, *rows.shape[2:]),
        (beliefs.sample[..., : codes.shape[-1]], windows.readings),
    )
    sparsity = prior.sparsity() + encoder.edge_strengths().sum() + jnp.square(factors).mean()
    return (
        encoder.reconstruction_loss(*shown)
        + outcome_loss(prior, beliefs, windows, factors)
        + settings.prediction_weight * prediction_loss(prior, beliefs, evidence, factors)
        + settings.sparsity_weight * warmth * sparsity
    )


def train(
    model: Model, steps: Steps, settings: Settings, *, updates: int, key: PRNGKeyArray
) -> tuple[Model, float]:
    """Train every part together. Returns the stage with the least held-out loss, and that loss."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    starts = np.arange(len(steps.first) - WINDOW + 1)
    # Every tenth stretch is held out, and no training window reaches into it.
    stretch = min(200, len(starts) // 10)
    begins_held, ends_held = ((starts + offset) // stretch % 10 == 9 for offset in (0, WINDOW - 1))
    learning = starts[~begins_held & ~ends_held]
    tests = generator.choice(starts[begins_held], (_BURST, WINDOWS))

    steps = jax.device_put(padded(steps))
    moments = _first_moments(model)
    bursts = math.ceil(updates / _BURST)
    progress = np.linspace(0, 1, bursts * _BURST, dtype=np.float32).reshape(bursts, _BURST)
    rates = settings.learning_rate * (0.51 + 0.49 * np.cos(np.pi * progress))
    stages = []
    for burst in track(range(bursts), "learning to see"):
        batches = generator.choice(learning, (_BURST, WINDOWS))
        warmths = np.minimum(progress[burst] / 0.2, 1)
        plan = batches, rates[burst], warmths
        model, moments, _ = _descend(model, moments, steps, settings, plan, key)
        if (bursts - 1 - burst) % _BURSTS_PER_STAGE == 0:
            # Descending at a rate of zero gives the loss with no second program to compile.
            still = tests, np.zeros_like(warmths), np.ones_like(warmths)
            losses = _descend(model, moments, steps, settings, still, key)[2]
            stages.append((np.mean(np.asarray(losses)), model))
    finite = [stage for stage in stages if np.isfinite(stage[0])]
    if not finite:
        raise DivergedError("learning to see diverged: its loss is no longer finite")
    loss, model = min(finite, key=lambda stage: stage[0])
    return model, float(loss)


def padded(steps: PyTree) -> PyTree:
    """The steps with zeros after them, so that records of like length share compiled programs."""

    def pad(rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, [(0, -len(rows) % 4096)] + [(0, 0)] * (rows.ndim - 1))

    return jax.tree.map(pad, steps)


@jax.jit
def estimate_factors(posterior: Posterior, prior: Prior, evidence: Evidence) -> Array:
    """The theta that best predicts one run of steps, with all else frozen."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, 100))
    windows = jax.tree.map(lambda rows: rows[None], evidence)

    def loss(estimate: Array) -> Array:
        factors = jnp.broadcast_to(estimate, (len(evidence.first), len(estimate)))
        beliefs = infer(posterior, evidence, factors, jax.random.key(0))
        beliefs = jax.tree.map(lambda rows: rows[None], beliefs)
        return prediction_loss(prior, beliefs, windows, factors[None]) + 0.01 * estimate @ estimate

    def descend(carry: tuple, _: None) -> tuple[tuple, None]:
        estimate, moments = carry
        change, moments = optimiser.update(jax.grad(loss)(estimate), moments)
        return (estimate + change, moments), None

    start = jnp.zeros(prior.transition.bias.shape[1] - 1)
    return jax.lax.scan(descend, (start, optimiser.init(start)), length=100)[0][0]


@jax.jit
def _first_moments(model: Model) -> optax.OptState:
    return _OPTIMISER.init(ravel_pytree(model)[0])


@jax.jit
def _descend(
    model: Model,
    moments: optax.OptState,
    steps: Steps,
    settings: Settings,
    plan: tuple,
    key: PRNGKeyArray,
) -> tuple[Model, optax.OptState, Array]:
    """One update for each row of `plan`: its windows' starts, its learning rate and its warmth."""
    weights, as_model = ravel_pytree(model)
    # The filters start at their least-squares values, and theta has far to go.
    speeds = np.repeat(
        np.array([1, 0.2, 1, 5], np.float32), [optax.tree.size(part) for part in model]
    )

    def loss(weights: Array, starts: Array, warmth: Array) -> Array:
        windows = jax.tree.map(lambda rows: rows[starts[:, None] + np.arange(WINDOW)], steps)
        windows = windows._replace(first=windows.first | (np.arange(WINDOW) == 0))
        own_key = jax.random.fold_in(key, starts[0])
        return total_loss(as_model(weights), windows, settings, own_key, warmth)

    def update(carry: tuple, row: tuple) -> tuple[tuple, Array]:
        (weights, moments), (starts, rate, warmth) = carry, row
        value, gradient = jax.value_and_grad(loss)(weights, starts, warmth)
        change, moments = _OPTIMISER.update(gradient, moments)
        return (weights - rate * speeds * change, moments), value

    (weights, moments), losses = jax.lax.scan(update, (weights, moments), plan)
    return as_model(weights), moments, losses
