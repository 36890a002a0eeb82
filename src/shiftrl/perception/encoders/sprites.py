"""The sprite encoder, for large frames in which small things move over a still background."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from shiftrl._storage import stored
from shiftrl.data.spaces import Actions
from shiftrl.perception.base import Doubt, Gaps
from shiftrl.perception.encoders.base import (
    CALIBRATION_STEPS,
    Code,
    Encoder,
    Picture,
    misplacement,
)
from shiftrl.perception.encoders.search import Found, Search
from shiftrl.perception.encoders.sprite_scene import Scene, discover_scene
from shiftrl.perception.encoders.sprite_transform import NearestTransform, ObservationTransform
from shiftrl.perception.frames import block_size
from shiftrl.perception.record import Record

Measures = Float[Array, "sprite 3"]
"""Each sprite's x to the right and y upwards in the reference's pixels, and 1 if it is in view."""

_MEASURES = ("x", "y", "shown")
_SHOWN = _MEASURES.index("shown")
_FAINTEST = 0.1
_DISCOVERY_STEPS = 600


@final
@stored("sprite-encoder")
class SpriteEncoder(Encoder):
    """The code is where each sprite is, and whether it shows, as far as those vary.

    Its appearance is an `ObservationTransform`, which is also the sensor that reads the frames.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    resolution: int = eqx.field(static=True)
    centre: Code
    scale: Code
    resting: Measures
    """The mean of every measure, for those that are not in the code."""
    chosen: tuple[tuple[int, int], ...] = eqx.field(static=True)
    """The sprite and the measure of each dimension of the code."""
    scene: Scene = eqx.field(static=True)

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(f"sprite{index}" for index in range(len(self.resting)))

    @property
    def colliding(self) -> tuple[str, ...]:
        owners = [sprite for sprite, _ in self.chosen]
        return tuple(compress(self.names, np.isin(owners, self.scene.crossing)))

    @property
    def gaps(self) -> Gaps | None:
        """Along x and y, for each pair of sprites whose lanes cross."""
        if not len(self.scene.crossing):
            return None
        # The measures are affine in the code.
        codes = np.eye(len(self.names) + 1, len(self.names), k=-1, dtype=np.float32)
        places = np.asarray(jax.vmap(self._decode)(jnp.asarray(codes)))[..., :_SHOWN]
        first, second = self.scene.crossing.T
        touching = (self.scene.extents[first] + self.scene.extents[second]).max(1) / 2
        gaps = (places[:, first] - places[:, second]) / touching[:, None]
        gaps = gaps.reshape(len(codes), -1).astype(np.float32)
        return Gaps(gaps[1:] - gaps[0], gaps[0])

    def appearance_of(self, record: Record, actions: Actions) -> ObservationTransform:
        return self.scene.transform_of(record.footage(actions, CALIBRATION_STEPS))

    def common_appearance(self, appearances: Sequence[ObservationTransform]) -> NearestTransform:
        return NearestTransform(tuple(appearances))

    def doubt(self, appearance: ObservationTransform) -> Doubt | None:
        return appearance.doubt(self.scene.transforms)

    def blur(self, appearance: ObservationTransform, coarseness: float) -> np.ndarray:
        resampled = appearance.degrees % 90 or np.any(appearance.scale != 1)
        extra_noise = float(
            appearance.noise - max(transform.noise for transform in self.scene.transforms)
        )
        pixels = misplacement(1 / appearance.scale.min() if resampled else 0, extra_noise, False)
        return pixels * (np.transpose(self.chosen)[1] != _SHOWN) / np.asarray(self.scale)

    def see(self, observation: Array, appearance: ObservationTransform) -> Measures:
        return _measures(observation, self.scene)

    def encode(self, reading: Measures) -> tuple[Code, Code]:
        centre, scale = jax.lax.stop_gradient((self.centre, self.scale))
        sprites, measures = np.transpose(self.chosen)
        in_view = jnp.where(measures == _SHOWN, 1, reading[sprites, _SHOWN])
        return (reading[sprites, measures] - centre) / scale, in_view

    def reconstruction_loss(self, codes: Array, readings: Measures) -> Array:
        """Nats a frame, if each sprite is seen within about a pixel of where the code puts it."""
        errors = jnp.square(jax.vmap(self._decode)(codes) - readings)
        placing = errors[..., :_SHOWN].sum(-1) * readings[..., _SHOWN]
        return (jnp.log1p(placing / 2) + errors[..., _SHOWN]).sum(-1).mean()

    def draw(self, code: Code, appearance: ObservationTransform) -> Picture:
        """The frame with theta_o undone: each sprite as a box on the reference's background."""
        image = jnp.asarray(self.scene.background / 255, jnp.float32)
        rows, columns = (np.arange(side) - (side - 1) / 2 for side in image.shape[:2])
        for (x, y, shown), (height, width), colour in zip(
            self._decode(code), self.scene.extents, self.scene.palette, strict=True
        ):
            down = jnp.clip((height + 1) / 2 - jnp.abs(rows + y), 0, 1)
            across = jnp.clip((width + 1) / 2 - jnp.abs(columns - x), 0, 1)
            image += (shown > 0.5) * jnp.outer(down, across)[..., None] * (colour / 255 - image)
        return image

    def edge_strengths(self) -> Array:
        return jnp.eye(len(self.resting))[:, np.transpose(self.chosen)[0]]

    def jump_sizes(self) -> Code:
        moves = np.transpose(self.chosen)[1] != _SHOWN
        return jax.lax.stop_gradient(moves * self.resolution / 4 / self.scale)

    def _decode(self, code: Code) -> Measures:
        centre, scale, resting = jax.lax.stop_gradient((self.centre, self.scale, self.resting))
        return jnp.asarray(resting).at[tuple(np.transpose(self.chosen))].set(centre + scale * code)


