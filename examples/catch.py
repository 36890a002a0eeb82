"""A small game in RGB, seen through cameras that are mounted in different ways.

Run `shiftrl run examples/catch.toml --out runs/catch`.
"""

import gymnasium
import numpy as np

from shiftrl.envs.image_wrappers import AddNoise, Recolour, Rotate, Shrink

HEIGHT, WIDTH = 40, 60
PADDLE_REACH = 5
BALLS = 10


class Catch(gymnasium.Env):
    """A paddle earns 1 for each ball that it catches, and −1 for each that it misses."""

    observation_space = gymnasium.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.paddle, self.balls = WIDTH // 2, 0
        self.drop()
        return self.picture(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + 3 * action, PADDLE_REACH, WIDTH - PADDLE_REACH)
        self.row, self.column = self.row + 2, self.column + self.drift
        if not 3 < self.column < WIDTH - 3:
            self.drift = -self.drift
        reward = 0.0
        if self.row >= HEIGHT - 6:
            reward = 1.0 if abs(self.column - self.paddle) <= PADDLE_REACH + 1 else -1.0
            self.balls += 1
            self.drop()
        return self.picture(), reward, False, self.balls == BALLS, {}

    def drop(self):
        self.row = 2
        self.column, self.drift = self.np_random.uniform([4, -1], [WIDTH - 4, 1])

    def picture(self):
        frame, column = np.full((HEIGHT, WIDTH, 3), (20, 30, 70), np.uint8), round(self.column)
        frame[-4:-2, self.paddle - PADDLE_REACH : self.paddle + PADDLE_REACH] = (90, 200, 90)
        frame[self.row - 1 : self.row + 2, column - 1 : column + 2] = (240, 220, 60)
        return frame


def make(degrees=0, shrink=1, colour=(1, 1, 1), noise=0):
    return AddNoise(Rotate(Shrink(Recolour(Catch(), colour), shrink), degrees), noise)
