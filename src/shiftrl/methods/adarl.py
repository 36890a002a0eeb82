"""AdaRL (Huang, Feng, Lu, Magliacane and Zhang, ICLR 2022)."""

from dataclasses import dataclass, field, replace
from typing import final

import equinox as eqx
import numpy as np
from jaxtyping import Float, PyTree

from shiftrl._errors import InputError
from shiftrl._progress import shown_on_terminal
from shiftrl._storage import stored
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.data.domain import Domain, DomainLike, simulated
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.method import Method
from shiftrl.methods.planning import plan_for
from shiftrl.methods.rounds import (
    FACTOR_SLOTS,
    Plan,
    Round,
    default_learner,
    first_round,
    second_round,
)
from shiftrl.methods.skill import Skill
from shiftrl.methods.survey import Context, StateView, Survey, draw, survey
from shiftrl.model.explanation import Explanation
from shiftrl.model.model import Model, fit_model, sketch_factors
from shiftrl.model.perception import ObservedStates
from shiftrl.model.verdict import Verdict, read_domain

REMEMBERED_ROWS = 4000
SETBACK = 0.25
"""The share of the range of returns by which the second round may trail the first."""


@final
@stored
class AdaptedPolicy(Policy):
    """A policy for one domain, with the estimate that it rests on and whether to trust it.

    `change_factors` is θ on the axes of the agent's explanation, and `uncertainty` its standard
    error. `value_at_risk` estimates the discounted return lost to a wrong model; it is no bound.
    """

    change_factors: Float[np.ndarray, " factors"]
    uncertainty: Float[np.ndarray, " factors"]
    value_at_risk: float
    verdict_name: str = eqx.field(static=True)
    reason: str = eqx.field(static=True)

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.verdict_name)


