"""Regenerate docs/results.md from the commands that it prints: `results.py [HEADING]...`.

Run it from the repository's root. It keeps its work in runs/results, and goes on from there.
"""

import base64
import csv
import hashlib
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from shiftrl._files import write_atomically
from shiftrl.report.tables import Table, number

PAGE, WORK = Path("docs/results.md"), Path("runs/results")
SECTION = re.compile(
    r"^#+ ([^\n]*)\n\n```sh\n([^`]*)```\n\n<!-- made -->\n(.*?)<!-- end -->", re.M | re.S
)
PICTURES = {
    "samples": ("goal-samples", "Each method was"),
    "stream": ("mujoco-stream", "Means over"),
}
"""The run and the caption of each report's figure that the manual shows."""


def keep_to_one_commit():
    source = subprocess.check_output(["git", "rev-parse", "HEAD:src"], text=True)
    if subprocess.check_output(["git", "status", "--porcelain", "src"]):
        sys.exit("src has changes that are not committed")
    if (WORK / "source").exists() and (WORK / "source").read_text() != source:
        sys.exit(f"{WORK} is from another commit; delete it")
    write_atomically(WORK / "source", source)


def figures(command):
    program, *words = shlex.split(command)
    if program == "shiftrl":
        subprocess.run([sys.executable, "-m", "shiftrl.cli", *words], check=True)
        folder = Path(words[words.index("--out") + 1])
        stream = folder / "tables" / "stream.md"
        return stream.read_text("utf-8") if stream.exists() else returns(folder).markdown()
    printed = WORK / f"{hashlib.sha256(command.encode()).hexdigest()[:12]}.txt"
    if not printed.exists():
        write_atomically(printed, subprocess.check_output([sys.executable, *words]))
    return f"```text\n{printed.read_text('utf-8').strip()}\n```\n"


def returns(folder):
    """The mean over the seeds, and the worst seed in brackets."""
    found = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader((folder / "results.csv").read_text("utf-8").splitlines()):
        budget = row.get("source_budget")
        method = f"{row['method']}, {int(budget):,}" if budget else row["method"]
        found[method][row["target"]].append(float(row["return"]))

    def entry(seeds):
        scale = 10 * np.abs(seeds).max()  # Three digits.
        worst = f" ({number(min(seeds), scale)})" if len(seeds) > 1 else ""
        return number(np.mean(seeds), scale) + worst

    targets = next(iter(found.values()))
    rows = [[method, *map(entry, by_target.values())] for method, by_target in found.items()]
    table = [[folder.name, *targets], *rows]
    header, *rows = zip(*table, strict=True) if len(targets) > 4 else table
    return Table(header, rows)


def copy_pictures():
    for name, (run, caption) in PICTURES.items():
        if (report := WORK / run / "report.html").exists():
            parts = re.findall(r"<figure.*?</figure>", report.read_text("utf-8"), re.S)
            figure = next(part for part in parts if caption in part)
            content = base64.b64decode(re.search(r'base64,([^"]+)', figure)[1])
            write_atomically(PAGE.parent / "pictures" / f"{name}.svg", content)


if __name__ == "__main__":
    keep_to_one_commit()
    for heading, commands, _ in SECTION.findall(PAGE.read_text("utf-8")):
        if heading in sys.argv[1:] or not sys.argv[1:]:
            made = "\n".join(map(figures, commands.splitlines()))
            page = PAGE.read_text("utf-8")
            start, end = next(one for one in SECTION.finditer(page) if one[1] == heading).span(3)
            write_atomically(PAGE, f"{page[:start]}\n{made}\n{page[end:]}")
    copy_pictures()
