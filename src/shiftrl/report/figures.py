"""The style that all figures share, and their way onto a page."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from itertools import cycle
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from shiftrl.report.page import Picture

INK, QUIET, RULE = "#1c2430", "#5b6675", "#d9dee5"
BLUE, ORANGE = "#0b63b6", "#d55e00"
PALETTE = (
    *(BLUE, "#56b4e9", "#009e73", ORANGE, "#cc79a7"),
    *("#e69f00", "#6f4bb8", "#8c5a3c", "#8a9a1b", "#6b7785"),
)
WIDTH = 10.0

_STYLE: Any = {
    "axes.edgecolor": QUIET,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": QUIET,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#e9edf2",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser sets the text, in any script that it has a font for.
    "svg.hashsalt": "shiftrl",
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": QUIET,
    "ytick.color": QUIET,
}

Arguments = ParamSpec("Arguments")


def drawing(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Picture]:
    """Run `draw` in the report's style, and return its figure as SVG.

    A `$` stays a dollar sign, so a logarithmic axis needs tick labels that are not formulas.
    """

    @wraps(draw)
    def picture(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        svg = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
            draw(*args, **kwargs).savefig(
                svg, format="svg", bbox_inches="tight", metadata={"Date": None}
            )
        # XML forbids control characters, and one in a name would blank the whole picture.
        return Picture(re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b" ", svg.getvalue()))

    return picture


def panels(
    count: int = 1, height: float = 3.0, columns: int = 3, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page, with `count` axes in rows of at most `columns`."""
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, math.ceil(count / rows), squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(names, cycle(PALETTE)))


def add_legend(figure: Figure, colour_by_name: Mapping[str, str]) -> None:
    lines = [Line2D([], [], color=colour, linewidth=2.5) for colour in colour_by_name.values()]
    labels = [f" {shortened(name)}" for name in colour_by_name]  # A leading _ would hide one.
    figure.legend(lines, labels, loc="outside lower center", ncols=min(len(lines), 5))


def shortened(name: str, most: int = 28) -> str:
    """`name` without its middle, if it would crowd a figure."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"