@final
@stored
@dataclass(kw_only=True, eq=False)
class AdaRL(Method):
    """Learns what changes between domains, and one policy over (s_min, θ_min) for all of them.

    Without `masks` every cause reaches every effect, which is the paper's AdaRL*. `imagination`
    is the number of imagined steps for each real one, in domains around the sources.
    """

    learner: Learner | None = None
    masks: bool = True
    imagination: float = 1.0
    skills: list[Skill] = field(init=False, repr=False)
    remembered: dict[str, Trajectories] = field(init=False, repr=False)

    @property
    def explanation(self) -> Explanation:
        """What changed between the sources, and where."""
        self._require_fitted()
        return self.skills[-1].model.explanation

    def adapt(self, target: DomainLike) -> AdaptedPolicy:
        """Estimate the target's change factors from its log, or from 50 random steps in it.

        Nothing is trained, and the agent does not change.
        """
        domain = self._as_target(target)
        return self._adapt(domain).seeing(domain.observation_shape)

    def extend(self, name: str, target: DomainLike, steps: int | None = None) -> AdaptedPolicy:
        """Keep learning in `target` from the adapted policy, and add it as the source `name`.

        The old sources' environments are not needed. Domains nearest to them keep their policy.
        """
        domain = self._as_target(target)
        if name in self.explanation.domains:
            raise InputError(f"the agent already has a source named {name!r}")
        domains = simulated({name: domain})
        learner = self.learner or default_learner(self.interface)
        steps = steps or self.steps or learner.steps
        with shown_on_terminal():
            latest = self.skills[-1]
            seen = survey(domains, latest.view.perception, self.seed)
            start = self._policy(seen.states[name], seen.observation_factors[name])
            states = self.remembered | seen.states
            seen = replace(seen, states=states, reward_scale=latest.reward_scale)
            assert isinstance(start.view, StateView)
            plan = Plan(start.view, dict.fromkeys(states, start.context.change_factors))
            first = first_round(domains, learner, seen, plan, steps, self.seed, start.network)
            self.skills = [*self.skills, self._finish(first, steps)]
        policy = self._policy(self.remembered[name], seen.observation_factors[name])
        return policy.seeing(domain.observation_shape)

    def _fit(self, sources: dict[str, Domain]) -> None:
        seen = survey(sources, self.perception, self.seed)
        learner = self.learner or default_learner(seen.interface)
        steps = self.steps or learner.steps
        sketch = sketch_factors(seen.states, self.seed)
        slots = {name: np.pad(row, (0, FACTOR_SLOTS - len(row))) for name, row in sketch.items()}
        plan = Plan(seen.view(), slots)
        first = first_round(simulated(sources), learner, seen, plan, steps, self.seed)
        self.skills = [self._finish(first, steps)]

    def _finish(self, first: Round, steps: int) -> Skill:
        """Refit the model on the first policy's data, and train the policy on what it finds."""
        imagined_envs = round(self.imagination * first.learner.envs)
        model = self._model_of(first.survey)
        plan = plan_for(model, first.survey, model.visible_states, imagined_envs)
        done = second_round(first, plan, steps, self.seed)

        setback = first.trained.score - done.trained.score
        spread = np.ptp(done.trained.curve.returns.mean(1))
        if not model.visible_states.all() and setback > SETBACK * spread:
            # A needed state was dropped. This policy's failures now show what it was needed for.
            first = replace(first, survey=done.recorded(steps, self.seed + 4).survey)
            model = self._model_of(first.survey)
            everything = np.ones_like(model.visible_states)
            plan = plan_for(model, first.survey, everything, imagined_envs)
            done = second_round(first, plan, steps, self.seed)

        self.curve, self.remembered = done.trained.curve, _sample(done.survey)
        return Skill.of(model, done)

    def _model_of(self, seen: Survey) -> Model:
        kept = seen.perception.colliding_states
        inferred = not isinstance(seen.perception, ObservedStates)
        return fit_model(seen.states, self.seed, self.masks, kept=kept, inferred=inferred)

    def _adapt(self, target: Domain) -> AdaptedPolicy:
        data, perception = draw(target, self.interface, self.seed), self.skills[-1].view.perception
        observation_factors = perception.calibrate(data)
        return self._policy(perception.states(data, observation_factors), observation_factors)

    def _policy(self, states: Trajectories, observation_factors: PyTree) -> AdaptedPolicy:
        if len(states) == 0:
            raise InputError("the log's episodes are too short to infer a state from")
        skill = self.skills[-1]
        blur = skill.view.perception.blur(observation_factors)
        reading = own_reading = read_domain(skill.model, states, blur)
        nearest = self._nearest_source(reading.change_factors)
        skill = next(each for each in self.skills if nearest in each.model.explanation.domains)
        if skill is not self.skills[-1]:
            own_reading = read_domain(skill.model, states)
        doubt = skill.view.perception.doubt(observation_factors)
        if doubt is not None:  # States that are misread say nothing of the mechanisms.
            verdict = Verdict.UNEXPLAINED if doubt.unexplained else Verdict.UNCERTAIN
            reading = replace(reading, verdict=verdict, reason=doubt.reason)
        return AdaptedPolicy(
            interface=self.interface,
            view=skill.view,
            context=Context(observation_factors, skill.slots(own_reading)),
            network=skill.network,
            change_factors=reading.change_factors,
            uncertainty=reading.uncertainty,
            value_at_risk=skill.value_at_risk(own_reading, states),
            verdict_name=reading.verdict.value,
            reason=reading.reason,
        )

    def _nearest_source(self, factors: np.ndarray) -> str:
        model = self.skills[-1].model
        sources, axes = model.explanation.change_factors, model.calibration.axes
        weight = axes.importance * axes.minimal
        return min(
            sources, key=lambda name: float(np.sum((weight * (sources[name] - factors)) ** 2))
        )


def _sample(seen: Survey) -> dict[str, Trajectories]:
    """Enough of each source to refit the model when another is added."""
    return {
        name: replace(data.thinned(REMEMBERED_ROWS), observation_space=None, action_space=None)
        for name, data in seen.states.items()
    }
