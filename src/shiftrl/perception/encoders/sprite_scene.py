"""What the domains of a family show in common, and estimating each one's transform."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from shiftrl._storage import stored
from shiftrl.perception.background import Background, Image, distance, find_background
from shiftrl.perception.encoders.sprite_blobs import (
    Blobs,
    moving_blobs,
    same_hue,
    sort_into_sprites,
)
from shiftrl.perception.encoders.sprite_transform import ObservationTransform
from shiftrl.perception.frames import evenly_spaced
from shiftrl.perception.placement import (
    Placement,
    Regions,
    likely_placements,
    regions_of,
    repainted,
    undone,
)
from shiftrl.perception.record import Footage

_LANE_MARGIN = 0.015
_ARENA_MARGIN = 0.035
_ARENA_FRAMES = 60
_NO_MATCH = 3.0
_BACKGROUND_WEIGHT = 20.0


@final
@stored("scene")
@dataclass(frozen=True, eq=False)
class Scene:
    """The reference source's background and sprites, largest sprite first.

    Only `background` and `palette` hold colours, and they play no part in placing another domain.
    """

    background: Image
    regions: Regions
    palette: Float[np.ndarray, "sprite channel"]
    areas: Float[np.ndarray, " sprite"]
    extents: Float[np.ndarray, "sprite 2"]
    lanes: Float[np.ndarray, "sprite 2 2"]
    arena: Float[np.ndarray, "2 2"]
    responses: Float[np.ndarray, "sprite two_actions 2"]
    """How the last two actions move each sprite, by least squares."""
    largest_frame: int
    transforms: tuple[ObservationTransform, ...] = ()
    """The sources' transforms."""

    @property
    def crossing(self) -> Int[np.ndarray, "pair 2"]:
        """The pairs of sprites whose lanes cross."""
        least, greatest = self.lanes.swapaxes(0, 1)
        cross = np.all((least[:, None] <= greatest) & (least <= greatest[:, None]), axis=2)
        return np.argwhere(np.triu(cross, 1))

    def transform_of(self, footage: Footage) -> ObservationTransform:
        """The transform that best explains the background, the sprites' places and their moves.

        A sprite that is not seen to move takes its colour from a source with this background.
        """
        background = find_background(footage.frames)
        rivals = likely_placements(self.regions, background.image)
        clean, _ = repainted(self.regions, background, rivals[0][1])
        groups = _sprites_in(footage, background._replace(image=clean))
        matches = [self._match(groups, footage, placement) for _, placement in rivals]
        best = np.argmin(
            [
                _BACKGROUND_WEIGHT * error + cost
                for (error, _), (cost, _) in zip(rivals, matches, strict=True)
            ]
        )
        placement, owned = rivals[best][1], matches[best][1]
        image, misfit = repainted(self.regions, background, placement)

        usual = np.median(image, axis=(0, 1))
        palette, found = _inherited_palette(
            usual, background.threshold, self.transforms, len(self.areas)
        )
        explained = 0
        for sprite, group in owned.items():
            # Blur pales a small sprite, so a known colour stands if it is this one but bolder.
            old, new = palette[sprite] - usual, group.solid_colour() - usual
            if not same_hue(old, new) or old @ old < new @ new:
                palette[sprite] = usual + new
            found[sprite] = True
            explained += self._in_lane(sprite, group.centre @ placement.undo).sum()
        moved = sum(len(group.frame) for group in groups)
        return ObservationTransform(
            degrees=np.array(placement.degrees, np.float32),
            scale=placement.scale.astype(np.float32),
            shape=np.array(image.shape, np.int32),
            padded_background=np.pad(image.ravel(), (0, max(self.largest_frame - image.size, 0))),
            palette=palette,
            noise=np.array(background.noise, np.float32),
            threshold=np.array(background.threshold, np.int32),
            lanes=self.lanes.astype(np.float32),
            arena=self.arena.astype(np.float32),
            found=found,
            misfit=np.array(misfit, np.float32),
            strays=np.array((moved - explained) / max(moved, 1), np.float32),
        )

    def restored(self, frame: Image, transform: ObservationTransform) -> Image:
        """`frame` as the reference would show it, for people to look at."""
        size = self.regions.shape
        seen, under = (
            undone(image, transform.placement, size) for image in (frame, transform.background)
        )
        colours = [under, *transform.palette]
        nearest = np.argmin([distance(seen, colour) for colour in colours], axis=0)
        shown = np.where(nearest[..., None] > 0, self.palette[nearest - 1], self.background)
        return shown.astype(np.uint8)

    def _match(
        self, groups: Sequence[Blobs], footage: Footage, placement: Placement
    ) -> tuple[float, dict[int, Blobs]]:
        """Pair the groups with the sprites, by anything but colour. The cost is at most zero."""
        costs = np.zeros((len(self.areas), len(groups)))
        rooms = np.log(np.prod(np.diff(self.lanes, axis=1), axis=(1, 2)))
        for index, group in enumerate(groups):
            places = group.centre @ placement.undo
            area = np.median(group.area) / np.prod(placement.scale)
            causes, moves = _moves(group, places, footage)
            for sprite, response in enumerate(self.responses):
                off_lane = 1 - self._in_lane(sprite, places).mean()
                unforeseen = (np.sum((moves - causes @ response) ** 2) + 1) / (np.sum(moves**2) + 1)
                costs[sprite, index] = (
                    _NO_MATCH * (off_lane - 1)
                    + abs(np.log(area / self.areas[sprite]))
                    + 0.1 * (rooms[sprite] - rooms.min())
                    + np.clip(np.log(unforeseen), -1, 1)
                )
        pairs = zip(*linear_sum_assignment(np.minimum(costs, 0)), strict=True)
        kept = [(sprite, index) for sprite, index in pairs if costs[sprite, index] < 0]
        return sum(costs[pair] for pair in kept), {sprite: groups[index] for sprite, index in kept}

    def _in_lane(self, sprite: int, places: np.ndarray) -> np.ndarray:
        least, greatest = self.lanes[sprite]
        return np.all((least <= places) & (places <= greatest), axis=1)


