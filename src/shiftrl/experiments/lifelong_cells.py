"""The work of a lifelong experiment, a cell per method and seed, and reading it back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import gymnasium
import numpy as np

from shiftrl import _storage, lifelong
from shiftrl._errors import InputError
from shiftrl._progress import track
from shiftrl.experiments.building import blaming, construct, maker, method_of
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.jobs import Job
from shiftrl.experiments.lifelong import Spec
from shiftrl.experiments.table import ResultsTable

AGENTS = {
    "rmax": lifelong.RMax,
    "safe-rmax": lifelong.SafeRMax,
    "signed-rmax": lifelong.SignedRMax,
    "lrmax": lifelong.LRMax,
    "maxqinit": lifelong.MaxQInit,
    "lrmaxqinit": lifelong.LRMaxQInit,
}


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


def agent(spec: Spec, label: str) -> lifelong.Agent:
    """A new agent of the method that `label` stands for."""
    name, own = method_of(spec, label, AGENTS)
    with blaming(f"settings of {label}"):
        if "gamma" in own:
            raise InputError("returns compare only under one gamma; use the top-level key")
        shared = {key: getattr(spec, key) for key in ("gamma", "n_known", "reward_range")}
        return construct(spec, AGENTS[name], shared | own)


def environments(spec: Spec, name: str, seed: int) -> list[gymnasium.Env]:
    """The tasks of a scenario. One that comes again is the same object."""
    scenario = spec.scenarios[name]
    sequence = scenario.draw.sequence(seed) if scenario.draw else scenario.tasks or []
    made: dict[str, gymnasium.Env] = {}
    with blaming(f"scenarios.{name}"):
        environment = scenario.environment or spec.environment
        if environment is None:
            raise InputError("it needs an `environment`, here or at the top of the file")
        for own in sequence:
            if repr(own) not in made:
                made[repr(own)] = maker(spec, environment, scenario.arguments | own)()
    return [made[repr(own)] for own in sequence]


def check(spec: Spec) -> None:
    # Unused tables count too: a misspelt one would leave its method at the defaults.
    for label in [*spec.methods, *spec.settings]:
        agent(spec, label)
    for name in spec.scenarios:
        tasks = dict.fromkeys(environments(spec, name, seed=0))
        with blaming(f"scenarios.{name}"):
            for label in spec.methods:
                agent(spec, label).expect(*tasks)


def jobs(spec: Spec) -> dict[str, Job]:
    return {
        spec.cell_name(method, seed): partial(_fill_cell, spec, method, seed)
        for seed in range(spec.seeds)
        for method in (None, *spec.methods)
    }


@dataclass(frozen=True)
class Results(ResultsTable):
    """The finished cells: `truths[scenario][seed]` and `played[scenario][method][seed]`."""

    spec: Spec
    truths: dict[str, dict[int, Truth]]
    played: dict[str, dict[str, dict[int, Played]]]

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        spec = cast(Spec, folder.spec)
        truths, played = ({name: dict[Any, Any]() for name in spec.scenarios} for _ in range(2))
        for seed in range(spec.seeds):
            if not folder.cell(spec.cell_name(None, seed)).is_dir():
                continue
            for name, truth in _storage.load(folder.cell(spec.cell_name(None, seed))).items():
                truths[name][seed] = truth
            for method in spec.methods:
                if (cell := folder.cell(spec.cell_name(method, seed))).is_dir():
                    for name, one in _storage.load(cell).items():
                        played[name].setdefault(method, {})[seed] = one
        return cls(folder, spec, truths, played)

    def seeds_done(self, method: str) -> int:
        return len(next(iter(self.played.values())).get(method, ()))

    def returns(self, scenario: str, method: str) -> np.ndarray:
        """Discounted returns `[seed, task, episode]`."""
        return np.array([one.discounted_returns for one in self.played[scenario][method].values()])

    def optimal(self, scenario: str, method: str) -> np.ndarray | None:
        """Optimal returns `[seed, task]`, for the seeds that `method` has finished."""
        optimal = [
            self.truths[scenario][seed].optimal_returns for seed in self.played[scenario][method]
        ]
        return None if any(one is None for one in optimal) else np.array(optimal)

    def rows(self) -> Iterator[dict[str, Any]]:
        for scenario, methods in self.played.items():
            for method, seeds in methods.items():
                for seed, played in seeds.items():
                    yield from self._task_rows(scenario, method, seed, played)

    def _task_rows(
        self, scenario: str, method: str, seed: int, played: Played
    ) -> Iterator[dict[str, Any]]:
        optimal, refutation = self.truths[scenario][seed].optimal_returns, played.refutation
        for task, mean in enumerate(played.discounted_returns.mean(axis=1)):
            yield {
                "method": method,
                "target": f"{scenario} {task + 1}",
                "budget": math.prod(self.spec.duration(scenario)),
                "seed": seed,
                "return": mean,
                "scenario": scenario,
                "task": task + 1,
                "undiscounted": played.mean_returns[task],
                "optimal": "" if optimal is None else optimal[task],
                "prior_refuted": refutation is not None and refutation.task <= task,
            }


def _fill_cell(spec: Spec, method: str | None, seed: int, draft: Path, checkpoints: Path) -> None:
    content: dict[str, Truth | Played] = {}
    for name in track(list(spec.scenarios), "scenarios"):
        envs = environments(spec, name, seed)
        tables, (episodes, steps) = _tables(envs), spec.duration(name)
        # A table has no time limit, so apply the environment's own here, as stepping it would.
        limits = (env.spec.max_episode_steps for env in envs if env.spec)
        steps = min([steps, *filter(None, limits)])
        if method is None:
            content[name] = _truth(spec, envs[0], tables, steps)
        else:
            result = lifelong.run(agent(spec, method), tables or envs, episodes, steps, seed)
            # Every agent starts its first task as RMax does.
            tightening = (result.initial_q[0] - result.initial_q[-1]).mean(axis=1)
            content[name] = Played(
                result.discounted_returns,
                result.returns.mean(axis=1),
                tightening,
                result.refutation,
            )
        for env in set(envs):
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
