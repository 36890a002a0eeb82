"""From a fitted model to the training of its policy, in the sources and in imagined domains."""

from dataclasses import replace
from typing import cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.spatial.distance import cdist

from shiftrl.control.behaviour import Dithered
from shiftrl.control.episodes import play
from shiftrl.control.networks import Network
from shiftrl.control.streams import CompiledStream
from shiftrl.control.views import Step, View
from shiftrl.methods.rounds import FACTOR_SLOTS, Plan, Round
from shiftrl.methods.survey import StateView, Survey
from shiftrl.model.factors import TASK
from shiftrl.model.imagination import ImaginedDomains, imagined_factors
from shiftrl.model.model import Model

IMAGINED_DOMAINS = 512
IMAGINED_STARTS = 8192
IMAGINED_HORIZON = 64
LONGEST_TRIAL = 2000
TIE = 0.01
"""Checkpoints within this share of the range of returns count as equally good."""


def plan_for(model: Model, survey: Survey, visible: np.ndarray, imagined_envs: int) -> Plan:
    """Train on (s_min, θ_min), in the real domains and in imagined ones around them."""
    view = survey.view(visible)
    factors = {name: slots_of(model, row) for name, row in model.explanation.change_factors.items()}
    if not (imagined_envs and model.can_imagine and model.calibration.axes.minimal.any()):
        return Plan(view, factors)

    states = np.concatenate([data.observations for data in survey.states.values()])
    margin = 0.1 * np.ptp(states, axis=0)
    imagined, actions = _imagined(model), survey.interface.actions
    dynamics = ImaginedDomains(
        layout=model.layout,
        mechanisms=model.fit.mechanisms,
        factors=jnp.asarray(model.calibration.axes.raw(imagined)),
        labels=jnp.asarray(slots_of(model, imagined)),
        starts=_starts(survey, anywhere=IMAGINED_STARTS // 2),
        bounds=jnp.asarray([states.min(0) - margin, states.max(0) + margin]),
        actions=actions,
    )
    horizons = np.full(imagined_envs, IMAGINED_HORIZON, np.int32)
    stream = CompiledStream(
        dynamics, _Labelled(view), None, horizons, actions.blank(imagined_envs), shared=True
    )
    return Plan(view, factors, jax.device_put(stream))


def reach_of(model: Model, plan: Plan) -> Float[np.ndarray, "2 axes"]:
    """The least and greatest change factors that a network trained under `plan` may be given."""
    sources, around = model.explanation.factor_table, _imagined(model)
    if plan.imagined is None:
        # The nearest source's dynamics are a safer guess than a θ that the network never saw.
        # Its goal is not: a policy held to that would stop short of one that has moved.
        around = np.where(model.calibration.axes.block == TASK, around, sources[0])
    return np.quantile(np.concatenate([sources, around]), [0, 1], axis=0)


def _starts(survey: Survey, anywhere: int) -> Float[Array, "starts states"]:
    """Real states: so many from `anywhere`, and the rest from where episodes began."""
    rng, logs = np.random.default_rng(0), survey.states.values()
    states = np.concatenate([log.observations for log in logs])
    firsts = states[np.concatenate([log.episode_starts for log in logs])]
    chosen = rng.choice(states, anywhere), rng.choice(firsts, IMAGINED_STARTS - anywhere)
    return jnp.asarray(np.concatenate(chosen))


def most_robust(done: Round) -> Network:
    """Of the checkpoints that do about best on the sources, the best far from them."""
    networks, imagined = done.trained.checkpoints, done.plan.imagined
    scores = done.trained.curve.returns.mean(1)
    good = np.flatnonzero(scores[-len(networks) :] >= done.trained.score - TIE * np.ptp(scores))
    if imagined is None or len(good) == 1:
        return done.trained.network

    starts = _starts(done.survey, anywhere=0)
    horizon = min(LONGEST_TRIAL, *(domain.horizon for domain in done.domains.values()))
    dynamics = cast(ImaginedDomains, imagined.dynamics)
    remoteness = cdist(dynamics.labels, list(done.plan.change_factors.values())).min(1)
    remote = np.resize(np.argsort(-remoteness)[: IMAGINED_DOMAINS // 6], IMAGINED_DOMAINS)
    factors, labels = (
        jnp.asarray(np.asarray(each)[remote]) for each in (dynamics.factors, dynamics.labels)
    )
    trials = replace(
        imagined,
        dynamics=replace(dynamics, factors=factors, labels=labels, starts=starts),
        horizons=np.full_like(imagined.horizons, horizon),
    )

    def imagined_score(index: int) -> tuple[float, int]:
        greedy = Dithered(networks[index], 0.0, done.survey.interface.actions)
        return play(trials, greedy, seed=0)[0].mean(), index

    return networks[max(good.tolist(), key=imagined_score)]


@final
class _Labelled(View):
    """The features of an imagined state, which arrives with its own change factors."""

    real: StateView

    def blank(self) -> None:
        return None

    def __call__(self, memory: None, step: Step, context: PyTree) -> tuple[None, Array]:
        states, slots = step.observation[:-FACTOR_SLOTS], step.observation[-FACTOR_SLOTS:]
        return None, self.real.features(states, slots)


def _imagined(model: Model) -> Float[np.ndarray, "domains axes"]:
    sources = model.explanation.factor_table
    return imagined_factors(sources, model.calibration.axes, IMAGINED_DOMAINS)


def slots_of(model: Model, factors: np.ndarray) -> Float[np.ndarray, "*batch slots"]:
    """θ_min, with the axes that matter less turned down, since they are estimated worse."""
    axes = model.calibration.axes
    slots = np.zeros((*factors.shape[:-1], FACTOR_SLOTS), np.float32)
    slots[..., : axes.minimal.sum()] = (factors * np.sqrt(axes.importance))[..., axes.minimal]
    return slots
