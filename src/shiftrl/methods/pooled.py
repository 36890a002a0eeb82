"""One policy for all domains, which never adapts: the AdaRL paper's Non-t."""

from dataclasses import dataclass, field
from typing import final

from shiftrl._storage import stored
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.data.domain import Domain, simulated
from shiftrl.methods.method import Method
from shiftrl.methods.rounds import train_blind
from shiftrl.methods.survey import survey


@final
@stored
@dataclass(kw_only=True, eq=False)
class Pooled(Method):
    """Trains on all sources together with no change factors, and draws nothing from the target."""

    learner: Learner | None = None
    policy: Policy = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        seen = survey(sources, self.perception, self.seed).pooled()
        done = train_blind(simulated(sources), self.learner, seen, self.steps, self.seed)
        self.policy, self.curve = done.policy(), done.trained.curve

    def _adapt(self, target: Domain) -> Policy:
        return self.policy
