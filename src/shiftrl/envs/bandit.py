"""A Bernoulli bandit: the smallest task in which odds can change while outcomes do not."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from shiftrl._errors import InputError
from shiftrl.envs import refuse_rendering


class BanditEnv(gymnasium.Env):
    """One state, and an action per arm that pays 1 with that arm's chance. It never ends."""

    def __init__(
        self, chances: Sequence[float] = (0.1, 0.5, 0.3), render_mode: str | None = None
    ) -> None:
        refuse_rendering(render_mode)
        if len(chances) == 0 or not all(0 <= chance <= 1 for chance in chances):
            raise InputError(f"chances must list a probability for each arm, not {chances}")
        self.chances = tuple(chances)
        self.observation_space = gymnasium.spaces.Discrete(1)
        self.action_space = gymnasium.spaces.Discrete(len(chances))
        self.initial_state_distrib = [1.0]
        self.P = [[[(win, 0, 1.0, False), (1 - win, 0, 0.0, False)] for win in chances]]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        return 0, float(self.np_random.random() < self.chances[action]), False, False, {}
