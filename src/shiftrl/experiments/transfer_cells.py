"""The work of a transfer experiment. A cell is a method at one seed, from fitting to scoring."""

import inspect
import time
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, final

import numpy as np

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl._progress import track
from shiftrl.control.checkpoints import Journal
from shiftrl.control.evaluation import evaluate
from shiftrl.data.domain import SimulatedDomain, check_domain_count
from shiftrl.data.spaces import Vectors
from shiftrl.experiments.building import Make, blaming, construct, domains, environments, method_of
from shiftrl.experiments.imports import resolve
from shiftrl.experiments.results import Curve, Record, Score, policy_path
from shiftrl.experiments.results import Results as Results
from shiftrl.experiments.spec import evaluation_seed
from shiftrl.experiments.table import RECORD
from shiftrl.experiments.text import folder_name
from shiftrl.experiments.transfer import Spec
from shiftrl.methods import METHODS
from shiftrl.methods.budget import Budget
from shiftrl.model.explanation import Explanation

SHARED_SETTINGS = ("steps", "learner", "perception")


@final
@dataclass(frozen=True)
class Cell:
    """The domains are made here, so it is the runner that counts and limits what is drawn."""

    label: str
    seed: int
    method: Any
    sources: dict[str, Make]
    targets: dict[str, Make]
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
        returns = evaluate(policy, test, self.episodes, evaluation_seed(self.seed)).returns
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


def check(spec: Spec) -> None:
    for label in [*spec.methods, *spec.settings]:
        build_method(spec, label, seed=0)
    check_domain_count(spec.sources)
    sources = list(domains(spec, "sources", "targets").items())[: len(spec.sources)]
    with blaming("source_budgets"):
        Budget.of(min(spec.source_budgets or [], default=None), dict(sources))


def jobs(spec: Spec) -> dict[str, Cell]:
    sources, targets = environments(spec, "sources"), environments(spec, "targets")
    cells = {}
    for seed, label in product(range(spec.seeds), spec.methods):
        stem, method = spec.cell_name(label, seed), build_method(spec, label, seed)
        cell = Cell(label, seed, method, sources, targets, spec.budgets, spec.episodes)
        if trains_on_target(method):  # Each target is a whole training, and so a cell.
            for name, make in targets.items():
                cells[f"{stem}-{folder_name(name)}"] = replace(cell, targets={name: make})
        elif spec.source_budgets:
            for count in spec.source_budgets:
                held = build_method(spec, label, seed, count)
                cells[f"{stem}-samples-{count}"] = replace(cell, method=held, source_budget=count)
        else:
            cells[stem] = cell
    return cells


def build_method(spec: Spec, label: str, seed: int, samples: int | None = None) -> Any:
    """The method that `label` stands for, with its settings, not yet fitted."""
    imported = [name] if ":" in (name := spec.method_of(label)) else []
    _, own = method_of(spec, label, [*METHODS, *imported])
    reference, fixed = METHODS.get(name, (name, {}))
    home, folders = ("", spec.module_folders) if imported else ("shiftrl.methods.", [])
    cls = resolve(home + reference, folders)
    if not (hasattr(cls, "fit") and hasattr(cls, "adapt")):
        raise InputError(f"{name} is not a method: it needs `fit` and `adapt`")

    shared = {key: getattr(spec, key) for key in SHARED_SETTINGS}
    shared |= {"seed": seed, "samples": samples}
    takes = inspect.signature(cls).parameters
    shared = {key: value for key, value in shared.items() if key in takes and value is not None}
    with blaming(f"settings of {label}"):
        if "seed" in own:
            raise InputError("the runner sets the seed; use the top-level key `seeds`")
        if "samples" in own and spec.source_budgets:
            raise InputError("`source_budgets` sets the samples of every method")
        return construct(spec, cls, shared | fixed | own)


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
