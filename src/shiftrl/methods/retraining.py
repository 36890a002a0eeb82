"""The yardsticks for a stream of tasks: learning each from scratch, and plain fine-tuning."""

from dataclasses import dataclass, field, replace
from typing import final

import jax
import numpy as np

from shiftrl._compilation import entry_point
from shiftrl._storage import stored
from shiftrl.control.learner import Learner, RewardScale
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.training import train
from shiftrl.data.domain import DomainLike, as_domain, simulated
from shiftrl.methods.budget import Budget
from shiftrl.methods.conditioning import Conditioning
from shiftrl.methods.dataset import gather
from shiftrl.methods.trainer import WARM_UP, Trainer


@final
@stored("retraining")
@dataclass(kw_only=True, eq=False)
class Retraining:
    """One network, trained for `samples` in each task: anew, or from the last if `fine_tune`."""

    seed: int = 0
    samples: int
    fine_tune: bool = False
    policy: PlainPolicy | None = field(default=None, init=False, repr=False)
    learner: Learner | None = field(default=None, init=False, repr=False)
    reward_scale: RewardScale = field(default_factory=RewardScale, init=False, repr=False)

    @entry_point
    def learn(self, name: str, task: DomainLike) -> PlainPolicy:
        domains = simulated({name: as_domain(task)})
        budget = Budget.of(self.samples, domains)
        assert budget is not None
        last, usual = self.policy if self.fine_tune else None, self.learner
        if last is None or usual is None:
            dataset = gather(domains, None, self.seed, budget=budget)
            last = Conditioning.blind(dataset).policy(dataset, name, None)
            usual = Trainer.of(domains, dataset, None, None, self.seed).within(budget).first_learner
            self.learner, self.reward_scale = usual, dataset.reward_scale
        trained = train(
            budget.learner(usual, self.samples),
            list(domains.values()),
            last.view,
            jax.tree.map(lambda leaf: np.asarray(leaf)[None], last.context),
            self.reward_scale,
            steps=budget.left,
            seed=self.seed,
            network=last.network,
            schedule=(0.0 if last.network is None else WARM_UP, 1.0),
        )
        self.policy = replace(last, network=trained.network)
        return self.policy

    def adapt(self, target: DomainLike) -> PlainPolicy | None:
        """The latest policy, whatever the target."""
        return self.policy
