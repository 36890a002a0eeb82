"""How far the model can be trusted on a policy, by the rows of the logs that it never fitted."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.distance import cdist
from scipy.special import expit

from shiftrl._compilation import quick_jit
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import ROLLOUT, key_of
from shiftrl.control.networks import Network
from shiftrl.control.streams import CompiledStream
from shiftrl.methods.conditioned import ConditionedPolicy
from shiftrl.methods.conditioning import in_slots
from shiftrl.model.fitting import Fit, descend
from shiftrl.model.model import Model
from shiftrl.model.table import TRAINING, Table

HELD_OUT_ROWS, VISITS = 8192, 4096
NEIGHBOURS = 5

UNSEEN_ERROR = 0.045
"""In spreads of the reward. A steady policy repeats an error that no row shows, at every step."""

LEAST_FREEDOM = 0.1
"""The share of an action's spread that must not follow from the other causes."""

CLONING_STEPS = 1000


def model_error(
    policy: ConditionedPolicy, table: Table, stream: CompiledStream
) -> tuple[float, float]:
    """What a step really earns above the model's word for it, and how uncertain that is.

    By the simulation lemma it is the mean gap, on the policy's own path, between the value of
    what happened and of what the model foretold. The held-out rows nearest that path stand for it.
    """
    rng = np.random.default_rng(0)
    usable = (table.part != TRAINING) & table.rows.present[:, :-2].any(1)
    rows = rng.permutation(np.flatnonzero(usable))[:HELD_OUT_ROWS]
    domains = table.domain_of_row[rows]
    places, gaps = _value_gaps(policy, table, rows)
    visited, sources = _visits(policy, stream, len(table.domains), rng)
    weights = np.zeros(len(rows))
    for source in np.unique(domains):
        own = np.flatnonzero(domains == source)
        distances = cdist(visited[sources == source], places[own])
        np.add.at(weights, own[np.argsort(distances, axis=1)[:, :NEIGHBOURS]], 1)
    weights /= weights.sum()
    bias = float(weights @ gaps)
    # The rows are only near the path, so the correction is itself in doubt.
    unseen = UNSEEN_ERROR * policy.model.layout.effect_scale[-2]
    return bias, math.hypot(np.linalg.norm(weights * (gaps - bias)), bias / 2, unseen)


def _value_gaps(
    policy: ConditionedPolicy, table: Table, chosen: np.ndarray
) -> tuple[Float[np.ndarray, "rows columns"], Float[np.ndarray, " rows"]]:
    """Each row's place, and its reward and next value less those that the model foretells."""
    model, layout, rows = policy.model, policy.model.layout, table.rows.take(chosen)
    before, actions, domains = table.windows(chosen), table.actions[chosen], rows.domains[0]
    slots = in_slots(model.calibration.axes.for_policy(model.explanation.factor_table))[domains]

    def worth(effects: np.ndarray, ends: np.ndarray) -> np.ndarray:
        reached, reward = layout.outcome(before, effects)
        after = layout.window.advance(before, actions, reached)
        onward = _values(policy.network, policy.extractor.features(after, slots))
        if layout.ending_reward is not None:
            reward += ends * (layout.ending_reward.mean() - reward)
        return (
            reward + policy.discount * (1 - ends) * np.asarray(onward) / policy.reward_scale.factor
        )

    mean, noise, _ = model.fit.assess(rows).swapaxes(1, 2)
    modelled = np.append(~model.exogenous, [True, False]) & rows.present
    chance = model.fit.mechanisms.above_floor(noise) * np.random.default_rng(0).normal(
        size=noise.shape
    )
    ends = expit(mean[:, -1]) * model.fit.mechanisms.masks.inputs[-1].any()
    foretold = [np.where(modelled, mean + side * chance, rows.effects) for side in (-1, 1)]
    gaps = (
        worth(rows.effects, rows.effects[:, -1]) - sum(worth(each, ends) for each in foretold) / 2
    )
    return _place(policy, policy.extractor.features(before, slots), actions), gaps


