"""What all lifelong agents share: RMax within a task, and a memory between tasks."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, final

import numpy as np

from shiftrl import _storage
from shiftrl._errors import InputError
from shiftrl.lifelong import _kernel
from shiftrl.lifelong._checks import (
    Range,
    check_amount,
    check_count,
    check_gamma,
    check_probability,
    check_range,
    check_same_size,
    hull,
    shared_range,
)
from shiftrl.lifelong._learner import Learner
from shiftrl.lifelong._refutation import Refutation
from shiftrl.lifelong._spaces import Outline, Task, outline_of

_MOST_SAMPLES = 10**15


@dataclass(frozen=True)
class OpenTask:
    """The task that an agent is in."""

    outline: Outline
    learner: Learner


@dataclass(eq=False)
class Agent(ABC):
    """A learner that meets discrete tasks one after another.

    Args:
        gamma: The discount factor.
        n_known: The samples that make a pair known. None derives it from `epsilon` and `delta`.
        epsilon: The L1 accuracy of a known pair's model.
        delta: The chance of failure that a guarantee allows.
        reward_range: The lowest and highest reward of any task. The default is the smallest
            range that holds [0, 1] and the rewards in the tasks' tables.

    Attributes:
        tasks_seen: How many tasks the agent has finished.
        refutation: Why the agent dropped its prior, if it did.
    """

    gamma: float = 0.9
    n_known: int | None = 10
    _: KW_ONLY
    epsilon: float = 0.01
    delta: float = 0.1
    reward_range: Range | None = None

    tasks_seen: int = field(default=0, init=False, repr=False)
    refutation: Refutation | None = field(default=None, init=False, repr=False)
    _size: tuple[int, int] | None = field(default=None, init=False, repr=False)
    _rewards: Range = field(default=(0.0, 1.0), init=False, repr=False)
    _can_end: bool = field(default=False, init=False, repr=False)

    # Not a field: an open task is not saved.
    _open = None  # type: OpenTask | None

    def __post_init__(self) -> None:
        self.gamma = check_gamma(self.gamma)
        check_amount("epsilon", self.epsilon)
        check_probability("delta", self.delta)
        if self.n_known is None:
            check_probability("epsilon", self.epsilon)
        else:
            check_count("n_known", self.n_known)
        if self.reward_range is not None:
            self._rewards = self.reward_range = check_range(self.reward_range)

    def expect(self, *tasks: Task | tuple[int, int] | Outline) -> None:
        """Check that `tasks` fit this agent, and widen its reward range to hold all of them."""
        outlines = [outline_of(task) for task in tasks]
        own = self._open.outline.size if self._open else self._size
        check_same_size([*([own] if own else []), *(outline.size for outline in outlines)])
        paid = [rewards for outline in outlines for rewards in outline.paid]
        self._rewards = hull(self._rewards, shared_range(paid, self.reward_range))
        if any(outline.can_end for outline in outlines):
            self._can_end, self._rewards = True, hull(self._rewards, (0.0, 0.0))

    def begin_task(self, task: Task | tuple[int, int] | Outline, seed: int = 0) -> None:
        """Start on an MDP, an environment or a size (states, actions), and end any open task.

        The agent reads the task's spaces and the range of its rewards, never its model.
        """
        check_count("seed", seed, least=0)
        outline = outline_of(task)
        self.expect(outline)
        if self._open is not None:
            self.end_task()
        stream = np.random.SeedSequence([seed, self.tasks_seen]).generate_state(1, np.uint64)[0]
        n_known = self.samples_to_know(*outline.size)
        learner = Learner(outline.size, self.gamma, n_known, self._rewards, stream)
        self._prepare(learner)
        self._open = OpenTask(outline, learner)

    def act(self, observation: Any) -> Any:
        """The action to take, in the task's own action space."""
        task = self.open_task
        state = task.outline.states.number(observation)
        return task.outline.actions.element(_kernel.act(task.learner.tables, state))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool = False,
    ) -> None:
        """Learn from one transition. A time limit is not a termination."""
        task = self.open_task
        states, actions = task.outline.states, task.outline.actions
        low, high = self.reward_range or self._rewards
        slack = 1e-6 * (high - low)  # a float32 reward may round past its limit
        if not low - slack <= reward <= high + slack:
            raise InputError(
                f"the reward {reward} is outside the range [{low:g}, {high:g}]; give the agent "
                "a reward_range=(lowest, highest) that holds every reward"
            )
        if terminated and not self._can_end:
            raise InputError("an MDP without a sink cannot terminate")
        successor = states.size if terminated else states.number(next_observation)
        step = states.number(observation), actions.number(action), float(reward), successor
        if _kernel.observe(task.learner.tables, *step):
            self.review()

    def end_task(self) -> None:
        """Move what the open task has taught into memory."""
        learner = self.open_task.learner
        self._remember(learner)
        self._size, self._open = learner.size, None
        self.tasks_seen += 1

    def abandon_task(self) -> None:
        """Leave the open task, if there is one, and remember nothing of it."""
        self._open = None

    @property
    def q_values(self) -> np.ndarray:
        """The optimistic Q[s, a] that the agent acts on in the open task."""
        return self.open_task.learner.q.copy()

    @property
    def open_task(self) -> OpenTask:
        if self._open is None:
            raise InputError("no task is open; call begin_task first")
        return self._open

    def review(self) -> None:
        """Do what the compiled loop has paused for. `observe` and `run` call this."""
        learner = self.open_task.learner
        header = learner.header
        learner.make_room(header["n_edges"])
        if (
            header["steps"] >= header["review_at_step"]
            or header["known_pairs"] >= header["review_at_known"]
        ):
            self._review(learner)

    def samples_to_know(self, n_states: int, n_actions: int) -> int:
        """`n_known`, or the count that makes every pair `epsilon`-accurate but for `delta`."""
        if self.n_known is not None:
            return min(self.n_known, _MOST_SAMPLES)
        # The L1 bound of Weissman et al. (2003), with a union over pairs, rewards and transitions.
        log_events = (n_states + 1) * math.log(2) + math.log(2 * n_states * n_actions / self.delta)
        return math.ceil(min(2 * log_events / self.epsilon / self.epsilon, _MOST_SAMPLES))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings and the memory to the folder `path`, for `lifelong.load`."""
        if self._open is not None:
            raise InputError("an agent is saved between tasks; call end_task first")
        _storage.save(self, path)

    @abstractmethod
    def _prepare(self, learner: Learner) -> None:
        """Put memory to use in a new task."""

    @abstractmethod
    def _remember(self, learner: Learner) -> None:
        """Add a finished task to memory."""

    def _review(self, learner: Learner) -> None:  # noqa: B027
        """Called when the header's `review_at_step` or `review_at_known` is reached."""


@final
@_storage.stored("rmax")
@dataclass(eq=False)
class RMax(Agent):
    """RMax (Brafman and Tennenholtz, 2002), which starts every task from nothing."""

    def _prepare(self, learner: Learner) -> None:
        pass

    def _remember(self, learner: Learner) -> None:
        pass


def load(path: str | os.PathLike[str]) -> Agent:
    """Read an agent that `Agent.save` wrote. No code from the folder is run."""
    agent = _storage.load(path)
    if not isinstance(agent, Agent):
        raise InputError(f"{path} holds a {type(agent).__name__}, not a lifelong agent")
    return agent
