"""A pooled policy that sees its recent transitions, and so can tell its domain as it acts."""

from dataclasses import dataclass, field
from typing import final

from shiftrl._storage import stored
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.data.domain import Domain
from shiftrl.methods.method import Method
from shiftrl.methods.recall import RecentTransitions
from shiftrl.methods.trainer import THRIFTY
from shiftrl.methods.warm_up import require_positive, warm_up_for


@final
@stored("history")
@dataclass(kw_only=True, eq=False)
class History(Method):
    """Reads the last `window` transitions of its episode, and draws nothing from the target.

    Its policy needs `state` and `reward` in each call of `predict`.
    """

    window: int = 4
    learner: Learner | None = None
    policy: Policy = field(init=False, repr=False)

    def _fit(self, sources: dict[str, Domain]) -> None:
        require_positive(self, "window")
        warm_up = warm_up_for(self, sources, self.learner, pooled=True)
        preprocessor, extractor = warm_up.preprocessor, RecentTransitions.of(warm_up, self.window)
        trained = warm_up.train(warm_up.learner(self.learner or THRIFTY), extractor)
        self.policy = preprocessor.policy(extractor, preprocessor.context(), trained.network)
        self.curve = trained.curve

    def _adapt(self, target: Domain) -> Policy:
        return self.policy
