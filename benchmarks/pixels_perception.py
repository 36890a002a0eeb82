"""The encoders and posteriors side by side on pixel Cartpole, and how fast they train.

    taskset -c 0 python benchmarks/pixels_perception.py [--size 64] [--posteriors window]

Speed is frames trained on per CPU second, after compilation. If PyTorch is installed, a
convolutional autoencoder is timed on the same frames in the same run.
"""

import argparse
import importlib.util
import itertools
import time

import numpy as np
from pixels import probe, rank_correlation

import shiftrl
from shiftrl import _progress
from shiftrl.envs import cartpole_pixels
from shiftrl.perception import objective
from shiftrl.perception.miss_vae import MiSSVAE

SOURCES, TARGETS = (5, 10, 20, 30, 40), (15, 55)
BATCH = objective.WINDOWS * objective.WINDOW


def timed_fit(settings, data, seed):
    """The fit, and its frames per CPU second from the second burst of updates to the last."""
    pixels = []

    def note(stage, done, total):
        pixels.append((done / total * settings.updates * BATCH, time.process_time()))

    with _progress.listening(note):
        estimator = settings.fit(data, seed)
    frames, seconds = np.subtract(pixels[-1], pixels[1])
    return estimator, frames / seconds


def torch_speed(frames, updates=12):
    """A four-layer convolutional autoencoder of the kind that world models use."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    widths, side = (3, 16, 32, 64, 64), frames.shape[1] // 16
    layers = []
    for narrow, wide in itertools.pairwise(widths):
        layers += [nn.Conv2d(narrow, wide, 4, 2, 1), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(64 * side**2, 8), nn.Linear(8, 64 * side**2)]
    layers += [nn.Unflatten(1, (64, side, side))]
    for wide, narrow in itertools.pairwise(widths[::-1]):
        layers += [nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters())
    images = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255

    def update():
        batch = images[torch.randint(len(images), (BATCH,))]
        optimiser.zero_grad()
        nn.functional.mse_loss(network(batch), batch).backward()
        optimiser.step()

    update()
    began = time.process_time()
    for _ in range(updates):
        update()
    return updates * BATCH / (time.process_time() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=32, help="a multiple of 16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--encoders", nargs="+", default=["objects", "patches"])
    parser.add_argument("--posteriors", nargs="+", default=["window", "recurrent"])
    options = parser.parse_args()

    def play(gravity, steps):
        env = cartpole_pixels.make(gravity=gravity, size=options.size)
        return shiftrl.collect(env, steps, seed=100 * options.seed + gravity)

    data = {str(gravity): play(gravity, 3000) for gravity in SOURCES}
    logs = [log[:900] for log in data.values()] + [play(gravity, 50) for gravity in TARGETS]
    domains = [{"gravity": gravity, "size": options.size} for gravity in SOURCES]
    for encoder, posterior in itertools.product(options.encoders, options.posteriors):
        estimator, speed = timed_fit(
            MiSSVAE(encoder=encoder, posterior=posterior), data, options.seed
        )
        factors = [estimator.dynamics_factors(log, estimator.calibrate(log)) for log in logs]
        rank = rank_correlation(np.array(factors), SOURCES + TARGETS, len(SOURCES))
        print(
            f"{encoder:8} {posterior:10} {len(estimator.names):2} states, "
            f"probe R² {probe(estimator, domains).round(3)}, rank correlation {rank:.2f}, "
            f"{speed:,.0f} frames per CPU s",
            flush=True,
        )
    if importlib.util.find_spec("torch"):
        print(f"PyTorch autoencoder: {torch_speed(data['5'].observations):,.0f} frames per CPU s")


if __name__ == "__main__":
    main()