def discover(search: Search) -> Found | None:
    """An encoder, if shrinking the frames would leave a moving thing less than one pixel."""
    records, actions = search.records, search.actions
    block = max(block_size(one.data.observations.shape[1:3], search.resolution) for one in records)
    if not (search.insist or (search.still and block > 1)):
        return None
    domains = [one.footage(actions, _DISCOVERY_STEPS) for one in records]
    scene = discover_scene(domains, search.most_objects)
    if scene is None or not (search.insist or scene.areas.min() < block**2):
        return None
    readings: list[np.ndarray] = []
    for record in records:
        footage = record.footage(actions, CALIBRATION_STEPS)
        transform = scene.transform_of(footage)
        scene = replace(scene, transforms=(*scene.transforms, transform))
        readings += map(transform.open(footage.frames.shape[1:]), footage.frames)

    measures = np.asarray(_measures(np.array(readings), scene))
    hidden = (measures[..., _SHOWN:] == 0) & (np.arange(len(_MEASURES)) != _SHOWN)
    seen = np.ma.array(measures, mask=hidden)
    means, spreads = seen.mean(0).filled(0), seen.std(0).filled(0)
    side = max(scene.regions.shape)
    least_motion = 0.005 * side
    varies = spreads > [least_motion, least_motion, 0.25]
    if not varies.any():
        return None
    arrays = (jnp.asarray(np.float32(array)) for array in (means[varies], spreads[varies], means))
    centre, scale, resting = arrays
    chosen = tuple((sprite, measure) for sprite, measure in np.argwhere(varies).tolist())
    names = tuple(f"sprite{sprite}_{_MEASURES[measure]}" for sprite, measure in chosen)
    encoder = SpriteEncoder(names, side, centre, scale, resting, chosen, scene)
    return Found(encoder, scene.transforms)


def _measures(readings: Array | np.ndarray, scene: Scene) -> Measures:
    rows, columns, areas = (readings[..., index::3] for index in range(3))
    return jnp.stack([columns, -rows, areas > _FAINTEST * scene.areas], axis=-1)
