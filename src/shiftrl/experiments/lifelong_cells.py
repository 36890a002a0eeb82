"""The work of a lifelong experiment, a cell per method and seed, and reading it back."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import gymnasium
import numpy as np

from shiftrl import _storage, lifelong
from shiftrl._csv import csv_text
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl._progress import track
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.jobs import Job
from shiftrl.experiments.lifelong import Spec, cell_name


@_storage.stored("played")
@dataclass(frozen=True)
class Played:
    """One agent's pass through one scenario.

    `tightening[s]` is how far below RMax's value the last task's bound began, on average.
    """

    discounted_returns: np.ndarray
    mean_returns: np.ndarray
    tightening: np.ndarray
    refutation: lifelong.Refutation | None


@_storage.stored("truth")
@dataclass(frozen=True)
class Truth:
    """What one seed's tasks are really like. All but `width` is None if they have no tables."""

    width: int | None
    optimal_returns: np.ndarray | None = None
    d_max: float | None = None
    max_gain: float | None = None


def jobs(spec: Spec) -> dict[str, Job]:
    return {
        cell_name(method, seed): partial(_fill_cell, spec, method, seed)
        for seed in range(spec.seeds)
        for method in (None, *spec.methods)
    }


@dataclass(frozen=True)
class Results:
    """The finished cells: `truths[scenario][seed]` and `played[scenario][method][seed]`."""

    folder: RunFolder
    truths: dict[str, dict[int, Truth]]
    played: dict[str, dict[str, dict[int, Played]]]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        spec = cast(Spec, folder.spec)
        results = cls(
            folder, {name: {} for name in spec.scenarios}, {name: {} for name in spec.scenarios}
        )
        for seed in range(spec.seeds):
            if not folder.cell(cell_name(None, seed)).is_dir():
                continue
            for name, truth in _storage.load(folder.cell(cell_name(None, seed))).items():
                results.truths[name][seed] = truth
            for method in spec.methods:
                if (cell := folder.cell(cell_name(method, seed))).is_dir():
                    for name, played in _storage.load(cell).items():
                        results.played[name].setdefault(method, {})[seed] = played
        return results

    @property
    def spec(self) -> Spec:
        return cast(Spec, self.folder.spec)

    def returns(self, scenario: str, method: str) -> np.ndarray:
        """Discounted returns `[seed, task, episode]`."""
        return np.array([one.discounted_returns for one in self.played[scenario][method].values()])

    def optimal(self, scenario: str, method: str) -> np.ndarray | None:
        """Optimal returns `[seed, task]`, for the seeds that `method` has finished."""
        optimal = [
            self.truths[scenario][seed].optimal_returns for seed in self.played[scenario][method]
        ]
        return None if any(one is None for one in optimal) else np.array(optimal)

    def write_csv(self) -> None:
        header = "method target budget seed return scenario task undiscounted optimal prior_refuted"
        rows: list[list[Any]] = []
        for scenario, methods in self.played.items():
            budget = math.prod(self.spec.duration(scenario))
            for method, seeds in methods.items():
                for seed, played in seeds.items():
                    optimal, refutation = (
                        self.truths[scenario][seed].optimal_returns,
                        played.refutation,
                    )
                    rows += [
                        [
                            *(
                                method,
                                f"{scenario} {task + 1}",
                                budget,
                                seed,
                                mean,
                                scenario,
                                task + 1,
                            ),
                            played.mean_returns[task],
                            "" if optimal is None else optimal[task],
                            refutation is not None and refutation.task <= task,
                        ]
                        for task, mean in enumerate(played.discounted_returns.mean(axis=1))
                    ]
        if rows:
            write_atomically(self.folder.path / "results.csv", csv_text([header.split(), *rows]))


def _fill_cell(spec: Spec, method: str | None, seed: int, draft: Path, checkpoints: Path) -> None:
    content: dict[str, Truth | Played] = {}
    for name in track(list(spec.scenarios), "scenarios"):
        environments = spec.environments(name, seed)
        tables, (episodes, steps) = _tables(environments), spec.duration(name)
        # A table has no time limit, so apply the environment's own here, as stepping it would.
        limits = (env.spec.max_episode_steps for env in environments if env.spec)
        steps = min([steps, *filter(None, limits)])
        if method is None:
            content[name] = _truth(spec, environments[0], tables, steps)
        else:
            result = lifelong.run(spec.agent(method), tables or environments, episodes, steps, seed)
            # Every agent starts its first task as RMax does.
            tightening = (result.initial_q[0] - result.initial_q[-1]).mean(axis=1)
            content[name] = Played(
                result.discounted_returns,
                result.returns.mean(axis=1),
                tightening,
                result.refutation,
            )
        for env in set(environments):
            env.close()
    _storage.save(content, draft)


def _tables(environments: list[gymnasium.Env]) -> list[lifelong.MDP] | None:
    """The environments as MDPs, or None if any has to be stepped as it is."""
    try:
        tables = {env: lifelong.MDP.from_gymnasium(env) for env in set(environments)}
    except InputError:
        return None
    return [tables[env] for env in environments]


def _truth(spec: Spec, env: gymnasium.Env, tables: list[lifelong.MDP] | None, steps: int) -> Truth:
    # Toy-text grids name their width in one of these two ways.
    width = getattr(env.unwrapped, "ncol", None) or getattr(env.unwrapped, "shape", [None])[-1]
    if tables is None:
        return Truth(width)
    optimal = {task: lifelong.optimal_return(task, spec.gamma, steps) for task in set(tables)}
    declared = (spec.reward_range[0], spec.reward_range[1]) if spec.reward_range else None
    return Truth(
        width,
        np.array([optimal[task] for task in tables]),
        lifelong.true_d_max(tables, spec.gamma, reward_range=declared),
        lifelong.true_max_gain(tables, spec.gamma),
    )
