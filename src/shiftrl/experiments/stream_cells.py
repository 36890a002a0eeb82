"""One method's life in a stream of tasks, and what it stores."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, final

import gymnasium
import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, TypeAdapter

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl._progress import track
from shiftrl.control.evaluation import evaluate
from shiftrl.data.domain import SimulatedDomain
from shiftrl.experiments import building
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.spec import evaluation_seed
from shiftrl.experiments.stream import Spec
from shiftrl.experiments.table import RECORD, ResultsTable, read_record
from shiftrl.experiments.text import suggestion
from shiftrl.methods.continual import LifelongAdaRL
from shiftrl.methods.retraining import Retraining

METHODS: dict[str, Any] = {
    "adarl": LifelongAdaRL,
    "scratch": Retraining,
    "fine-tune": partial(Retraining, fine_tune=True),
}

BySeed = Float[np.ndarray, "seeds tasks"]


class Visit(BaseModel):
    """A task's mean returns: on meeting it, after learning it, and after the whole stream.

    Learning drew so many `samples`, which `earned` that much over so many `episodes`. The task's
    steps amount to `lifetime` episodes.
    """

    method: str
    seed: int
    task: str
    outcome: str
    random: float
    first: float
    learned: float
    last: float | None = None
    samples: int
    earned: float
    episodes: float
    lifetime: float
    seconds: float


_VISITS = TypeAdapter(list[Visit])


@final
@dataclass
class Tally:
    """All that a task's environments have paid. An episode that is cut off counts in part."""

    horizon: int
    samples: int = 0
    earned: float = 0.0
    episodes: float = 0.0


@final
class Tallied(gymnasium.Wrapper):
    def __init__(self, make: building.Make, tally: Tally) -> None:
        super().__init__(make())
        self._tally, self._age = tally, 0

    def reset(self, **options: Any) -> Any:
        self._age = 0
        return super().reset(**options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = outcome = super().step(action)
        tally, self._age = self._tally, self._age + 1
        tally.samples, tally.earned = tally.samples + 1, tally.earned + float(reward)
        rest = tally.horizon - self._age if terminated or truncated else 0
        tally.episodes += (1 + rest) / tally.horizon
        return outcome


@final
@dataclass(frozen=True)
class Life:
    """It is saved after each task, so a run that is killed loses only the task at hand."""

    label: str
    seed: int
    tasks: dict[str, building.Make]
    steps: int
    episodes: int

    def __call__(self, draft: Path, checkpoints: Path) -> None:
        method, visits = METHODS[self.label](seed=self.seed, samples=self.steps), []
        if (checkpoints / _storage.MANIFEST).exists():
            method, text = _storage.load(checkpoints)
            visits = _VISITS.validate_json(text)
        for name in track(list(self.tasks)[len(visits) :], "meeting the tasks"):
            visits.append(self._visit(method, name, is_first=not visits))
            _storage.save((method, _VISITS.dump_json(visits).decode()), checkpoints)
        for visit in visits:
            visit.last = self._score(method.adapt(self.tasks[visit.task]), visit.task)
        _storage.save(method, draft / "agent")
        write_atomically(draft / RECORD, _VISITS.dump_json(visits, indent=1))

    def _visit(self, method: Any, name: str, is_first: bool) -> Visit:
        make = self.tasks[name]
        tally, space = Tally(SimulatedDomain(make).horizon), make().action_space
        space.seed(self.seed)
        random = self._score(lambda _: space.sample(), name)
        knows_nothing = is_first or self.label == "scratch"
        first = random if knows_nothing else self._score(method.adapt(make), name)
        began = time.process_time()
        policy = method.learn(name, partial(Tallied, make, tally))
        seconds = time.process_time() - began
        return Visit(
            method=self.label,
            seed=self.seed,
            task=name,
            outcome=method.tasks[-1].outcome if isinstance(method, LifelongAdaRL) else "trained",
            random=random,
            first=first,
            learned=self._score(policy, name),
            samples=tally.samples,
            earned=tally.earned,
            episodes=tally.episodes,
            lifetime=tally.episodes + max(self.steps - tally.samples, 0) / tally.horizon,
            seconds=seconds,
        )

    def _score(self, policy: Any, name: str) -> float:
        return evaluate(policy, self.tasks[name], self.episodes, evaluation_seed(self.seed)).mean


def check(spec: Spec) -> None:
    for label in spec.methods:
        if label not in METHODS:
            raise InputError(f"unknown method {label!r}; {suggestion(label, METHODS)}")
    if spec.steps < LifelongAdaRL.first_samples:
        raise InputError(f"steps: a task must last at least {LifelongAdaRL.first_samples:,}")
    building.domains(spec, "tasks")


def jobs(spec: Spec) -> dict[str, Life]:
    tasks = building.environments(spec, "tasks")
    return {
        spec.cell_name(label, seed): Life(label, seed, tasks, spec.steps, spec.episodes)
        for seed, label in product(range(spec.seeds), spec.methods)
    }


@final
@dataclass(frozen=True)
class Results(ResultsTable):
    """The finished lives, in the order of the spec's methods and then of seeds.

    A task's way runs from random actions to the best that any method learned at that seed.
    """

    lives: list[list[Visit]]

    @classmethod
    def read(cls, folder: RunFolder) -> "Results":
        spec = folder.spec
        names = (spec.cell_name(*pair) for pair in product(spec.methods, range(spec.seeds)))
        cells = filter(Path.is_dir, map(folder.cell, names))
        return cls(folder, [read_record(cell, _VISITS.validate_json) for cell in cells])

    def seeds_done(self, method: str) -> int:
        return len(self.of(method, "seed"))

    def rows(self) -> Iterator[dict[str, Any]]:
        return (visit.model_dump() for life in self.lives for visit in life)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(life[0].method for life in self.lives))

    def of(self, method: str, column: str) -> BySeed:
        own = (life for life in self.lives if life[0].method == method)
        return np.array([[getattr(visit, column) for visit in life] for life in own])

    def best(self, method: str) -> BySeed:
        def at(seed: int) -> np.ndarray:
            alike = (life for life in self.lives if life[0].seed == seed)
            return np.max([[visit.learned for visit in life] for life in alike], axis=0)

        return np.array([at(seed) for seed in self.of(method, "seed")[:, 0]])

    def share(self, method: str, column: str) -> BySeed:
        random = self.of(method, "random")
        return (self.of(method, column) - random) / (self.best(method) - random).clip(1e-9)

    def regret(self, method: str) -> BySeed:
        """What learning lost against the best, and then the learned policy for the steps left."""
        episodes, lifetime = self.of(method, "episodes"), self.of(method, "lifetime")
        earned = self.of(method, "earned") + (lifetime - episodes) * self.of(method, "learned")
        return lifetime * self.best(method) - earned
