"""The yardstick: a policy trained in the target itself."""

from dataclasses import dataclass
from typing import ClassVar, final

from shiftrl._storage import stored
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.data.domain import Domain
from shiftrl.methods.dataset import gather
from shiftrl.methods.method import Method
from shiftrl.methods.trainer import Trainer


@final
@stored("oracle")
@dataclass(kw_only=True, eq=False)
class Oracle(Method):
    """Trains in each target as the other methods do in all the sources together."""

    trains_on_target: ClassVar[bool] = True

    learner: Learner | None = None

    def _fit(self, sources: dict[str, Domain]) -> None:
        """The oracle learns nothing from the sources."""

    def _adapt(self, target: Domain) -> Policy:
        domains = {"target": target}
        dataset = gather(domains, self.perception, self.seed)
        trainer = Trainer.of(domains, dataset, self.learner, self.steps, self.seed)
        policy, self.curve = trainer.blind(dataset)
        return policy
