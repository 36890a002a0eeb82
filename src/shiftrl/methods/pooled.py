"""One policy for all domains, which never adapts: the AdaRL paper's Non-t."""

from dataclasses import dataclass, field
from typing import final

from shiftrl._storage import stored
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.data.domain import Domain
from shiftrl.methods.budget import Budget
from shiftrl.methods.dataset import gather
from shiftrl.methods.method import Method
from shiftrl.methods.trainer import Trainer


@final
@stored("pooled")
@dataclass(kw_only=True, eq=False)
class Pooled(Method):
    """Trains on all sources together with no change factors, and draws nothing from the target."""

    learner: Learner | None = None
    policy: Policy = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        budget = Budget.of(self.samples, sources)
        dataset = gather(sources, self.perception, self.seed, budget=budget).pooled()
        trainer = Trainer.of(sources, dataset, self.learner, self.steps, self.seed).within(budget)
        self.policy, self.curve = trainer.blind(dataset)

    def _adapt(self, target: Domain) -> Policy:
        return self.policy
