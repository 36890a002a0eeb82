"""Tables of text, and their exports. In each of them a cell stays text, whatever it holds."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import final

from shiftrl._csv import csv_text
from shiftrl._files import write_atomically

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "●": r"$\bullet$",
        "○": r"$\circ$",
    }
)


@final
@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold words, and the others figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    def markdown(self) -> str:
        def line(cells: Iterable[str]) -> str:
            return f"| {' | '.join(cells)} |\n"

        def escaped(cell: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", cell)

        header, *rows = (line(map(escaped, row)) for row in [self.header, *self.rows])
        return "".join([header, line(self._alignments("---", "--:")), *rows])

    def latex(self) -> str:
        header, *rows = (
            " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
            for row in [self.header, *self.rows]
        )
        begin = rf"\begin{{tabular}}{{{''.join(self._alignments('l', 'r'))}}}"
        lines = [begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def export(self, folder: Path, name: str) -> None:
        write_atomically(folder / f"{name}.md", self.markdown())
        write_atomically(folder / f"{name}.tex", self.latex())
        write_atomically(folder / f"{name}.csv", csv_text([self.header, *self.rows]))

    def _alignments(self, left: str, right: str) -> list[str]:
        return [left if index < self.labels else right for index in range(len(self.header))]


def number(value: float, scale: float | None = None) -> str:
    """`value` to the decimal place at which `scale`, or else it, shows four digits."""
    size = abs(value if scale is None else scale)
    decimals = max(0, 3 - math.floor(math.log10(size))) if 0 < size < math.inf else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


def percentage(share: float) -> str:
    return f"{share:z.0%}".replace("-", "−")
