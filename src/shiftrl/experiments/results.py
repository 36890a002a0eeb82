"""What the cells of a transfer run have stored."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, final

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict

from shiftrl import _storage, methods
from shiftrl._errors import InputError
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.table import ResultsTable, read_record
from shiftrl.experiments.text import folder_name
from shiftrl.experiments.transfer import Spec
from shiftrl.model.explanation import Explanation


class Score(BaseModel):
    """One adapted policy. `budget` is None for a method that trains in the target."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    target: str
    budget: int | None
    returns: list[float]
    target_samples: int
    adapt_seconds: float
    verdict: str | None = None
    reason: str | None = None
    expected_return: tuple[float, float] | None = None
    value_at_risk: float | None = None
    change_factors: list[float] | None = None
    uncertainty: list[float] | None = None


class Curve(BaseModel):
    steps: list[int]
    returns: list[list[float]]


class Record(BaseModel):
    method: str
    seed: int
    images: bool
    source_budget: int | None = None
    source_samples: int
    fit_seconds: float
    curve: Curve | None
    scores: list[Score]


@final
@dataclass(frozen=True)
class Results(ResultsTable):
    """The finished cells by their folders, in the order of the spec's methods, then of seeds.

    `records` are those at one `source_budget`, with the yardsticks that have none.
    """

    spec: Spec
    every_record: dict[Path, Record]
    source_budget: int | None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Results":
        return cls.read(RunFolder.open(Path(path)))

    @classmethod
    def read(cls, folder: RunFolder) -> "Results":
        spec = folder.spec
        if not isinstance(spec, Spec):
            raise InputError(f"{folder.path} holds a {spec.kind} run, not a transfer run")
        cells = sorted(folder.path.glob("cells/[!.]*/"))
        records = {cell: read_record(cell, Record.model_validate_json) for cell in cells}
        ordered = {
            cell: record
            for method in spec.methods
            for cell, record in sorted(records.items(), key=lambda item: item[1].seed)
            if record.method == method
            and record.source_budget in (None, *(spec.source_budgets or ()))
        }
        finished = [record.source_budget or 0 for record in ordered.values()]
        return cls(folder, spec, ordered, max(finished, default=0) or None)

    @cached_property
    def records(self) -> dict[Path, Record]:
        return {
            cell: record
            for cell, record in self.every_record.items()
            if record.source_budget in (self.source_budget, None)
        }

    @property
    def by_source_budget(self) -> list["Results"]:
        """These results at each of the spec's source budgets, from the smallest."""
        budgets = sorted(self.spec.source_budgets or [])
        return [replace(self, source_budget=each) for each in budgets] or [self]

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(record.method for record in self.records.values()))

    def named(self, name: str) -> str | None:
        """The method of this run that is the built-in `name`, under that label or another."""
        labels = [label for label in self.methods if self.spec.method_of(label) == name]
        return name if name in labels else next(iter(labels), None)

    @property
    def reference(self) -> str:
        """The method that the others are compared with: AdaRL, or else the first."""
        return self.named("adarl") or self.methods[0]

    def of(self, method: str) -> list[Record]:
        return [record for record in self.records.values() if record.method == method]

    def scores(self, method: str, target: str, budget: int) -> dict[int, Score]:
        """Each seed's score."""
        return {
            record.seed: score
            for record in self.of(method)
            for score in record.scores
            if score.target == target and score.budget in (budget, None)
        }

    def returns(self, method: str, target: str, budget: int) -> dict[int, float]:
        """Each seed's mean return."""
        scores = self.scores(method, target, budget)
        return {seed: float(np.mean(score.returns)) for seed, score in scores.items()}

    def sample(self, method: str, target: str, budget: int) -> Float[np.ndarray, " runs"]:
        """What intervals are drawn from: the seeds' means, or a lone seed's episodes."""
        episodes = [score.returns for score in self.scores(method, target, budget).values()]
        return np.ravel(episodes) if self.spec.seeds == 1 else np.array([*map(np.mean, episodes)])

    def explanations(self, method: str | None = None) -> list[Explanation]:
        """What each seed found, for a method that explains."""
        folders = [cell / "explanation" for cell in self._cells(method)]
        return [_storage.load(folder) for folder in folders if folder.is_dir()]

    def agent(self, method: str | None = None) -> Any:
        """The first seed's fitted method."""
        return methods.load(self._cells(method)[0] / "agent")

    def policy(self, target: str, method: str | None = None, budget: int | None = None) -> Any:
        """The first seed's policy for `target`, by default at the main budget."""
        budgets = (budget or self.spec.main_budget, None)
        for cell in self._cells(method):
            for score in self.records[cell].scores:
                if score.target == target and score.budget in budgets:
                    return methods.load(policy_path(cell, target, score.budget))
        raise InputError(f"{self.folder.path} holds no such policy for {target!r}")

    def seeds_done(self, method: str) -> int:
        parts = product(self.by_source_budget, self.spec.targets)
        return min(len(one.scores(method, name, self.spec.main_budget)) for one, name in parts)

    def rows(self) -> Iterator[dict[str, Any]]:
        for each in self.by_source_budget:
            limit = {"source_budget": each.source_budget} if self.spec.source_budgets else {}
            yield from (row | limit for row in each._rows())

    def _rows(self) -> Iterator[dict[str, Any]]:
        for method, target, budget in product(self.methods, self.spec.targets, self.spec.budgets):
            drawn = {record.seed: record.source_samples for record in self.of(method)}
            for seed, score in self.scores(method, target, budget).items():
                yield {
                    "method": method,
                    "target": target,
                    "budget": budget,
                    "seed": seed,
                    "return": float(f"{np.mean(score.returns):.10g}"),
                    "target_samples": score.target_samples,
                    "source_samples": drawn[seed],
                    "verdict": score.verdict,
                }

    def _cells(self, method: str | None) -> list[Path]:
        label = method or self.reference
        return [cell for cell, record in self.records.items() if record.method == label]


def policy_path(cell: Path, target: str, budget: int | None) -> Path:
    name = folder_name(target)
    return cell / "policies" / (name if budget is None else f"{name}-budget-{budget}")
