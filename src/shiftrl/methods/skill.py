"""A model together with the policy that was trained on its change factors."""

from dataclasses import dataclass
from typing import final

import jax
import numpy as np
from jaxtyping import Array, Float

from shiftrl._storage import stored
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import Network
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.planning import most_robust, reach_of, slots_of
from shiftrl.methods.rounds import Round
from shiftrl.methods.survey import StateView
from shiftrl.model.fitting import Fit
from shiftrl.model.mechanisms import above_floor
from shiftrl.model.model import Model
from shiftrl.model.verdict import Reading

VALUED_ROWS = 64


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
    imagined: bool = True
    """Whether the network has trained between the sources too."""

    @classmethod
    def of(cls, model: Model, done: Round) -> "Skill":
        network, reach = most_robust(done), reach_of(model, done.plan)
        scale, discount = done.survey.reward_scale, done.learner.discount
        return cls(
            model, done.plan.view, network, reach, scale, discount, done.plan.imagined is not None
        )

    def slots(self, reading: Reading) -> Float[np.ndarray, " slots"]:
        """What the network reads in the domain of `reading`."""
        return slots_of(self.model, self._assumed(reading))

    def _assumed(self, reading: Reading) -> Float[np.ndarray, " axes"]:
        """The estimate within reach, or a source's factors if they are as likely and safer."""
        factors = np.clip(reading.change_factors, *self.reach)
        if self.imagined:
            return factors
        sources, minimal = self.model.explanation.factor_table, self.model.calibration.axes.minimal
        gaps = np.max(minimal * np.abs(sources - factors) / reading.uncertainty, axis=1, initial=0)
        return np.where(minimal & (gaps.min() <= 1), sources[gaps.argmin()], factors)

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

        assumed = self._assumed(reading)
        mean, noise = predicted(assumed)
        by_chance = mean + above_floor(noise) * np.random.default_rng(0).normal(size=mean.shape)
        doubted = predicted(assumed + reading.uncertainty)[0]
        outcomes = (
            np.where(rows.present, each, mean) for each in (rows.effects, by_chance, doubted)
        )
        expected = backup(mean)
        seen, chance, doubt = (np.mean((backup(each) - expected) ** 2) for each in outcomes)
        return float(np.sqrt(max(seen - chance, 0) + doubt) / (1 - self.discount))


@jax.jit
def _value(view: StateView, network: Network, states: Array, slots: Array) -> Array:
    return network.value(jax.vmap(view.features, (0, None))(states, slots))
