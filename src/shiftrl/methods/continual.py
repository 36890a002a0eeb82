"""One AdaRL agent that meets tasks one after another, starting from none."""

import copy
import os
from dataclasses import dataclass, field
from itertools import compress
from typing import final

import numpy as np
from jaxtyping import Float, PyTree

from shiftrl import _storage
from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl.control.evaluation import evaluate
from shiftrl.data.domain import DomainLike, SimulatedDomain, as_domain, simulated
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.adapted import AdaptedPolicy
from shiftrl.methods.adarl import AdaRL
from shiftrl.methods.budget import FEWEST_EACH
from shiftrl.model.trials import Trials
from shiftrl.model.verdict import Verdict

Returns = Float[np.ndarray, " episodes"]


@final
@_storage.stored("task")
@dataclass(frozen=True)
class Task:
    """A finished task. Its `outcome` is "recognised", "adapted" or "trained".

    `returns` are those of the episodes that checked its policy, which is number `policy` of the
    agent's. `probe` is the short log that it is known by, as states and observation factors.
    """

    name: str
    outcome: str
    samples: int
    returns: Returns
    policy: int
    probe: tuple[Trajectories, PyTree] = field(repr=False)


@final
@_storage.stored("lifelong-adarl")
@dataclass(kw_only=True, eq=False)
class LifelongAdaRL:
    """Adapts to each task, checks the policy there, and trains only if it falls short.

    Attributes:
        samples: The most transitions that training draws from one task.
        first_samples: What its first attempt draws. Each further one draws `growth` times as many.
        tasks: The finished ones.
        agent: The agent within, whose `explanation` says how the trained tasks differ.
        episodes: How many check a policy.
        tolerance: The share of the gain over random actions by which a policy may fall short.
        resolution: Tasks whose θ are this close, beyond their errors, count as the same.
    """

    seed: int = 0
    samples: int = 1_500_000
    first_samples: int = 2000
    growth: int = 2
    episodes: int = 10
    tolerance: float = 0.05
    resolution: float = 0.05
    agent: AdaRL | None = field(default=None, init=False, repr=False)
    tasks: list[Task] = field(default_factory=list, init=False, repr=False)
    places: list[np.ndarray] = field(default_factory=list, init=False, repr=False)

    @entry_point
    def learn(self, name: str, task: DomainLike) -> AdaptedPolicy:
        """Meet `task`, a function that makes its environment. An error changes nothing."""
        domain = as_domain(task)
        if not isinstance(domain, SimulatedDomain):
            raise InputError("a task needs an environment to act in; `adapt` takes a log")
        if not FEWEST_EACH <= self.first_samples <= self.samples or self.growth < 2:
            raise InputError(
                f"first_samples must be from {FEWEST_EACH} to samples, and growth at least 2"
            )
        if any(each.name == name for each in self.tasks):
            raise InputError(f"there is already a task named {name!r}; name each visit anew")
        simulated({name: domain})
        domain.name, agent, drawn, outcome = name, self.agent, domain.samples, None

        if agent is not None:
            probe = agent.probe(domain)
            number, known = self._choice(agent, probe)
            policy = agent.adapted_to(*probe, using=number)
            # With no model of a task, only the ceiling can show that there is no more to learn.
            near = self._nearest(agent, policy)
            best_known = self._at_ceiling(_trials(agent, near.policy), near.returns)
            if policy.verdict != Verdict.UNEXPLAINED or best_known:
                returns = self._check(policy, domain)
                if self._suffices(agent, policy, returns, near):
                    outcome = "recognised" if known else "adapted"
        if agent is None or outcome is None:
            agent, returns = self._train(name, domain)
            outcome, number, probe = "trained", len(agent.policies) - 1, agent.probe(domain)

        tasks = [*self.tasks, Task(name, outcome, domain.samples - drawn, returns, number, probe)]
        # A new model has new axes, so then every task is placed again.
        places = self.places if agent is self.agent else []
        places = places + [_place(agent, each.probe) for each in tasks[len(places) :]]
        self.agent, self.tasks, self.places = agent, tasks, places
        return self.policy(name)

    @entry_point
    def policy(self, name: str) -> AdaptedPolicy:
        """The policy of a finished task. Later tasks never change what it does."""
        task = next((each for each in self.tasks if each.name == name), None)
        if task is None or self.agent is None:
            raise InputError(f"no task is named {name!r}")
        return self.agent.adapted_to(*task.probe, using=task.policy)

    @entry_point
    def adapt(self, target: DomainLike) -> AdaptedPolicy:
        """A policy for `target` from its log or 50 random steps, with no training and no check."""
        if self.agent is None:
            raise InputError("this agent has met no task yet; call learn first")
        probe = self.agent.probe(target)
        return self.agent.adapted_to(*probe, using=self._choice(self.agent, probe)[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to the folder `path`, for `shiftrl.load`."""
        _storage.save(self, path)

    def _choice(self, agent: AdaRL, probe: tuple[Trajectories, PyTree]) -> tuple[int, bool]:
        """The policy of the task that this seems to be, or else the latest; and which it was."""
        reading = agent.read(*probe)
        if reading.verdict != Verdict.UNEXPLAINED:
            factors, errors = np.swapaxes(self.places, 0, 1)
            allowed = 3 * np.hypot(errors, reading.uncertainty) + self.resolution
            minimal = agent.policies[-1].model.calibration.axes.minimal
            close = np.all(minimal * np.abs(factors - reading.change_factors) <= allowed, axis=1)
            if same := list(compress(self.tasks, close)):
                # The same starts checked them all, so the best is the one to come back to.
                best = max(same, key=lambda task: (task.outcome == "trained", task.returns.mean()))
                return best.policy, True
        return len(agent.policies) - 1, False

    def _check(self, policy: AdaptedPolicy, domain: SimulatedDomain) -> Returns:
        """Every check meets the same starts, so that luck does not decide between policies."""
        return evaluate(policy, domain, self.episodes, self.seed).returns

    def _nearest(self, agent: AdaRL, policy: AdaptedPolicy) -> Task:
        """Of the tasks that the agent trained in."""
        name = agent.policies[-1].model.nearest_source(policy.change_factors)
        return next(task for task in self.tasks if task.name == name)

    def _at_ceiling(self, trials: Trials, returns: Returns) -> bool:
        """Whether the `returns` come to about the best reward on every step."""
        gain = returns.mean() - trials.random.mean()
        return bool(trials.ceiling.max() - returns.mean() < self.tolerance * gain)

    def _suffices(self, agent: AdaRL, policy: AdaptedPolicy, returns: Returns, task: Task) -> bool:
        """Whether `policy` earns what the agent did in `task`, the nearest that it trained in.

        Between such tasks, a harder one may earn less, if the model foresaw that.
        """
        gain = task.returns.mean() - _trials(agent, task.policy).random.mean()
        lead, places = np.mean(returns - task.returns), agent.explanation.factor_table
        if lead + _error(returns - task.returns) >= -self.tolerance * gain:
            return True
        between = np.all(
            policy.change_factors == policy.change_factors.clip(places.min(0), places.max(0))
        )
        return bool(
            between
            and lead > -3 * self.tolerance * gain
            and self._foreseen(agent, policy, returns, gain)
        )

    def _train(self, name: str, domain: SimulatedDomain) -> tuple[AdaRL, Returns]:
        """Extend the agent on ever more samples, until more would not help."""
        attempts: list[tuple[AdaRL, Returns]] = []
        samples, left = self.first_samples, self.samples
        while left >= self.first_samples:
            # An attempt that got nowhere may have misread the task, so it is not built on.
            further = attempts and _has_learned(*attempts[-1])
            agent = copy.copy(attempts[-1][0] if further else self.agent) or AdaRL(seed=self.seed)
            agent.samples, left = samples, left - samples
            # A model that has misled two attempts would drown out the real steps that could help.
            agent.imagination = AdaRL.imagination * (len(attempts) < 2)
            if further:
                agent.train_in(domain)
            else:
                agent.extend(name, domain)
            policy = agent.adapted_to(*agent.probe(domain), using=len(agent.policies) - 1)
            attempts.append((agent, self._check(policy, domain)))
            if self._settled(agent, policy, [returns for _, returns in attempts]):
                break
            samples = min(samples * self.growth, left)
        return max(attempts, key=lambda attempt: attempt[1].mean())

    def _settled(self, agent: AdaRL, policy: AdaptedPolicy, checks: list[Returns]) -> bool:
        """Whether `policy` has learned: all there is, what its model foresaw, or no more."""
        trials, returns = _trials(agent, -1), checks[-1]
        gain = returns.mean() - trials.random.mean()
        # Trials may have been cut short before the episodes would have ended.
        short = trials.survival.mean() - min(trials.returns.mean(), returns.mean())
        lasting_pays = agent.remembered[agent.explanation.domains[-1]].lasting_pays
        if (lasting_pays and short > self.tolerance * gain) or not _has_learned(agent, returns):
            return False
        levelled = len(checks) > 1 and returns.mean() - checks[-2].mean() < self.tolerance * gain
        done = levelled or self._at_ceiling(trials, returns)
        return bool(done or self._foreseen(agent, policy, returns, gain))

    def _foreseen(self, agent: AdaRL, policy: AdaptedPolicy, returns: Returns, gain: float) -> bool:
        """Whether `policy` earns what it does in the model, where it trained at length."""
        trials = policy.source and policy.source.trials
        if trials is None or len(trials.imagined_returns) == 0:
            return False
        miss = trials.imagined(policy.context.change_factors[None])[0] - returns.mean()
        # The model's episodes begin where the few real ones did, which adds an error of its own.
        starts = sum(log.episode_starts.sum() for log in agent.remembered.values())
        error = returns.std() * (1 / len(returns) + 1 / starts) ** 0.5
        return bool(abs(miss) < self.tolerance * gain + error)


def _trials(agent: AdaRL, number: int) -> Trials:
    trials = agent.policies[number].trials
    assert trials is not None
    return trials


def _has_learned(agent: AdaRL, returns: Returns) -> bool:
    random = _trials(agent, -1).random
    return bool(returns.mean() - random.mean() > 2 * _error(returns) + _error(random))


def _error(returns: np.ndarray) -> float:
    return float(returns.std() / returns.size**0.5)


def _place(agent: AdaRL, probe: tuple[Trajectories, PyTree]) -> Float[np.ndarray, "2 axes"]:
    reading = agent.read(*probe)
    return np.array([reading.change_factors, reading.uncertainty])
