"""The report's sections on perception: what the agent sees, expects and does."""

import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from shiftrl._compilation import entry_point
from shiftrl.data.collection import collect
from shiftrl.experiments import building
from shiftrl.experiments.results import Results
from shiftrl.perception.features import StateFeatures
from shiftrl.perception.frames import evenly_spaced
from shiftrl.perception.imagery import replay, traversals
from shiftrl.perception.pixels import PixelStateEstimator
from shiftrl.report.figures import drawing, shortened
from shiftrl.report.page import Page, Picture
from shiftrl.report.tables import Table

_RANDOM_STEPS = 200
_FORECAST_STEPS = 14
_COLUMNS = 8
_LEVELS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
_ANIMATION_STEPS = 200
_ANIMATION_SIDE = 256


@entry_point
def add_sections(page: Page, results: Results) -> None:
    """Show AdaRL's first seed in the first target."""
    if results.named("adarl") is None:
        return
    target, make = next(iter(building.environments(results.spec, "targets").items()))
    policy = results.policy(target)
    if isinstance(policy.view, StateFeatures) and isinstance(
        policy.view.perception, PixelStateEstimator
    ):
        add_perception(page, policy, make, target)
        _add_turns(page, results)


def _add_turns(page: Page, results: Results) -> None:
    reframes = {
        target: results.policy(target).context.observation_factors.reframe
        for target in results.spec.targets
    }
    if any(reframe and reframe.degrees for reframe in reframes.values()):
        rows = [[target, f"{reframe.degrees:g}°"] for target, reframe in reframes.items()]
        page.table(
            Table(["Target", "Turned by"], rows),
            "The turn in θ_o, clockwise from the first source. The strips above have it undone.",
        )


def add_perception(page: Page, policy: Any, make: Callable[[], gymnasium.Env], target: str) -> None:
    """Show a policy that sees through a MiSS-VAE, in the environment that `make` makes."""
    estimator, factors = policy.view.perception, policy.context.observation_factors
    with closing(make()) as env:
        random_play = collect(env, _RANDOM_STEPS, seed=0)
        played = collect(env, _ANIMATION_STEPS, seed=0, policy=policy)

    page.heading("What the agent sees")
    if not random_play.episode_starts.all():
        frames = replay(estimator, random_play, factors, _FORECAST_STEPS)
        steps = evenly_spaced(len(frames.seen), _COLUMNS)
        rows = {name: row[steps] for name, row in frames._asdict().items()}
        page.figure(
            _strips(rows, [f"step {step}" for step in steps]),
            f"Random play in {target}. A reconstruction is drawn from the latent state alone. "
            "The predictions see no frame after step 0, only the actions.",
        )
    page.figure(
        _strips(traversals(estimator, factors, _LEVELS), [f"{level:.0f} sd" for level in _LEVELS]),
        "What each latent dimension moves, in standard deviations of random play. "
        "Velocities do not show in a single frame.",
    )
    edges = sorted(estimator.observation_edges)
    moved = [
        [name, ", ".join(part for state, part in edges if state == name) or "nothing"]
        for name in estimator.encoder.names
    ]
    page.table(
        Table(["State", "Moves"], moved, labels=2), "The learned mask from state to observation."
    )
    page.figure(
        _animation(played.observations), f"The adapted policy in {target}, for {len(played)} steps."
    )


@drawing
def _strips(rows: Mapping[str, np.ndarray], titles: Sequence[str]) -> Figure:
    height, width = next(iter(rows.values())).shape[1:3]
    size = 1.1 * len(titles) + 1.5, 1.1 * len(rows) * height / width + 0.4
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(rows), len(titles), squeeze=False)
    for (name, frames), axes in zip(rows.items(), grid, strict=True):
        axes[0].set_ylabel(shortened(name), rotation=0, ha="right", va="center")
        for frame, panel in zip(frames, axes, strict=True):
            panel.imshow(frame, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            panel.set(xticks=[], yticks=[])
            panel.spines[:].set_visible(True)
    for title, panel in zip(titles, grid[0], strict=True):
        panel.set_title(title, fontweight="normal")
    return figure


def _animation(frames: np.ndarray) -> Picture:
    """A looping GIF of every other frame, enlarged by a whole factor."""
    zoom = max(_ANIMATION_SIDE // max(frames.shape[1:3]), 1)
    size = frames.shape[2] * zoom, frames.shape[1] * zoom
    first, *rest = (
        Image.fromarray(np.squeeze(frame)).resize(size, Image.Resampling.NEAREST)
        for frame in frames[::2]
    )
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=rest, duration=60, loop=0)
    return Picture(gif.getvalue(), "image/gif")
