"""How well theta_o is recovered from 50 transitions, on Pong and on other Atari games.

    python benchmarks/pong_perception.py [GAME ...] [--draws 5]

The sprite encoder is found on 0° and 180°, with the same code and settings for every game. Each
draw is new random play. The error is the gap between a sprite's place in the changed frames and in
the same play unchanged, in pixels. On Pong the places are also probed against the console's memory.
"""

import argparse
from contextlib import closing

import numpy as np

import shiftrl
from shiftrl.control.sensors import sensed
from shiftrl.data.spaces import read_action_space
from shiftrl.envs import atari
from shiftrl.perception.encoders.search import Search
from shiftrl.perception.encoders.sprites import discover
from shiftrl.perception.record import Record

CHANGES = [
    {"orientation": 90},
    {"orientation": 270},
    {"orientation": 37},
    {"size": 9},
    {"orientation": 90, "colour": "yellow", "noise": 2.75},
]
PONG_MEMORY = {"player y": 51, "opponent y": 50, "ball x": 49, "ball y": 54}


def random_play(game, steps, seed, **change):
    with closing(atari.make(game, **change)) as env:
        return shiftrl.collect(env, steps, seed)


def sprites_in(data, transform):
    return sensed(data, transform).observations.reshape(len(data), -1, 3)


def probe_pong(transform, steps=1000):
    """R² of each place in memory on its best single coordinate, where that sprite shows."""
    with closing(atari.make("pong")) as env:
        read, rows = transform.open(env.observation_space.shape), []
        env.reset(seed=99)
        for action in np.random.default_rng(0).integers(env.action_space.n, size=steps):
            frame, _, over, *_ = env.step(action)
            rows.append((read(frame).reshape(-1, 3), env.unwrapped.ale.getRAM()))
            if over:
                env.reset()
    sprites, memory = map(np.array, zip(*rows, strict=True))
    for name, address in PONG_MEMORY.items():
        fits = [
            np.corrcoef(sprite[shown, axis], memory[shown, address])[0, 1] ** 2
            for sprite in sprites.swapaxes(0, 1)
            for shown in [sprite[:, 2] > 0]
            for axis in (0, 1)
            if sprite[shown, axis].std() > 1
        ]
        print(f"  {name}: R² {max(fits):.3f}")


def measure(game, draws):
    sources = [random_play(game, 500, seed, orientation=180 * seed) for seed in (0, 1)]
    actions = read_action_space(sources[0].action_space)
    found = discover(Search(list(map(Record.of, sources)), actions, None, 64, 6, 1, 1, insist=True))
    if found is None:
        print(f"{game}: no sprite found")
        return
    encoder, (upright, _) = found
    print(f"{game}: sprites of {encoder.scene.areas.round().tolist()} pixels")
    if game == "pong":
        probe_pong(upright)
    seeds = range(100, 100 + draws)
    plain = [sprites_in(random_play(game, 50, seed), upright) for seed in seeds]
    for change in CHANGES:
        right, doubted, gaps = 0, 0, []
        for seed, expected in zip(seeds, plain, strict=True):
            data = random_play(game, 50, seed, **change)
            transform = encoder.appearance_of(Record.of(data), actions)
            turn = (transform.degrees - change.get("orientation", 0) + 180) % 360 - 180
            right += abs(turn) <= 1 and np.allclose(
                transform.scale**-2, change.get("size", 1), rtol=0.05
            )
            doubted += encoder.doubt(transform) is not None
            seen = sprites_in(data, transform)
            both = (seen[..., 2] > 0) & (expected[..., 2] > 0)
            gaps += np.linalg.norm((seen - expected)[both][:, :2], axis=1).tolist()
        print(
            f"  {change}: right in {right} of {draws}, doubted in {doubted}, "
            f"mean error {np.mean(gaps):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("games", nargs="*", default=["pong", "boxing", "breakout"])
    parser.add_argument("--draws", type=int, default=5)
    options = parser.parse_args()
    for game in options.games:
        measure(game, options.draws)