def _visits(
    policy: ConditionedPolicy, stream: CompiledStream, sources: int, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "visits columns"], np.ndarray]:
    """A sample of the places in the first episodes of `stream`, and the source of each."""
    actions = policy.extractor.actions
    assert actions is not None
    run, greedy, rollouts = stream.start(0), EpsilonGreedy(policy.network, 0.0, actions), []
    for index in range(math.ceil(stream.horizons.max() / ROLLOUT)):
        run, rows = stream.rollout(run, greedy, key_of(index), ROLLOUT)
        rollouts.append((np.asarray(rows.features)[:-1], rows.actions, rows.ended))
    features, taken, ended = map(np.concatenate, zip(*rollouts, strict=True))
    steps, envs = rng.choice(np.argwhere(np.cumsum(ended, 0) == ended), VISITS).T
    places = _place(policy, features[steps, envs], actions.in_units(taken[steps, envs]))
    return places, envs % sources


def _place(policy: ConditionedPolicy, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The standardised states and action. A signal's whole past counts as much as its present."""
    layout, size = policy.model.layout, len(policy.extractor.centre)
    lags, acting = layout.window.lags[:size], layout.window.acting
    past = np.where(lags > 0, 1 / max(layout.window.length, 1) ** 0.5, 1)
    taken = layout.inputs(np.zeros((len(actions), size)), actions)[:, acting]
    return np.hstack([np.asarray(features)[:, :size] * past, taken])


@quick_jit
def _values(network: Network, features: Array) -> Array:
    return network.value(features)


def caveat_on(model: Model, table: Table, rng: np.random.Generator) -> str | None:
    """Why a policy that is trained in this model may fare quite otherwise on a machine."""
    layout, found = model.layout, model.explanation
    needed = [*found.needed_states, *layout.effects[-2:]]
    unheard = {*layout.actions} - {cause for effect in needed for cause in found.parents[effect]}
    if bound := _bound_actions(table, rng):
        return (
            f"The logs do not show what {' and '.join(bound)} does: it follows from the other "
            "signals, so its effect cannot be told from theirs. Record a stretch with random "
            "dither or steps added to it, of at least a fifth of its usual spread, and fit again."
        )
    if len(unheard) == len(layout.actions):
        return (
            f"The logs show no effect of {' or '.join(layout.actions)} on the reward. Record "
            "larger and longer steps in it, and check that it is the right column."
        )
    if not model.can_imagine:
        return (
            "The model blurs rare events, such as a contact or a bonus, so returns in it may be "
            "far off. Test the policy before you rely on it, or add a simulator."
        )
    return None


def _bound_actions(table: Table, rng: np.random.Generator) -> list[str]:
    """The actions that networks can foretell from the rest of the window, in every domain."""
    layout, rows, held_out = table.layout, table.rows, table.part != TRAINING
    acting, room = layout.window.acting, len(layout.effects) - 1
    freedom = np.zeros(len(layout.causes))
    # In the effects' place, the actions reuse the compiled program that fitted those.
    for columns in np.split(acting, range(room, len(acting), room)):
        effects, present = np.zeros_like(rows.effects), np.zeros_like(rows.present)
        effects[:, : len(columns)] = rows.causes[0][:, columns]
        present[:, : len(columns)] = rows.present[:, :-2].any(1, keepdims=True)
        causes = rows.causes * ~np.isin(np.arange(rows.causes.shape[-1]), acting)
        posed = replace(table, rows=rows._replace(causes=causes, effects=effects, present=present))
        clone = descend(Fit.free(posed, rng), posed, rng, steps=CLONING_STEPS)
        tested = posed.rows.take(
            np.flatnonzero(held_out & present[:, 0])[:: 1 + len(effects) // HELD_OUT_ROWS]
        )
        errors = (tested.effects - clone.assess(tested)[0].T)[:, : len(columns)]
        np.maximum.at(freedom, layout.cause_of_input[columns], np.sqrt(np.mean(errors**2, axis=0)))
    freedom = freedom[len(layout.states) :]
    return np.array(layout.actions)[freedom < LEAST_FREEDOM].tolist()
