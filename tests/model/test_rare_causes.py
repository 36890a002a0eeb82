import numpy as np

import shiftrl


def catching(speed, seed, episodes=150, steps=16):
    """A ball falls for `steps`, and the last one pays 1 if the paddle is under it, or else −1."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(3, size=(episodes, steps))
    moves = np.pad(speed * (actions - 1), ((0, 0), (1, 0)))
    paddle = rng.uniform(-1, 1, (episodes, 1)) + moves.cumsum(1)
    ball = rng.uniform(-1, 1, (episodes, 1)) + rng.normal(0, 0.02, paddle.shape).cumsum(1)
    height = np.broadcast_to(np.arange(steps, -1, -1), paddle.shape)
    weather = rng.normal(size=paddle.shape).cumsum(1)
    states = np.stack([paddle, ball, height, weather], axis=-1)
    before, after = states[:, :-1].reshape(-1, 4), states[:, 1:].reshape(-1, 4)
    lands = after[:, 2] == 0
    rewards = lands * np.where(np.abs(before[:, 0] - before[:, 1]) < 0.5, 1, -1)
    names = ["paddle", "ball", "height", "weather"]
    return shiftrl.Trajectories(before, actions.ravel(), rewards, after, lands, state_names=names)


def test_what_decides_a_rare_reward_is_needed_and_nothing_else_is():
    found = shiftrl.explain({"slow": catching(0.05, seed=0), "fast": catching(0.1, seed=1)})
    assert set(found.parents["reward"]) == {"paddle", "ball", "height"}
    assert found.minimal_states == {"paddle", "ball", "height"}
    assert found.changed == {"paddle"}
