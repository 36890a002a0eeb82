"""Change factors in the user's units, by regression on the sources whose parameters are known."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple, Protocol, final

import numpy as np
from scipy.special import fdtrc, stdtrit

from shiftrl._errors import InputError
from shiftrl.model.explanation import Explanation

FEWEST_SOURCES = 3
MOST_FACTORS = 3
CHANCE = 0.05
"""How often a parameter that has nothing to do with the factors may seem to line up."""

Scale = Callable[[np.ndarray], np.ndarray]


class Estimate(Protocol):
    @property
    def change_factors(self) -> np.ndarray: ...

    @property
    def uncertainty(self) -> np.ndarray: ...


@final
@dataclass(frozen=True)
class Parameter:
    """An estimate with its 90% interval. Both are None if the factors do not tell the parameter."""

    name: str
    estimate: float | None
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.interval is None:
            return (
                f"The known values of {self.name} do not line up with the change factors, so "
                "there is no estimate. Knowing it for more sources may help."
            )
        low, high = self.interval
        return f"{self.name} is about {self.estimate:.3g} (90%: {low:.3g} to {high:.3g})."


def in_units(
    found: Explanation, target: Estimate, known: Mapping[str, Mapping[str, float]]
) -> dict[str, Parameter]:
    """The target's value of each parameter, from `known[parameter][source]`."""
    parameters = {}
    for name, given in known.items():
        if not isinstance(given, Mapping) or len(given) < FEWEST_SOURCES:
            raise InputError(f"{name!r} needs its value in at least {FEWEST_SOURCES} sources")
        if strangers := [source for source in given if str(source) not in found.domains]:
            raise InputError(f"there is no source {strangers[0]!r}, only {list(found.domains)}")
        values = np.array(list(given.values()))
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise InputError(f"the values of {name!r} must be finite numbers, got {values}")
        factors = np.array([found.change_factors[str(source)] for source in given])
        lines = list(_lines(factors, values.astype(float), target))
        best = min(lines, default=None)
        if best is None or best.p_value * len(lines) > CHANCE:
            parameters[name] = Parameter(name, None, None)
        else:
            parameters[name] = Parameter(name, best.estimate, (best.low, best.high))
    return parameters


class _Line(NamedTuple):
    p_value: float
    estimate: float
    low: float
    high: float


def _lines(factors: np.ndarray, values: np.ndarray, target: Estimate) -> Iterator[_Line]:
    """A regression on each few factors. A parameter may act as its reciprocal, as a mass does."""
    count, axes = factors.shape
    sizes = range(1, min(MOST_FACTORS, count - 2) + 1) if np.ptp(values) else ()
    subsets = [list(each) for size in sizes for each in combinations(range(axes), size)]
    scales: list[tuple[Scale, Scale]] = [(np.positive, np.positive)]
    if values.min() > 0:
        scales += [(np.log, np.exp), (lambda x: -1 / x, lambda x: 1 / (-x).clip(1e-300))]
    for read, (scale, unscale) in product(subsets, scales):
        design, wanted = np.column_stack([np.ones(count), factors[:, read]]), scale(values)
        solver, spare = np.linalg.pinv(design), count - len(read) - 1
        slopes, place = solver @ wanted, np.append(1, target.change_factors[read])
        noise = max(np.sum((wanted - design @ slopes) ** 2) / spare, 1e-12 * wanted.var())
        ratio = (count * wanted.var() - spare * noise) / len(read) / noise
        of_line = stdtrit(spare, 0.95) * np.sqrt(noise * (1 + np.sum((place @ solver) ** 2)))
        margin = np.hypot(of_line, 1.645 * np.linalg.norm(slopes[1:] * target.uncertainty[read]))
        figures = unscale(place @ slopes + margin * np.array([0, -1, 1]))
        yield _Line(float(fdtrc(len(read), spare, ratio)), *figures.tolist())
