"""Running an agent through a sequence of tasks."""

import copy
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import gymnasium
import numba
import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.mdp import MDP
from shiftrl.lifelong import _kernel
from shiftrl.lifelong._checks import check_count
from shiftrl.lifelong._refutation import Refutation
from shiftrl.lifelong._spaces import Task, outline_of
from shiftrl.lifelong.agent import Agent

MAX_EPISODES = 100_000_000


@dataclass(frozen=True, eq=False)
class Result:
    """What happened in a run, in the tasks' reward units.

    Attributes:
        discounted_returns: `[task, episode]`, discounted from γ⁰.
        returns: `[task, episode]`, not discounted.
        initial_q: `[task, s, a]`, the agent's upper bound on Q* before its first step.
        final_q: `[task, s, a]`, the values that it acted on after its last.
        refutation: Why the agent has dropped its prior, or None if it has not.
    """

    discounted_returns: np.ndarray
    returns: np.ndarray
    initial_q: np.ndarray
    final_q: np.ndarray
    refutation: Refutation | None

    @property
    def prior_refuted(self) -> bool:
        return self.refutation is not None

    def __repr__(self) -> str:
        tasks, episodes = self.returns.shape
        note = f"; {self.refutation}" if self.refutation else ""
        mean = self.discounted_returns.mean()
        return f"Result({tasks} tasks × {episodes} episodes, discounted return {mean:.4g}{note})"


def run(
    agent: Agent, tasks: Iterable[Task], episodes: int = 2000, steps: int = 10, seed: int = 0
) -> Result:
    """Play `episodes` of at most `steps` in each task. The agent keeps what it learns.

    An MDP runs in a compiled loop. An environment is stepped as it is, wrappers and all.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"the agent must be one such as lifelong.SafeRMax(), not {agent!r}")
    if not isinstance(tasks, Iterable):
        raise InputError("tasks must be a list of MDPs or environments; put a single one in [ ]")
    tasks = list(tasks)
    check_count("the number of tasks", len(tasks))
    check_count("episodes", episodes)
    check_count("steps", steps)
    check_count("seed", seed, least=0)
    if len(tasks) * episodes > MAX_EPISODES:
        raise InputError(
            f"{len(tasks)} tasks × {episodes:,} episodes is past the limit of {MAX_EPISODES:,}"
        )
    outlines = [outline_of(task) for task in tasks]
    agent.expect(*outlines)

    returns = np.zeros((len(tasks), 2, episodes))
    initial_q, final_q = np.empty((2, len(tasks), *outlines[0].size))
    for position, (task, outline) in enumerate(zip(tasks, outlines, strict=True)):
        agent.begin_task(outline, seed)
        # Seeding by the agent's age makes a run that is split in two equal one that is not.
        stream = np.random.SeedSequence([seed, agent.tasks_seen]).generate_state(2, np.uint64)[1]
        try:
            initial_q[position] = agent.q_values
            if isinstance(task, MDP):
                _simulate(agent, task, steps, stream, returns[position])
            else:
                _step_through(agent, task, steps, int(stream >> 33), returns[position])
            final_q[position] = agent.q_values
            agent.end_task()
        finally:
            agent.abandon_task()
    return Result(returns[:, 0], returns[:, 1], initial_q, final_q, agent.refutation)


def run_seeds(
    agent: Agent,
    tasks: Sequence[Task] | Callable[[int], Sequence[Task]],
    episodes: int = 2000,
    steps: int = 10,
    seeds: int | Iterable[int] = 10,
) -> list[Result]:
    """`run` a copy of `agent` for each seed, on as many threads as Numba may use.

    `tasks` is one sequence for all seeds, or a function from a seed to its sequence.
    """
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        seeds = range(seeds)

    def run_one(seed: int) -> Result:
        if callable(tasks):
            own = tasks(seed)
        else:
            own = [task if isinstance(task, MDP) else copy.deepcopy(task) for task in tasks]
        return run(copy.deepcopy(agent), own, episodes, steps, seed)

    cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with ThreadPoolExecutor(cores) as threads:
        return list(threads.map(run_one, seeds))


def _simulate(agent: Agent, task: MDP, steps: int, seed: np.uint64, returns: np.ndarray) -> None:
    starts = np.flatnonzero(task.start).astype(np.int32)
    offsets = np.append(task.offsets, task.offsets[-1] + len(starts))
    running_total = np.cumsum(np.append(task.probabilities, task.start[starts]))
    before_row = np.append(0.0, running_total)[offsets[:-1]]
    world = _kernel.World(
        offsets,
        np.append(task.successors, starts),
        running_total - before_row.repeat(np.diff(offsets)),
        task.outcome_rewards,
    )
    cursor = np.zeros(1, _kernel.CURSOR)
    cursor["random"] = seed
    learner = agent.open_task.learner
    while _kernel.simulate(learner.tables, world, cursor, int(steps), returns):
        agent.review()


def _step_through(
    agent: Agent, env: gymnasium.Env, steps: int, seed: int, returns: np.ndarray
) -> None:
    for episode in range(returns.shape[1]):
        observation, _ = env.reset(seed=None if episode else seed)
        discounted = total = 0.0
        for step in range(steps):
            # An environment may overwrite the array that it handed out.
            previous, action = copy.deepcopy(observation), agent.act(observation)
            observation, reward, terminated, truncated, _ = env.step(action)
            agent.observe(previous, action, float(reward), observation, terminated)
            discounted += agent.gamma**step * float(reward)
            total += float(reward)
            if terminated or truncated:
                break
        returns[:, episode] = discounted, total