def discover_scene(domains: Sequence[Footage], most: int) -> Scene | None:
    """The scene as the sharpest of `domains` shows it; None if nothing is seen to move."""
    footage = domains[_sharpest(domains)]
    background = find_background(footage.frames)
    groups = sorted(_sprites_in(footage, background)[:most], key=lambda one: -np.median(one.area))
    if not groups:
        return None
    margin = _LANE_MARGIN * max(background.image.shape[:2])
    lanes = [
        [
            np.min(group.centre - group.extent / 2, axis=0) - margin,
            np.max(group.centre + group.extent / 2, axis=0) + margin,
        ]
        for group in groups
    ]
    responses = []
    for group in groups:
        causes, moves = _moves(group, group.centre, footage)
        ridge = causes.T @ causes + 20 * np.eye(causes.shape[1])
        responses.append(np.linalg.solve(ridge, causes.T @ moves))
    return Scene(
        background=background.image,
        regions=regions_of(background.image),
        palette=np.array([group.solid_colour() for group in groups]),
        areas=np.array([np.median(group.area) for group in groups]),
        extents=np.array([np.median(group.extent, axis=0) for group in groups]),
        lanes=np.array(lanes),
        arena=_arena(np.array(lanes), footage, background),
        responses=np.array(responses),
        largest_frame=max(one.frames[0].size for one in domains),
    )


def _arena(lanes: np.ndarray, footage: Footage, background: Background) -> Float[np.ndarray, "2 2"]:
    """The whole frame, less each side beyond the lanes on which something else changes.

    A good policy sends sprites further than random play does.
    """
    size = np.array(background.image.shape[:2])
    margin = _ARENA_MARGIN * size.max()
    least, greatest = lanes[:, 0].min(0) - margin, lanes[:, 1].max(0) + margin
    sample = footage.frames[evenly_spaced(len(footage.frames), _ARENA_FRAMES)]
    changing = (distance(sample, background.image) > background.threshold).any(0)
    places = np.argwhere(changing) - (size - 1) / 2
    return np.array(
        [
            np.where((places < least).any(0), least, -size / 2),
            np.where((places > greatest).any(0), greatest, size / 2),
        ]
    )


def _sharpest(domains: Sequence[Footage]) -> int:
    """The first domain, unless another shows the scene on clearly more pixels."""
    if len({tuple(sorted(one.frames.shape[1:3])) for one in domains}) == 1:
        return 0
    images = [find_background(one.frames).image for one in domains]
    regions = regions_of(images[0])
    scales = [np.prod(likely_placements(regions, image)[0][1].scale) for image in images]
    return int(np.argmax(scales)) if max(scales) > 1.1 else 0


def _sprites_in(footage: Footage, background: Background) -> list[Blobs]:
    moving = moving_blobs(footage.frames, footage.first, background)
    return sort_into_sprites(moving, len(footage.frames), background.threshold)


def _moves(group: Blobs, places: np.ndarray, footage: Footage) -> tuple[np.ndarray, np.ndarray]:
    """The last two actions before each move that was seen, and the move."""
    follows = np.diff(group.frame) == 1
    frames = group.frame[1:][follows]
    causes = np.hstack([footage.actions[frames], footage.actions[frames - 1]])
    return causes, np.diff(places, axis=0)[follows]


def _inherited_palette(
    usual: np.ndarray, threshold: int, known: Sequence[ObservationTransform], sprites: int
) -> tuple[np.ndarray, np.ndarray]:
    for transform in known:
        if distance(np.median(transform.background, axis=(0, 1)), usual) <= threshold:
            return np.array(transform.palette), np.array(transform.found)
    # A sprite with the background's own colour is never seen.
    return np.tile(usual, (sprites, 1)).astype(np.float32), np.zeros(sprites, bool)
