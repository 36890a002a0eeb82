"""What a policy's network reads: a window of standardised states, and change factors."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._storage import stored
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.data.spaces import Actions
from shiftrl.model.window import Vector, Window
from shiftrl.perception.base import Gaps, Perception


@final
@stored("context")
class Context(eqx.Module):
    """What is fixed within a domain: θ_o for perception, and the vector that the network reads."""

    observation_factors: PyTree
    change_factors: Float[np.ndarray, "*domains slots"]


@final
@stored("state-features")
class StateFeatures(FeatureExtractor):
    """The window, any `gaps`, then the context's change factors. A column of zero gain is hidden.

    Before an episode, the action was `idle`. That and `actions` may be None if the window has no
    history. Standardised values are cut at `limit`.
    """

    perception: Perception
    window: Window = eqx.field(static=True)
    actions: Actions | None = eqx.field(static=True)
    centre: Float[np.ndarray, " columns"]
    gain: Float[np.ndarray, " columns"]
    idle: Float[np.ndarray, " actions"] | None
    limit: float = eqx.field(static=True, default=100.0)
    gaps: Gaps | None = None

    @property
    def size(self) -> int:
        """The features that come before the change factors."""
        return len(self.centre) + (len(self.gaps.offsets) if self.gaps else 0)

    def blank(self) -> PyTree:
        inner = self.perception.blank()
        return (inner, np.zeros(len(self.centre), np.float32)) if self.window.length else inner

    def __call__(self, memory: PyTree, step: Step, context: Context) -> tuple[PyTree, Array]:
        inner, before = memory if self.window.length else (memory, None)
        inner, state = self.perception(inner, step, context.observation_factors)
        if before is None or self.actions is None:
            return inner, self.features(self.window.present(state), context.change_factors)
        window = self.advance(before, self.actions.in_units(step.action), state, step.first)
        return (inner, window), self.features(window, context.change_factors)

    def advance(self, before: Array, action: Array, state: Array, first: Array) -> Array:
        fresh = self.window.begin(state, self.idle)
        return jnp.where(first, fresh, self.window.advance(before, action, state))

    def features(self, window: Vector, change_factors: Vector) -> Vector:
        """`window` may be a longer one than this extractor's own."""
        return jnp.concatenate([self.standardised(window), change_factors], axis=-1)

    def standardised(self, window: Vector) -> Vector:
        """The features without the change factors, in NumPy or JAX as `window` is."""
        standard = (window[..., : len(self.centre)] - self.centre) * self.gain
        standard, xp = standard.clip(-self.limit, self.limit), standard.__array_namespace__()
        return xp.concat([standard, self.gaps(window)], axis=-1) if self.gaps else standard
