"""How every rival method begins: with the states, and their scale, that the other methods have.

Random play does not reach all the states that a good policy meets. A small share of the steps
therefore warms up a policy that is told its domain, whose data set the scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np

from shiftrl._errors import InputError
from shiftrl.control.features import FeatureExtractor
from shiftrl.control.learner import Learner
from shiftrl.control.pqn import PQN
from shiftrl.control.training import LearningCurve, Trained, train
from shiftrl.data.domain import Domain, SimulatedDomain, simulated
from shiftrl.data.spaces import MAX_ACTIONS, DiscreteActions
from shiftrl.methods.budget import Budget, Settings
from shiftrl.methods.conditioning import FACTOR_SLOTS, Conditioning
from shiftrl.methods.dataset import Dataset, gather
from shiftrl.methods.method import Method
from shiftrl.methods.targets import Preprocessor
from shiftrl.methods.trainer import WARM_UP, Stage, Trainer
from shiftrl.perception.features import Context, StateFeatures

SHARE = 0.1


@final
@dataclass(frozen=True)
class WarmUp:
    """The first policy and its data, the steps that it spent and the steps that are left."""

    trainer: Trainer
    stage: Stage
    dataset: Dataset
    preprocessor: Preprocessor
    spent: int
    left: int

    @property
    def domains(self) -> list[SimulatedDomain]:
        return self.trainer.members

    @property
    def budget(self) -> Budget | None:
        return self.trainer.budget

    @property
    def extractor(self) -> StateFeatures:
        return self.preprocessor.extractor

    def contexts(self, change_factors: np.ndarray | None = None) -> Context:
        """The domains' contexts. Without `change_factors`, a network reads the states alone."""
        names = list(self.trainer.domains)
        rows = np.zeros((len(names), 0)) if change_factors is None else change_factors
        return self.dataset.contexts(names, rows)

    def learner(self, usual: Settings, parts: int = 1, copies: int = 1) -> Settings:
        """`usual`, suited to any budget, for one of so many equal `parts` of the steps left."""
        return self.budget.learner(usual, self.left // parts, copies) if self.budget else usual

    def train(
        self,
        learner: Learner,
        extractor: FeatureExtractor,
        change_factors: np.ndarray | None = None,
        **start: Any,
    ) -> Trained:
        """Spend the steps that are left on one network for all the domains."""
        seen = extractor, self.contexts(change_factors), self.preprocessor.reward_scale
        start.setdefault("seed", self.trainer.seed + 3)
        trained = train(learner, self.domains, *seen, steps=self.left, **start)
        return trained._replace(curve=self.continued(trained.curve))

    def after(self, steps: int | np.integer) -> "WarmUp":
        """This account once `steps` more are spent."""
        left = min(self.left - int(steps), self.budget.left if self.budget else self.left)
        return replace(self, spent=self.spent + int(steps), left=max(1, left))

    def continued(self, curve: LearningCurve) -> LearningCurve:
        """`curve`, counting the warm-up's steps too."""
        return replace(curve, steps=curve.steps + self.spent)


def warm_up_for(
    method: Method,
    sources: Mapping[str, Domain],
    learner: Learner | None = None,
    pooled: bool = False,
) -> WarmUp:
    """Warm up on a share of the steps. If `pooled`, all domains are perceived alike."""
    domains = simulated(sources)
    actions = next(iter(domains.values())).interface.actions
    if not isinstance(actions, DiscreteActions) or actions.count > MAX_ACTIONS:
        raise InputError(
            f"{type(method).__name__} needs discrete actions, with at most {MAX_ACTIONS} "
            f"combinations; got {actions}"
        )

    budget = Budget.of(method.samples, sources)
    dataset = gather(sources, method.perception, method.seed, budget=budget)
    common = dataset.perception.common_factors(list(dataset.observation_factors.values()))
    dataset = dataset.pooled() if pooled else dataset
    rng = np.random.default_rng(method.seed)
    labels = {name: rng.normal(0, 0.5, FACTOR_SLOTS) for name in dataset.states}
    learner = learner or PQN()
    steps = method.steps or learner.steps
    if budget is not None:
        steps = min(method.steps or budget.left, budget.left)
    own = max(1, round(SHARE * steps / WARM_UP))
    trainer = Trainer(domains, PQN(), learner, own, method.seed, budget)
    stage = trainer.warm_up(dataset, Conditioning(dataset.extractor(), labels))
    dataset = trainer.recorded(stage, dataset, method.seed + 2)

    scale = dataset.reward_scale
    preprocessor = Preprocessor(dataset.interface, actions, dataset.extractor(), common, scale)
    return WarmUp(trainer, stage, dataset, preprocessor, 0, steps).after(stage.curve.steps[-1])


def require_positive(method: Method, *settings: str) -> None:
    for name in settings:
        if not getattr(method, name) > 0:
            raise InputError(f"{name} must be above zero, got {getattr(method, name)}")
