"""One offline HTML page, built block by block. Everything that is given to it is escaped."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import jinja2

from shiftrl._files import write_atomically
from shiftrl.report.tables import Table


@final
@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str = "image/svg+xml"

    @property
    def address(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.content).decode()}"


@final
class Page:
    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title, self.subtitle = title, subtitle
        self._blocks: list[dict[str, Any]] = []

    def summary(self, sentences: Sequence[str], title: str = "") -> None:
        """Findings in plain words, set apart."""
        self._add("summary", sentences=sentences, title=title)

    def heading(self, text: str) -> None:
        """Start a section, which the page's contents link to."""
        self._add("heading", text=text, anchor=f"section-{len(self._blocks)}")

    def text(self, text: str) -> None:
        self._add("text", text=text)

    def figure(self, picture: Picture, caption: str) -> None:
        self._add("figure", picture=picture, caption=caption)

    def table(self, table: Table, caption: str = "") -> None:
        self._add("table", table=table, caption=caption)

    def listing(self, title: str, text: str) -> None:
        """Preformatted text, folded away under `title`."""
        self._add("listing", title=title, text=text)

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        template = templates.get_template("page.html")
        return template.render(title=self.title, subtitle=self.subtitle, blocks=self._blocks)

    def write(self, path: Path) -> None:
        write_atomically(path, self.html())

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, **content})
