"""The policy that `AdaRL.adapt` returns, and the belief about θ that it keeps as it runs."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._storage import stored
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.policy import Policy
from shiftrl.data.spaces import Actions
from shiftrl.methods.conditioned import ConditionedPolicy, Coverage
from shiftrl.methods.conditioning import in_slots
from shiftrl.model.layout import Layout
from shiftrl.model.tracking import Filter
from shiftrl.model.verdict import Reading, Verdict, read_run
from shiftrl.perception.features import Context, StateFeatures

LARGEST = 1e18
"""A signal with no bounds of its own is wild beyond this, where its square would overflow."""


class Memory(NamedTuple):
    """`age` counts the steps since an episode began, and is negative at a missing reading."""

    window: Any
    age: Any
    odds: Any
    strain: Any
    checked: Any


@final
@stored("tracking-features")
class TrackingFeatures(FeatureExtractor):
    """The features of `states`, with a θ that follows the transitions.

    A reading that is NaN or outside `bounds` is replaced by the last good one. The belief then
    rests until the window is clean again, if it is one of the signals that are `needed`.
    """

    takes_gaps: ClassVar[bool] = True

    states: StateFeatures
    layout: Layout
    actions: Actions = eqx.field(static=True)
    filter: Filter
    coverage: Coverage
    to_slots: Float[np.ndarray, "axes slots"]
    bounds: Float[np.ndarray, "2 causes+1"]
    needed: Float[np.ndarray, " causes+1"]

    @classmethod
    def of(
        cls, policy: ConditionedPolicy, actions: Actions, reading: Reading
    ) -> "TrackingFeatures":
        model, (states, acting) = (
            policy.model,
            map(len, (policy.model.layout.states, actions.categories)),
        )
        bounds = model.layout.plausible.clip(-LARGEST, LARGEST)
        # Whatever the logs held, an action of the policy's own is never wild.
        low, high = np.sort([*bounds[:, states:-1], *actions.bounds], axis=0)[[0, -1]]
        bounds[:, states:-1] = low - (high - low), high + (high - low)
        axes = model.calibration.axes
        return cls(
            policy.extractor,
            model.layout,
            actions,
            Filter.of(model, policy.grid, reading.change_factors, reading.uncertainty),
            policy.coverage,
            in_slots(axes.for_policy(np.eye(len(axes.block)))),
            bounds.astype(np.float32),
            np.concatenate([model.visible_states, np.ones(acting), [0]], dtype=np.float32),
        )

    def blank(self) -> Memory:
        window = self.layout.cause_centre[: self.layout.window.size].astype(np.float32)
        nothing = np.float32(0)
        return Memory(window, nothing, self.filter.prior, self.filter.no_strain(), nothing)

    def for_export(self) -> "TrackingFeatures":
        return replace(self, filter=self.filter.unwatched())

    def __call__(self, memory: Memory, step: Step, context: Context) -> tuple[Memory, Array]:
        layout, before, count = self.layout, memory.window, len(self.layout.states)
        given = [step.observation, self.actions.in_units(step.action), step.reward[None]]
        readings = jnp.concatenate(given)
        good = (readings >= self.bounds[0]) & (readings <= self.bounds[1])
        usual = np.append(self.actions.bounds.mean(0), 0).astype(np.float32)
        readings = jnp.where(good, readings, jnp.concatenate([before[:count], usual]))
        state, action, reward = readings[:count], readings[count:-1], readings[-1:]

        window = self.states.advance(before, action, state, step.first)
        age = jnp.where(step.first, 0, jnp.maximum(memory.age, -1) + 1)
        age = jnp.where(jnp.where(good, 0, self.needed).max() > 0, -1, age)
        usable = age > layout.window.length

        odds, strain, columns = memory.odds, memory.strain, self.filter.mechanisms.columns
        if len(columns):
            effects = jnp.concatenate([state - layout.extrapolated(before), reward])
            effects = (effects - layout.effect_centre[:-1]) / layout.effect_scale[:-1]
            paid = good[-1:] if layout.unpaid is None else good[-1:] & (reward != layout.unpaid)
            present = usable & (paid | (columns < count))
            causes = layout.inputs(before, action)
            odds, strain = self.filter.update(odds, strain, causes, effects[columns], present)
        slots = context.change_factors
        if len(self.filter.prior):
            slots = self.coverage(self.filter.mean(odds) @ self.to_slots)
        memory = Memory(window, age, odds, strain, memory.checked + usable)
        return memory, self.states.features(window, slots)


@final
@dataclass(frozen=True)
class Belief:
    """What a running policy holds about its domain. The fields are as in `AdaptedPolicy`."""

    verdict: Verdict
    reason: str
    change_factors: Float[np.ndarray, " factors"]
    uncertainty: Float[np.ndarray, " factors"]
    expected_return: tuple[float, float]


@final
@stored("adapted-policy")
class AdaptedPolicy(Policy):
    """A policy for one domain, with the estimate that it starts from and whether to trust it.

    `change_factors` is θ on the axes of the agent's explanation, and `uncertainty` its standard
    error. `expected_return` is a 90% interval for the mean return of 30 episodes there.
    `value_at_risk` is how far its lower end lies below what the right θ would earn.
    `source` is what judges it as it runs, and None if its θ is fixed.
    """

    change_factors: Float[np.ndarray, " factors"]
    uncertainty: Float[np.ndarray, " factors"]
    expected_return: tuple[float, float]
    value_at_risk: float
    verdict_name: str = eqx.field(static=True)
    reason: str = eqx.field(static=True)
    source: ConditionedPolicy | None = eqx.field(repr=False)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.verdict_name)

    def belief(self, state: PyTree) -> Any:
        """The `Belief` as of the `state` that `predict` returned; for a batch, a list of them."""
        if state is None:
            return self._belief(None)
        memory, actions = jax.device_get(state)
        rows = [jax.tree.map(lambda leaf, n=n: leaf[n], memory) for n in range(len(actions))]
        return self._belief(rows[0]) if len(rows) == 1 else list(map(self._belief, rows))

    def _belief(self, memory: Memory | None) -> Belief:
        start = self.change_factors, self.uncertainty, self.expected_return
        first, source = Belief(self.verdict, self.reason, *start), self.source
        if memory is None or source is None or not isinstance(self.view, TrackingFeatures):
            return first
        tracker, model = self.view.filter, source.model
        mean, spread = tracker.moments(memory.odds)
        live = mean, np.hypot(spread, model.calibration.usual_error)
        strained = tracker.misfitting(memory.strain)
        reading = read_run(model, source.criteria, *live, memory.checked, memory.age < 0, strained)
        if reading is None or self.verdict == Verdict.UNEXPLAINED:
            return replace(first, change_factors=live[0], uncertainty=live[1])
        judged = source.judge(reading, roughly=True)
        return Belief(judged.reading.verdict, judged.reading.reason, *live, judged.expected_return)
