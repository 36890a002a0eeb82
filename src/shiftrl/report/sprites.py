"""The report's section on theta_o as a transform: each domain's frame, before and after."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from shiftrl._compilation import entry_point
from shiftrl.data.collection import collect
from shiftrl.experiments import building
from shiftrl.experiments.results import Results
from shiftrl.perception.encoders.sprite_scene import Scene
from shiftrl.perception.encoders.sprite_transform import ObservationTransform
from shiftrl.perception.encoders.sprites import SpriteEncoder
from shiftrl.report.figures import WIDTH, drawing, shortened
from shiftrl.report.page import Page
from shiftrl.report.tables import Table

_RANDOM_STEPS = 24
_COLUMNS = 7
_OUTLINE = 3


class _Example(NamedTuple):
    frame: np.ndarray
    transform: ObservationTransform
    sprites: np.ndarray


@entry_point
def add_sections(page: Page, results: Results) -> None:
    """Show what AdaRL's first seed made of every domain, if it sees through the sprite encoder."""
    if results.named("adarl") is None:
        return
    spec = results.spec
    policies = {target: results.policy(target) for target in spec.targets}
    encoder = getattr(next(iter(policies.values())).view.perception, "encoder", None)
    if not isinstance(encoder, SpriteEncoder):
        return
    sources, targets = (building.environments(spec, role) for role in ("sources", "targets"))
    examples = {
        name: _example(make, transform)
        for (name, make), transform in zip(sources.items(), encoder.scene.transforms, strict=True)
    }
    for name, make in targets.items():
        transform = policies[name].context.observation_factors.appearance
        examples[f"{name} (target)"] = _example(make, transform)

    page.heading("How the frames differ")
    names = list(examples)
    for start in range(0, len(names), _COLUMNS):
        page.figure(
            _draw(
                {name: examples[name] for name in names[start : start + _COLUMNS]}, encoder.scene
            ),
            "One moment of random play in each domain. Undoing θ_o turns, scales and recolours "
            "the frame to match the reference source. The policy gets only the sprites' places.",
        )
    header = ["Domain", "Turned by", "Scale", "Noise", "Sprites' colours", "Background unexplained"]
    page.table(
        Table(header, [[name, *_figures(one.transform)] for name, one in examples.items()]),
        "θ_o, estimated from each domain's frames and actions alone. Turns are clockwise, and "
        "noise is a standard deviation on the scale of 0 to 255.",
    )


def _example(make: Callable[[], gymnasium.Env], transform: ObservationTransform) -> _Example:
    """The last frame of a little random play among those that show the most sprites."""
    with closing(make()) as env:
        frames = collect(env, _RANDOM_STEPS, seed=0).next_observations[::-1]
    readings = np.array(list(map(transform.open(frames.shape[1:]), frames))).reshape(
        len(frames), -1, 3
    )
    fullest = np.count_nonzero(readings[..., 2], axis=1).argmax()
    return _Example(np.atleast_3d(frames[fullest]), transform, readings[fullest])


def _figures(transform: ObservationTransform) -> list[str]:
    palette = np.broadcast_to(transform.palette, (len(transform.palette), 3))
    colours = [
        "#" + np.rint(colour).astype(np.uint8).tobytes().hex() if found else "not seen"
        for colour, found in zip(palette, transform.found, strict=True)
    ]
    scale = np.sqrt(transform.scale.prod())
    turn, noise = f"{transform.degrees:g}°", f"{transform.noise:.2f}"
    return [turn, f"{scale:.2f}", noise, " ".join(colours), f"{transform.misfit:.1%}"]


@drawing
def _draw(examples: Mapping[str, _Example], scene: Scene) -> Figure:
    side = min(WIDTH / len(examples), 2.2)
    figure = Figure(figsize=(side * len(examples), 3.7 * side), layout="constrained")
    grid = figure.subplots(3, len(examples), squeeze=False, gridspec_kw={"wspace": 0.08})
    middle = (np.array(scene.regions.shape) - 1) / 2
    for (name, (frame, transform, sprites)), panels in zip(examples.items(), grid.T, strict=True):
        restored = scene.restored(frame, transform)
        for panel, image in zip(panels, (frame, restored, restored // 2), strict=True):
            panel.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="none")
            panel.set(xticks=[], yticks=[])
            panel.spines[:].set_visible(False)
        height, width = frame.shape[:2]
        panels[0].set_title(f"{shortened(name, 20)}\n{height} × {width}", fontweight="normal")
        for index in np.flatnonzero(sprites[:, 2]):
            size = scene.extents[index] + 2 * _OUTLINE
            top, left = sprites[index, :2] + middle - size / 2
            panels[2].add_patch(Rectangle((left, top), *size[::-1], fill=False, color="white"))
            panels[2].text(left + size[1] / 2, top - 2, str(index), color="white", ha="center")
    for label, panel in zip(("as seen", "θ_o undone", "sprites found"), grid[:, 0], strict=True):
        panel.set_ylabel(label)
    return figure
