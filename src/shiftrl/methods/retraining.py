"""The yardsticks for a stream of tasks: learning each from scratch, and plain fine-tuning."""

from dataclasses import dataclass, field
from typing import final

import jax
import numpy as np

from shiftrl._compilation import single_precision
from shiftrl._storage import stored
from shiftrl.control.learner import RewardScale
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
    reward_scale: RewardScale | None = field(default=None, init=False, repr=False)

    @single_precision
    def learn(self, name: str, task: DomainLike) -> PlainPolicy:
        domains = simulated({name: as_domain(task)})
        budget, last = Budget.of(self.samples, domains), self.policy
        assert budget is not None
        if last is None or self.reward_scale is None or not self.fine_tune:
            dataset = gather(domains, None, self.seed, budget=budget)
            view, self.reward_scale = Conditioning.blind(dataset), dataset.reward_scale
            context = jax.tree.map(lambda rows: rows[0], view.contexts(dataset, [name]))
            start, schedule = (dataset.interface, view.extractor, context, None), (0.0, 1.0)
        else:
            start, schedule = (
                (last.interface, last.view, last.context, last.network),
                (WARM_UP, 1.0),
            )
        interface, extractor, context, network = start
        usual = Trainer(domains, None, None, self.seed).within(budget).first_learner
        trained = train(
            budget.learner(usual, self.samples),
            list(domains.values()),
            extractor,
            jax.tree.map(lambda leaf: np.asarray(leaf)[None], context),
            self.reward_scale,
            steps=budget.left,
            seed=self.seed,
            network=network,
            schedule=schedule,
        )
        self.policy = PlainPolicy(interface, extractor, context, trained.network)
        return self.policy

    def adapt(self, target: DomainLike) -> PlainPolicy | None:
        """The latest policy, whatever the target."""
        return self.policy
