"""A model together with the policy that was trained on its change factors."""

from dataclasses import dataclass, replace
from typing import cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from scipy.spatial.distance import cdist

from shiftrl._storage import stored
from shiftrl.control.behaviour import Dithered
from shiftrl.control.episodes import play
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import Network
from shiftrl.control.streams import CompiledStream
from shiftrl.control.views import Step, View
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.rounds import FACTOR_SLOTS, Plan, Round
from shiftrl.methods.survey import StateView, Survey
from shiftrl.model.factors import TASK
from shiftrl.model.fitting import Fit
from shiftrl.model.imagination import ImaginedDomains, imagined_factors
from shiftrl.model.mechanisms import NOISE_FLOOR
from shiftrl.model.model import Model
from shiftrl.model.verdict import Reading

IMAGINED_DOMAINS = 512
IMAGINED_STARTS = 8192
IMAGINED_HORIZON = 64
VALUED_ROWS = 64
LONGEST_TRIAL = 2000
TIE = 0.01
"""Checkpoints within this share of the range of returns count as equally good."""


@final
@stored
@dataclass(frozen=True)
class Skill:
    """`reach` bounds the change factors that the network has trained on, real or imagined."""

    model: Model
    view: StateView
    network: Network
    reach: Float[np.ndarray, "2 axes"]
    reward_scale: RewardScale
    discount: float

    @classmethod
    def of(cls, model: Model, done: Round) -> "Skill":
        sources, around = _sources(model), _imagined(model)
        if done.plan.imagined is None:
            # The nearest source's dynamics are a safer guess than a θ that the network never saw.
            # Its goal is not: a policy held to that would stop short of one that has moved.
            around = np.where(model.calibration.axes.block == TASK, around, sources[0])
        reach = np.quantile(np.concatenate([sources, around]), [0, 1], axis=0)
        scale, discount = done.survey.reward_scale, done.learner.discount
        return cls(model, done.plan.view, _most_robust(done), reach, scale, discount)

    def slots(self, reading: Reading) -> Float[np.ndarray, " slots"]:
        """What the network reads in the domain of `reading`."""
        return _slots(self.model, np.clip(reading.change_factors, *self.reach))

    def value_at_risk(self, reading: Reading, data: Trajectories) -> float:
        """An estimate of the discounted return that the policy loses to a wrong model.

        The Lipschitz paper bounds the gap in value between two tasks by D_sa / (1 − γ), where D_sa
        is their gap in reward plus γ times their gap in the value of what follows. Here the tasks
        are the target, as `data` show it, and the domain that the policy takes it for.
        """
        usable = np.flatnonzero(data.has_next & ~data.terminations)
        if len(usable) == 0:
            return float("nan")
        data = data[usable[np.linspace(0, len(usable) - 1, VALUED_ROWS).astype(int)]]
        layout, axes = self.model.layout, self.model.calibration.axes
        rows, slots = layout.rows(data), self.slots(reading)

        def predicted(factors: np.ndarray) -> np.ndarray:
            fit = Fit(self.model.fit.mechanisms, axes.raw(factors)[:, None].astype(np.float32))
            return fit.assess(rows)[:2].swapaxes(1, 2)

        def backup(effects: np.ndarray) -> np.ndarray:
            reached, reward = layout.outcome(data.observations, effects)
            values = _value(self.view, self.network, reached.astype(np.float32), slots)
            return reward + self.discount * np.asarray(values) / self.reward_scale.factor

        assumed = np.clip(reading.change_factors, *self.reach)
        mean, noise = predicted(assumed)
        spread = np.sqrt(np.maximum(noise**2 - NOISE_FLOOR**2, 0))
        by_chance = mean + spread * np.random.default_rng(0).normal(size=mean.shape)
        outcomes = (
            np.where(rows.present, rows.effects, mean),
            by_chance,
            predicted(assumed + reading.uncertainty)[0],
        )
        expected = backup(mean)
        seen, chance, doubt = (np.mean((backup(each) - expected) ** 2) for each in outcomes)
        return float(np.sqrt(max(seen - chance, 0) + doubt) / (1 - self.discount))


def plan_for(model: Model, survey: Survey, visible: np.ndarray, imagined_envs: int) -> Plan:
    """Train on (s_min, θ_min), in the real domains and in imagined ones around them."""
    view = survey.view(visible)
    factors = dict(zip(model.explanation.domains, _slots(model, _sources(model)), strict=True))
    # A policy would learn to farm a blurred prize, and then fail wherever it had only imagined.
    trusted = not model.calibration.misses_rare_rewards
    if not (imagined_envs and trusted and model.calibration.axes.minimal.any()):
        return Plan(view, factors)

    states = np.concatenate([data.observations for data in survey.states.values()])
    margin = 0.1 * np.ptp(states, axis=0)
    imagined, actions = _imagined(model), survey.interface.actions
    dynamics = ImaginedDomains(
        layout=model.layout,
        mechanisms=model.fit.mechanisms,
        factors=jnp.asarray(model.calibration.axes.raw(imagined)),
        labels=jnp.asarray(_slots(model, imagined)),
        starts=_starts(survey, anywhere=IMAGINED_STARTS // 2),
        bounds=jnp.asarray([states.min(0) - margin, states.max(0) + margin]),
        actions=actions,
    )
    horizons = np.full(imagined_envs, IMAGINED_HORIZON, np.int32)
    stream = CompiledStream(
        dynamics, _Labelled(view), None, horizons, actions.blank(imagined_envs), shared=True
    )
    return Plan(view, factors, jax.device_put(stream))


def _starts(survey: Survey, anywhere: int) -> Float[Array, "starts states"]:
    """Real states: so many from `anywhere`, and the rest from where episodes began."""
    rng, logs = np.random.default_rng(0), survey.states.values()
    states = np.concatenate([log.observations for log in logs])
    firsts = states[np.concatenate([log.episode_starts for log in logs])]
    chosen = rng.choice(states, anywhere), rng.choice(firsts, IMAGINED_STARTS - anywhere)
    return jnp.asarray(np.concatenate(chosen))


def _most_robust(done: Round) -> Network:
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


def _sources(model: Model) -> Float[np.ndarray, "domains axes"]:
    return np.array(list(model.explanation.change_factors.values()))


def _imagined(model: Model) -> Float[np.ndarray, "domains axes"]:
    return imagined_factors(_sources(model), model.calibration.axes, IMAGINED_DOMAINS)


def _slots(model: Model, factors: np.ndarray) -> Float[np.ndarray, "*batch slots"]:
    """θ_min, with the axes that matter less turned down, since they are estimated worse."""
    axes = model.calibration.axes
    slots = np.zeros((*factors.shape[:-1], FACTOR_SLOTS), np.float32)
    slots[..., : axes.minimal.sum()] = (factors * np.sqrt(axes.importance))[..., axes.minimal]
    return slots


@jax.jit
def _value(view: StateView, network: Network, states: Array, slots: Array) -> Array:
    return network.value(jax.vmap(view.features, (0, None))(states, slots))
