"""Lifelong experiments: agents that each meet the same sequences of tasks."""

from typing import Self, final

import numpy as np
from pydantic import Field, model_validator

from shiftrl.experiments.spec import Arguments, Experiment, Name, Section
from shiftrl.experiments.text import folder_name

MAX_TASKS = 10_000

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


@final
class Spec(Experiment):
    ordered = "scenarios"

    environment: str | None = None
    gamma: float = Field(default=0.9, ge=0, lt=1)
    n_known: int = Field(default=10, ge=1)
    reward_range: list[float] | None = Field(default=None, min_length=2, max_length=2)
    episodes: int = Field(default=2000, ge=1)
    steps: int = Field(default=10, ge=1)
    scenarios: dict[Name, Scenario] = Field(min_length=1)
    settings: dict[Name, Arguments] = Field(default_factory=dict)

    def duration(self, name: str) -> tuple[int, int]:
        """A scenario's episodes per task, and its steps per episode."""
        scenario = self.scenarios[name]
        return scenario.episodes or self.episodes, scenario.steps or self.steps

    @staticmethod
    def cell_name(method: str | None, seed: int | str) -> str:
        """Without a method, the cell of what is true of the seed's tasks."""
        return f"tasks.{seed}" if method is None else f"agent.{folder_name(method)}.seed-{seed}"
