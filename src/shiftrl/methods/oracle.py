"""The yardstick: a policy trained in the target itself."""

from dataclasses import dataclass
from typing import ClassVar, final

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
class Oracle(Method):
    """Spends on each target all the steps that other methods spend on the sources together."""

    trains_on_target: ClassVar[bool] = True

    learner: Learner | None = None

    def _fit(self, sources: dict[str, Domain]) -> None:
        """The oracle learns nothing from the sources."""

    def _adapt(self, target: Domain) -> Policy:
        domains = {"target": target}
        seen = survey(domains, self.perception, self.seed)
        done = train_blind(simulated(domains), self.learner, seen, self.steps, self.seed)
        self.curve = done.trained.curve
        return done.policy()
