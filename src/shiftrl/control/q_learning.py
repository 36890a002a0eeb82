"""What the learners of action values share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from shiftrl._errors import InputError
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.learner import Learner, LearnerState, anneal
from shiftrl.control.networks import QNetwork
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions, DiscreteActions

Penalty = Callable[[QNetwork], Array | float]


def no_penalty(network: QNetwork) -> float:
    return 0.0


@dataclass(frozen=True, kw_only=True)
class QLearner(Learner):
    """A duelling network that explores ε-greedily.

    Attributes:
        exploration: The share of training over which ε falls from 1 to `final_epsilon`.
        persistence: The share of the environments that hold each random action for several steps.
    """

    hidden: tuple[int, ...] = (64, 64)
    learning_rate: float = 1e-3
    exploration: float = 0.2
    final_epsilon: float = 0.05
    persistence: float = 0.25

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> QNetwork:
        return QNetwork.new(features, self.hidden, self.discrete(actions).sizes, rng)

    def discrete(self, actions: Actions) -> DiscreteActions:
        if not isinstance(actions, DiscreteActions):
            raise InputError(f"{type(self).__name__} needs discrete actions, got {actions}")
        return actions

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> EpsilonGreedy:
        epsilon = anneal(1.0, self.final_epsilon, progress / self.exploration)
        return EpsilonGreedy(state.network, epsilon, actions, self.persistence)

    @abstractmethod
    def update(
        self,
        state: LearnerState,
        experience: Experience,
        progress: Array,
        key: PRNGKeyArray,
        penalty: Penalty = no_penalty,
    ) -> LearnerState:
        """Learn from one rollout, with `penalty` added to the loss."""
