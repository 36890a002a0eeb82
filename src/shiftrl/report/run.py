"""What the report of every kind of experiment has in common."""

import os
from importlib import import_module
from pathlib import Path

from shiftrl._errors import InputError
from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.runner import cells_of
from shiftrl.experiments.table import ResultsTable
from shiftrl.experiments.text import counted, listed
from shiftrl.report.page import Page


def write(path: str | os.PathLike[str]) -> list[str]:
    folder = RunFolder.open(Path(path))
    spec, sections = folder.spec, import_module(f"shiftrl.report.{folder.spec.kind}")
    results = cells_of(spec).Results.read(folder)
    if not any(results.rows()):
        raise InputError(f"{folder.path} has no finished cells to report on yet")
    design = f"{sections.design(results)}, {counted(spec.seeds, 'seed')}"
    page = Page(spec.name, " · ".join(filter(None, [spec.description, design])))

    opening = {"This run is not complete": _what_is_missing(results)} | sections.opening(results)
    for title, sentences in opening.items():
        if sentences:
            page.summary(sentences, title)
    sections.add_sections(page, results)
    page.heading("How it was run")
    page.listing("The resolved spec", folder.spec_text())
    page.listing("Package versions", "\n".join(map(" ".join, folder.versions.items())))

    results.write_csv()
    page.write(folder.path / "report.html")
    return [sentence for sentences in opening.values() for sentence in sentences]


def _what_is_missing(results: ResultsTable) -> list[str]:
    spec = results.folder.spec
    lines = [f"{cell} failed: {cause}" for cell, cause in results.folder.failures().items()]
    if short := [method for method in spec.methods if results.seeds_done(method) < spec.seeds]:
        names = listed(short)
        lines.append(f"Results are missing for {names}. Run the same command again to add them.")
    return lines
