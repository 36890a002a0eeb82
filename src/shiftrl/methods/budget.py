"""A limit on all that a method draws from its simulators, and how it is shared out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, final

from shiftrl._errors import InputError
from shiftrl.control.learner import Learner
from shiftrl.data.domain import Domain, SimulatedDomain, simulated

FEWEST_EACH = 500

Settings = TypeVar("Settings", bound=Learner)


@final
@dataclass(frozen=True)
class Budget:
    """So many `samples` from all the `domains` together, beyond those `drawn` before.

    Attributes:
        random_share: The share for random play, up to `most_random` steps. Little will do where
            it only sets the states' scale.
        replay_ratio: The most gradient steps that a learner makes for each sample.
        effort: The most that it makes in all, as a multiple of its usual number.
    """

    samples: int
    domains: list[SimulatedDomain]
    drawn: int
    random_share: float
    most_random: int = 10_000
    replay_ratio: float = 1.0
    effort: float = 3.0

    @classmethod
    def of(
        cls, samples: int | None, sources: Mapping[str, Domain], random_share: float = 0.1
    ) -> "Budget | None":
        domains = list(simulated(sources).values())
        if samples is None or not domains:
            return None
        if samples < (least := FEWEST_EACH * len(domains)):
            raise InputError(
                f"samples must be at least {FEWEST_EACH} for each simulator, which is "
                f"{least:,} here; got {samples:,}"
            )
        return cls(samples, domains, sum(domain.samples for domain in domains), random_share)

    @property
    def left(self) -> int:
        return self.samples + self.drawn - sum(domain.samples for domain in self.domains)

    @property
    def random_steps(self) -> int:
        most = max(self.most_random, self.random_share * FEWEST_EACH * len(self.domains))
        return int(min(self.random_share * self.samples, most))

    @property
    def trial_steps(self) -> int:
        """What a method that tries its policy keeps back for that."""
        return int(max(self.samples / 10, min(self.samples / 5, self.most_random)))

    def learner(self, usual: Settings, steps: int, copies: int = 1, imagined: int = 0) -> Settings:
        """`usual` for only so many `steps`. It spends none of them on testing its checkpoints.

        Fewer environments keep the episodes long, down to so many `copies` of each domain. A
        learner with a replay learns more from each step, and from any `imagined` environments.
        """
        share, count = min(steps / usual.steps, 1.0), len(self.domains)
        envs = count * max(math.ceil(share * usual.envs / count), copies)
        changes: dict[str, Any] = {"steps": steps, "envs": envs, "test_episodes": 0}
        if (updates := getattr(usual, "updates", None)) is not None:
            wanted = updates * envs / usual.envs * max(self.effort * usual.steps / steps, 1)
            most = self.replay_ratio * max(envs, imagined) * usual.rollout_length
            changes["updates"] = math.ceil(min(wanted, most))
        return replace(usual, **changes)
