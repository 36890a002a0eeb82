"""A feature extractor that shows an episode's latest transitions beside the present state."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._storage import stored
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.methods.warm_up import WarmUp
from shiftrl.perception.features import Context, StateFeatures


@final
@stored("recent-transitions")
class RecentTransitions(FeatureExtractor):
    """The features of `present`, then the last `window` transitions, oldest first.

    A transition is its state, its action one-hot, its reward, the change in state, and the change
    in reward since the step before. All are standardised; before the episode's start they are zero.
    """

    present: StateFeatures
    reward_centre: Float[np.ndarray, ""]
    reward_gain: Float[np.ndarray, ""]
    change_gain: Float[np.ndarray, " states+1"]
    actions: int = eqx.field(static=True)
    window: int = eqx.field(static=True)
    limit: float = eqx.field(static=True, default=8.0)

    @classmethod
    def of(cls, warm_up: WarmUp, window: int) -> "RecentTransitions":
        extractor, logs = warm_up.extractor, warm_up.dataset.states.values()
        rewards = [np.asarray(log.rewards) for log in logs]
        scaled = extractor.standardised
        windows = (extractor.window.over(log.thinned(10_000)) for log in logs)
        moves = np.concatenate([scaled(after) - scaled(before) for before, after, _ in windows])
        centre, gain = np.concatenate(rewards).mean(), _gain(np.concatenate(rewards))
        reward_moves = np.concatenate([np.diff(earned) for earned in rewards])
        change_gain = np.append(_gain(moves), _gain(reward_moves * gain))
        centre, gain, change_gain = (
            np.array(one, np.float32) for one in (centre, gain, change_gain)
        )
        return cls(extractor, centre, gain, change_gain, warm_up.preprocessor.actions.count, window)

    @property
    def width(self) -> int:
        """The size of one transition."""
        return 2 * len(self.change_gain) + self.actions

    def blank(self) -> PyTree:
        last = np.zeros(len(self.change_gain), np.float32)
        return self.present.blank(), last, np.zeros((self.window, self.width), np.float32)

    def __call__(self, memory: PyTree, step: Step, context: Context) -> tuple[PyTree, Array]:
        inner, last, past = memory
        inner, present = self.present(inner, step, context)
        states = len(last) - 1
        now = jnp.append(present[:states], (step.reward - self.reward_centre) * self.reward_gain)
        change = jnp.clip((now - last) * self.change_gain, -self.limit, self.limit)
        follows_a_reward = past[-1, states : states + self.actions].sum()
        action = jax.nn.one_hot(step.action, self.actions)
        latest = [last[:-1], action, now[-1:], change[:-1], change[-1:] * follows_a_reward]
        past = jnp.concatenate([past[1:], jnp.concatenate(latest)[None]]) * ~step.first
        return (inner, now, past), jnp.concatenate([present, past.ravel()])


def _gain(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(np.ptp(values, 0) > 0, values.std(0, dtype=float), np.inf)
