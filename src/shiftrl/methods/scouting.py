"""How every rival method begins: with the states, and their scale, that the other methods have.

Random play does not reach all the states that a good policy meets. A small share of the steps
therefore trains a scout, a policy that is told its domain, whose data set the scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.control.learner import Learner
from shiftrl.control.pqn import PQN
from shiftrl.control.training import LearningCurve
from shiftrl.data.domain import Domain, SimulatedDomain, simulated
from shiftrl.data.spaces import Choices
from shiftrl.methods.method import Method
from shiftrl.methods.rounds import FACTOR_SLOTS, FIRST_ROUND, Plan, Round, first_round
from shiftrl.methods.survey import Context, StateView, survey
from shiftrl.methods.targets import Senses

SCOUT_SHARE = 0.1


@final
@dataclass(frozen=True)
class Scouting:
    """The scout's round, the steps that it spent and the steps that are left."""

    scout: Round
    senses: Senses
    spent: int
    left: int

    @property
    def domains(self) -> list[SimulatedDomain]:
        return list(self.scout.domains.values())

    @property
    def view(self) -> StateView:
        return self.senses.view

    def contexts(self, change_factors: np.ndarray | None = None) -> Context:
        """The domains' contexts. Without `change_factors`, a network reads the states alone."""
        names = list(self.scout.domains)
        rows = np.zeros((len(names), 0)) if change_factors is None else change_factors
        return self.scout.survey.contexts(names, rows)

    def after(self, steps: int | np.integer) -> "Scouting":
        """This account once `steps` more are spent."""
        return replace(self, spent=self.spent + int(steps), left=max(1, self.left - int(steps)))

    def continued(self, curve: LearningCurve) -> LearningCurve:
        """`curve`, counting the scout's steps too."""
        return replace(curve, steps=curve.steps + self.spent)


def scout(
    method: Method,
    sources: Mapping[str, Domain],
    learner: Learner | None = None,
    pooled: bool = False,
) -> Scouting:
    """Train the scout on its share of the steps. If `pooled`, all domains are perceived alike."""
    domains = simulated(sources)
    actions = next(iter(domains.values())).interface.actions
    if not isinstance(actions, Choices):
        raise InputError(f"{type(method).__name__} needs discrete actions, got {actions}")

    seen = survey(sources, method.perception, method.seed)
    common = seen.perception.common_factors(list(seen.observation_factors.values()))
    seen = seen.pooled() if pooled else seen
    rng = np.random.default_rng(method.seed)
    labels = {name: rng.normal(0, 0.5, FACTOR_SLOTS) for name in seen.states}
    learner = learner or PQN()
    steps = method.steps or learner.steps
    plan = Plan(seen.view(), labels)
    done = first_round(
        domains, learner, seen, plan, round(SCOUT_SHARE * steps / FIRST_ROUND), method.seed
    )

    senses = Senses(seen.interface, actions, done.survey.view(), common, seen.reward_scale)
    return Scouting(done, senses, 0, steps).after(done.trained.curve.steps[-1])


def require_positive(method: Method, *settings: str) -> None:
    for name in settings:
        if not getattr(method, name) > 0:
            raise InputError(f"{name} must be above zero, got {getattr(method, name)}")
