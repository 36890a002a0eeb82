"""A pooled policy that sees its recent transitions, and so can tell its domain as it acts."""

from dataclasses import dataclass, field
from typing import final

from shiftrl._storage import stored
from shiftrl.control.dqn import DQN
from shiftrl.control.learner import Learner
from shiftrl.control.policy import Policy
from shiftrl.control.training import train
from shiftrl.data.domain import Domain
from shiftrl.methods.method import Method
from shiftrl.methods.recall import RecallView
from shiftrl.methods.scouting import require_positive, scout


@final
@stored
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
        scouting = scout(self, sources, self.learner, pooled=True)
        senses, view = scouting.senses, RecallView.of(scouting, self.window)
        trained = train(
            self.learner or DQN(learning_rate=2e-3),
            scouting.domains,
            view,
            scouting.contexts(),
            senses.reward_scale,
            steps=scouting.left,
            seed=self.seed + 3,
        )
        self.policy = senses.policy(view, senses.context(), trained.network)
        self.curve = scouting.continued(trained.curve)

    def _adapt(self, target: Domain) -> Policy:
        return self.policy
