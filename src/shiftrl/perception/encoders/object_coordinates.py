"""Choosing, from everything measured about each object, the few numbers that make the code."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

MEASURES = ("x", "y", "size", "stretch", "tilt")
"""All are in pixels: `size` is the side of a square of the object's area, and `stretch` and
`tilt` give its elongation along the axes and along the diagonals."""

Measures = Float[np.ndarray, "frame object measure"]

# In pixels. Once an object moves, its other measures waver as it crosses the pixel grid.
_SMALLEST_MOTION = 0.06
_SMALLEST_FURTHER_CHANGE = 0.4
_LARGEST_BIAS = 0.5


class Coordinate(NamedTuple):
    """One measure of one object, less the same measure of the object that it is fixed to."""

    owner: int
    measure: int
    parent: int | None = None

    @property
    def name(self) -> str:
        origin = "" if self.parent is None else f"_from_{self.parent}"
        return f"object{self.owner}_{MEASURES[self.measure]}{origin}"

    def weights(self, objects: int) -> Float[np.ndarray, "object measure"]:
        weights = np.zeros((objects, len(MEASURES)), np.float32)
        weights[self.owner, self.measure] = 1
        if self.parent is not None:
            weights[self.parent, self.measure] = -1
        return weights


def choose_coordinates(
    measures: Measures,
    visible: Bool[np.ndarray, "frame object"],
    firsts: Sequence[Bool[np.ndarray, " frame"]],
) -> list[Coordinate]:
    """Keep each measure that varies, is not noise, and does not follow from the ones before it.

    Objects must come in order of size, largest first, and frames in order of time. `firsts`
    marks, for each domain in turn, the frames that do not follow the one before.
    """
    first = np.concatenate(firsts)
    domain = np.repeat(np.arange(len(firsts)), [len(part) for part in firsts])
    objects = range(measures.shape[1])
    parents = [_parent(measures, visible, owner) for owner in objects]
    places = [
        Coordinate(owner, axis, parents[owner])
        for owner in objects
        for axis in np.argsort(-_offsets(measures, owner, parents[owner]).std(0)).tolist()
    ]
    forms = [Coordinate(owner, measure) for measure in (2, 3, 4) for owner in objects]

    chosen: list[Coordinate] = []
    columns: list[np.ndarray] = []
    for coordinate in places + forms:
        values = np.tensordot(measures, coordinate.weights(len(objects)))
        rows = visible[:, coordinate.owner] | (MEASURES[coordinate.measure] == "size")
        news = _unexplained(values, columns, rows)
        # Noise and colour shift a measure slightly from one domain to the next.
        bias = np.bincount(domain, news) / np.maximum(np.bincount(domain, rows), 1)
        news -= rows * bias.clip(-_LARGEST_BIAS, _LARGEST_BIAS)[domain]
        lasting = np.mean((news[1:] * news[:-1])[~first[1:]]) * len(rows) / max(rows.sum(), 1)
        is_first = coordinate in places and all(one.owner != coordinate.owner for one in chosen)
        smallest = _SMALLEST_MOTION if is_first else _SMALLEST_FURTHER_CHANGE
        if rows.any() and lasting > max(smallest**2, 0.02 * values[rows].var()):
            chosen.append(coordinate)
            columns.append((values - values.mean()) / values.std())
    return chosen


def _offsets(measures: Measures, owner: int, parent: int | None) -> np.ndarray:
    return measures[:, owner, :2] - (0 if parent is None else measures[:, parent, :2])


def _parent(measures: Measures, visible: np.ndarray, owner: int) -> int | None:
    """A larger object that this one keeps its distance from, as a limb does from its body."""
    for parent in range(owner):
        together = visible[:, owner] & visible[:, parent]
        if together.mean() > 0.9:
            offsets = _offsets(measures, owner, parent)[together]
            distances = np.linalg.norm(offsets, axis=1)
            reach = 2 * measures[:, [owner, parent], 2].mean(0).sum()
            if distances.mean() < reach and distances.std() < 0.1 * distances.mean() + 0.2:
                return parent
    return None


def _unexplained(values: np.ndarray, columns: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """What a quadratic in `columns` leaves of `values`; zero outside `rows`."""
    products = [a * b for a, b in itertools.combinations_with_replacement(columns, 2)]
    inputs = np.column_stack([np.ones(len(values)), *columns, *products])
    return rows * (values - inputs @ np.linalg.lstsq(inputs[rows], values[rows])[0])
