"""Lifelong experiments: agents that each meet the same sequences of tasks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
from pydantic import Field, model_validator

from shiftrl import lifelong
from shiftrl._errors import InputError
from shiftrl.experiments.building import blaming, construct, maker
from shiftrl.experiments.imports import checksums
from shiftrl.experiments.spec import Experiment, Name, Section
from shiftrl.experiments.text import folder_name, suggestion

if TYPE_CHECKING:
    from shiftrl.experiments.folder import RunFolder
    from shiftrl.experiments.jobs import Pool

AGENTS = {
    "rmax": lifelong.RMax,
    "safe-rmax": lifelong.SafeRMax,
    "signed-rmax": lifelong.SignedRMax,
    "lrmax": lifelong.LRMax,
    "maxqinit": lifelong.MaxQInit,
    "lrmaxqinit": lifelong.LRMaxQInit,
}
MAX_TASKS = 10_000

Arguments = dict[str, Any]
Bounds = dict[str, float | list[float]]


class Draw(Section):
    """`tasks` tasks, each one of `distinct` whose arguments are uniform from `low` to `high`."""

    tasks: int = Field(ge=1, le=MAX_TASKS)
    distinct: int = Field(ge=1, le=MAX_TASKS)
    low: Bounds
    high: Bounds

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        for key in self.low | self.high:
            low, high = self.low.get(key), self.high.get(key)
            if low is None or high is None or np.shape(low) != np.shape(high):
                raise ValueError(f"low and high must both give {key!r}, in the same shape")
            if not np.less_equal(low, high).all():
                raise ValueError(f"the low {key!r} must not be above the high one")
        return self

    def sequence(self, seed: int) -> list[Arguments]:
        random = np.random.default_rng(seed)
        family = [
            {
                key: np.asarray(random.uniform(self.low[key], self.high[key])).tolist()
                for key in sorted(self.low)
            }
            for _ in range(self.distinct)
        ]
        return [family[index] for index in random.integers(self.distinct, size=self.tasks)]


class Scenario(Section):
    """One sequence of tasks: listed, or drawn anew for each seed."""

    environment: str | None = None
    arguments: Arguments = Field(default_factory=dict)
    tasks: list[Arguments] | None = Field(default=None, min_length=1, max_length=MAX_TASKS)
    draw: Draw | None = None
    episodes: int | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    scored_from: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        if (self.tasks is None) == (self.draw is None):
            raise ValueError("give either `tasks` or `draw`")
        if self.first_scored >= self.length:
            raise ValueError(f"scored_from is {self.scored_from}, past the last task")
        return self

    @property
    def length(self) -> int:
        return self.draw.tasks if self.draw else len(self.tasks or ())

    @property
    def first_scored(self) -> int:
        """Counted from 0. By default the first task is left out: no agent can transfer to it."""
        return (self.scored_from or min(2, self.length)) - 1


class Spec(Experiment):
    environment: str | None = None
    gamma: float = Field(default=0.9, ge=0, lt=1)
    n_known: int = Field(default=10, ge=1)
    reward_range: list[float] | None = Field(default=None, min_length=2, max_length=2)
    episodes: int = Field(default=2000, ge=1)
    steps: int = Field(default=10, ge=1)
    scenarios: dict[Name, Scenario] = Field(min_length=1)
    settings: dict[Name, Arguments] = Field(default_factory=dict)

    def agent(self, label: str) -> lifelong.Agent:
        """A new agent of the method that `label` stands for."""
        own = dict(self.settings.get(label, {}))
        name = str(own.pop("method", label))
        if name not in AGENTS:
            known = dict.fromkeys([*AGENTS, *self.settings.keys() - {label}])
            raise InputError(f"unknown method {name!r}; {suggestion(name, known)}")
        with blaming(f"settings of {label}"):
            if "gamma" in own:
                raise InputError("returns compare only under one gamma; use the top-level key")
            shared = {key: getattr(self, key) for key in ("gamma", "n_known", "reward_range")}
            return construct(self, AGENTS[name], shared | own)

    def environments(self, name: str, seed: int) -> list[gymnasium.Env]:
        """The tasks of a scenario. One that comes again is the same object."""
        scenario = self.scenarios[name]
        sequence = scenario.draw.sequence(seed) if scenario.draw else scenario.tasks or []
        made: dict[str, gymnasium.Env] = {}
        with blaming(f"scenarios.{name}"):
            environment = scenario.environment or self.environment
            if environment is None:
                raise InputError("it needs an `environment`, here or at the top of the file")
            for own in sequence:
                if repr(own) not in made:
                    made[repr(own)] = maker(self, environment, scenario.arguments | own)()
        return [made[repr(own)] for own in sequence]

    def duration(self, name: str) -> tuple[int, int]:
        """A scenario's episodes per task, and its steps per episode."""
        scenario = self.scenarios[name]
        return scenario.episodes or self.episodes, scenario.steps or self.steps

    def check(self) -> None:
        # Unused tables count too: a misspelt one would leave its method at the defaults.
        for label in [*self.methods, *self.settings]:
            self.agent(label)
        for name in self.scenarios:
            tasks = dict.fromkeys(self.environments(name, seed=0))
            with blaming(f"scenarios.{name}"):
                for label in self.methods:
                    self.agent(label).expect(*tasks)

    def identity(self, method: str) -> dict[str, Any]:
        shared = super().identity(method)
        code = checksums([self.environment, *(one.environment for one in self.scenarios.values())])
        return shared | {"settings": self.settings.get(method, {}), "code": code}

    def started_methods(self, path: Path) -> list[str]:
        return [name for name in self.methods if any(path.glob(f"cells/{cell_name(name, '*')}"))]

    def run(self, folder: "RunFolder", pool: "Pool") -> None:
        from shiftrl.experiments.lifelong_cells import Results, jobs

        try:
            folder.complete(jobs(self), pool)
        finally:
            Results.read(folder).write_csv()


def cell_name(method: str | None, seed: int | str) -> str:
    """The cell of a method's runs, or without one, of what is true of the seed's tasks."""
    return f"tasks.{seed}" if method is None else f"agent.{folder_name(method)}.seed-{seed}"
