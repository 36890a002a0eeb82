"""A family seen from above in RGB: a robot vacuum has to reach its charger and stay there.

In each home the motors are mounted at another angle and the tiles have another colour. The angle
changes what the actions do; the colour changes only the picture. Run `python examples/vacuum.py`.
"""

import gymnasium
import numpy as np

HEIGHT, WIDTH = 48, 64
ROBOT_RADIUS = 3
PUSHES = np.array([0, 1, 1j, -1, -1j])
TILES = {
    "slate": (70, 80, 95),
    "moss": (60, 100, 70),
    "clay": (120, 85, 65),
    "sand": (170, 160, 130),
}

ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
DISC = np.hypot(*np.mgrid[-3:4, -3:4]) < ROBOT_RADIUS + 0.3


class Vacuum(gymnasium.Env):
    """Places are complex numbers, in pixels. The reward fades from 1 on the charger."""

    observation_space = gymnasium.spaces.Box(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(len(PUSHES))

    def __init__(self, motor_angle=0.0, tiles="slate"):
        self.turn = np.exp(1j * np.radians(motor_angle))
        shade = 1 + 0.2 * ((ROWS // 8 + COLUMNS // 8) % 2) + 0.003 * COLUMNS
        self.floor = (shade[..., None] * TILES[tiles]).astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        x, y = self.np_random.uniform(6, WIDTH - 6, 2), self.np_random.uniform(6, HEIGHT - 6, 2)
        self.robot, self.charger = x + 1j * y
        self.velocity, self.time = 0j, 0
        return self.picture(), {}

    def step(self, action):
        self.velocity = 0.8 * self.velocity + 0.6 * self.turn * PUSHES[action]
        free = self.robot + self.velocity
        x = min(max(free.real, ROBOT_RADIUS), WIDTH - 1 - ROBOT_RADIUS)
        y = min(max(free.imag, ROBOT_RADIUS), HEIGHT - 1 - ROBOT_RADIUS)
        self.robot, self.velocity = complex(x, y), complex(x, y) - self.robot
        self.time += 1
        reward = float(np.exp(-abs(self.robot - self.charger) / 8))
        return self.picture(), reward, False, self.time == 60, {}

    def picture(self):
        frame = self.floor.copy()
        frame[_around(self.charger, 2)] = (250, 220, 40)
        frame[_around(self.robot, ROBOT_RADIUS)][DISC] = (230, 60, 160)
        return frame


def _around(place, radius):
    row, column = round(place.imag), round(place.real)
    return slice(row - radius, row + radius + 1), slice(column - radius, column + radius + 1)


if __name__ == "__main__":
    import shiftrl

    homes = {
        f"{angle}°, {tiles}": lambda angle=angle, tiles=tiles: Vacuum(angle, tiles)
        for angle, tiles in zip(range(0, 360, 60), ["slate", "moss", "clay"] * 2, strict=True)
    }
    agent = shiftrl.AdaRL(seed=0).fit(homes)

    new_home = Vacuum(motor_angle=210, tiles="sand")
    policy = agent.adapt(shiftrl.collect(new_home, steps=50, seed=0))
    returns = shiftrl.collect(new_home, steps=1200, seed=1, policy=policy).rewards.sum() / 20
    print(f"{policy.verdict}: a mean return of {returns:.1f} out of 60")
