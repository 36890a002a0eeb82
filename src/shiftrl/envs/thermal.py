"""An oven with hidden state, dead time, a noisy sensor and a setpoint that steps."""

from collections import deque
from typing import Any, final

import gymnasium
import numpy as np
from gymnasium import spaces

from shiftrl.envs import refuse_rendering


@final
class Oven(gymnasium.Env):
    """The heater, from 0 to 1, warms an element that no sensor shows, and that warms the chamber.

    Full heat would hold the chamber `power` degrees above the room. The chamber loses the share
    `loss` of that excess in a step, and the element follows the heater at the rate `response`,
    `delay` steps late. The reward is minus the chamber's distance from the setpoint.
    """

    state_names = ("temperature", "setpoint")
    room, setpoints, mean_hold = 20.0, (40.0, 60.0), 60
    sensor_noise, draught = 0.1, 0.03

    def __init__(
        self,
        power: float = 80.0,
        loss: float = 0.04,
        response: float = 0.2,
        delay: int = 3,
        render_mode: str | None = None,
    ) -> None:
        refuse_rendering(render_mode)
        self.power, self.loss, self.response, self.delay = power, loss, response, delay
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(0.0, 1.0, (1,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.chamber, self.setpoint = self.np_random.uniform(*self.setpoints, 2)
        self.element = (self.chamber - self.room) / self.power
        self.on_the_way = deque([self.element] * self.delay)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, rng = -abs(self.chamber - self.setpoint), self.np_random
        self.on_the_way.append(float(np.clip(action, 0, 1).item()))
        self.element += self.response * (self.on_the_way.popleft() - self.element)
        self.chamber += self.loss * (self.room + self.power * self.element - self.chamber)
        self.chamber += rng.normal(0, self.draught)
        if rng.random() < 1 / self.mean_hold:
            self.setpoint = rng.uniform(*self.setpoints)
        return self._observe(), float(reward), False, False, {}

    def _observe(self) -> np.ndarray:
        measured = self.np_random.normal(self.chamber, self.sensor_noise)
        return np.array([measured, self.setpoint], np.float32)


@final
class PIController:
    """The usual controller of one oven, with Gaussian `dither` added to its output.

    Its integral stops at the heater's limits.
    """

    def __init__(
        self, gain: float = 0.012, reset_time: float = 30.0, dither: float = 0.0, seed: int = 0
    ) -> None:
        self.gain, self.reset_time, self.dither = gain, reset_time, dither
        self._rng = np.random.default_rng(seed)

    def predict(
        self, observation: np.ndarray, state: float | None = None, episode_start: Any = False
    ) -> tuple[np.ndarray, float]:
        error = float(observation[1] - observation[0])
        integral = 0.4 if state is None or np.any(episode_start) else state
        heat = integral + self.gain * error
        if 0 < heat < 1:
            integral += self.gain * error / self.reset_time
        return np.clip(self._rng.normal([heat], self.dither), 0, 1).astype(np.float32), integral
