"""Transitions as a CSV log that `read_logs` reads back."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np

from shiftrl._csv import csv_text
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl.data.logs.columns import Columns
from shiftrl.data.trajectories import Trajectories


def write_logs(domains: Mapping[str, Trajectories], path: str | os.PathLike[str]) -> None:
    """Write the named `domains` to a new CSV file, one row per transition."""
    if Path(path).exists():
        raise InputError(f"{path} exists already; choose another path")
    headers = {_header(data) for data in domains.values()}
    if len(headers) != 1:
        raise InputError("one file needs one or more domains with the same states and actions")
    rows = (_rows(name, data) for name, data in domains.items())
    write_atomically(Path(path), csv_text(chain(headers, *rows)))


def _header(data: Trajectories) -> tuple[str, ...]:
    if data.has_images:
        raise InputError("images cannot be written to a CSV log")
    width = int(np.prod(data.actions.shape[1:]))
    actions = ["action"] if width == 1 else [f"action_{index}" for index in range(width)]
    outcomes = ["reward"] * (data.rewards is not None) + ["terminated", "truncated"]
    later = [f"next_{name}" for name in data.names]
    header = ("domain", "episode", "step", *data.names, *actions, *outcomes, *later)
    read_back = Columns().assign(header, "the header to write").states
    if lost := [name for name in data.names if name not in read_back]:
        raise InputError(f"a state called {lost[0]!r} would not be read back as one; rename it")
    return header


def _rows(domain: str, data: Trajectories) -> Iterator[list[object]]:
    episode, step = -1, 0
    for row, starts in enumerate(data.episode_starts):
        episode, step = (episode + 1, 0) if starts else (episode, step + 1)
        reward = [] if data.rewards is None else [data.rewards[row].item()]
        endings = [int(data.terminations[row]), int(data.truncations[row])]
        later = data.next_observations[row].tolist() if data.has_next[row] else []
        now = [*data.observations[row].tolist(), *data.actions[row].ravel().tolist()]
        yield [domain, episode, step, *now, *reward, *endings, *(later or [""] * len(data.names))]
