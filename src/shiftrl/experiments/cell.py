"""One cell of a transfer experiment: a method at one seed, from fitting to scoring."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import gymnasium
import numpy as np

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl._progress import track
from shiftrl.control.checkpoints import Journal
from shiftrl.control.evaluation import evaluate
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import Vectors
from shiftrl.experiments.results import RECORD, Curve, Record, Score, policy_path
from shiftrl.model.explanation import Explanation

EVALUATION_SEEDS = 1_000_000
"""Seed n is scored from (n + 1) times this, far from any seed that a method draws from."""


@final
@dataclass(frozen=True)
class Cell:
    """The domains are made here, so it is the runner that counts and limits what is drawn."""

    label: str
    seed: int
    method: Any
    sources: dict[str, Callable[[], gymnasium.Env]]
    targets: dict[str, Callable[[], gymnasium.Env]]
    budgets: list[int]
    episodes: int
    source_budget: int | None = None

    def __call__(self, draft: Path, checkpoints: Path) -> None:
        with Journal(checkpoints).in_use():
            self._run(draft)

    def _run(self, draft: Path) -> None:
        began = time.perf_counter()
        sources = {name: SimulatedDomain(make) for name, make in self.sources.items()}
        self.method.fit(sources)
        fit_seconds = time.perf_counter() - began
        drawn = sum(domain.samples for domain in sources.values())
        if self.source_budget is not None and drawn > self.source_budget:
            raise InputError(
                f"{self.label} drew {drawn:,} transitions from sources whose budget is "
                f"{self.source_budget:,}; its constructor is told that as `samples`"
            )
        _save(self.method, draft / "agent")
        if isinstance(explanation := getattr(self.method, "explanation", None), Explanation):
            _storage.save(explanation, draft / "explanation")

        budgets = [None] if trains_on_target(self.method) else self.budgets
        trials = [(target, budget) for target in self.targets for budget in budgets]
        scores = [self._score(*trial, draft) for trial in track(trials, "adapting and scoring")]

        curve = getattr(self.method, "curve", None)
        record = Record(
            method=self.label,
            seed=self.seed,
            images=not isinstance(next(iter(sources.values())).interface.observations, Vectors),
            source_budget=self.source_budget,
            source_samples=drawn,
            fit_seconds=fit_seconds,
            curve=curve and Curve(steps=curve.steps.tolist(), returns=curve.returns.tolist()),
            scores=scores,
        )
        write_atomically(draft / RECORD, record.model_dump_json(indent=1))

    def _score(self, target: str, budget: int | None, draft: Path) -> Score:
        domain = SimulatedDomain(self.targets[target], budget, target)
        began = time.perf_counter()
        policy = self.method.adapt(domain)
        adapt_seconds = time.perf_counter() - began
        _save(policy, policy_path(draft, target, budget))

        test = SimulatedDomain(self.targets[target], name=target)
        returns = evaluate(policy, test, self.episodes, EVALUATION_SEEDS * (self.seed + 1)).returns
        if not np.isfinite(returns).all():
            raise InputError(f"the returns in {target!r} are NaN or infinite")
        findings = (
            "verdict",
            "reason",
            "expected_return",
            "value_at_risk",
            "change_factors",
            "uncertainty",
        )
        return Score(
            target=target,
            budget=budget,
            returns=returns.tolist(),
            target_samples=domain.samples,
            adapt_seconds=adapt_seconds,
            **{key: _plain(getattr(policy, key, None)) for key in findings},
        )


def trains_on_target(method: Any) -> bool:
    return getattr(method, "trains_on_target", False)


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, str) else np.asarray(value).tolist()


def _save(value: Any, path: Path) -> None:
    try:
        getattr(value, "save", lambda _: None)(path)
    except InputError as error:
        # A user's own classes have no stored form, which is no reason to lose their scores.
        write_atomically(path.with_name(f"{path.name}.not-saved.txt"), f"{error}\n")
