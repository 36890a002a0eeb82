"""What the results of every kind of experiment have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from shiftrl._csv import csv_text
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl.experiments.folder import RunFolder

RECORD = "record.json"

Content = TypeVar("Content")


@dataclass(frozen=True)
class ResultsTable(ABC):
    """The finished cells of a run."""

    folder: RunFolder

    @classmethod
    @abstractmethod
    def read(cls, folder: RunFolder) -> Self: ...

    @abstractmethod
    def seeds_done(self, method: str) -> int:
        """For how many seeds `method` has all its results."""

    @abstractmethod
    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of results.csv."""

    def write_csv(self) -> None:
        if rows := list(self.rows()):
            table = [list(rows[0]), *(list(row.values()) for row in rows)]
            write_atomically(self.folder.path / "results.csv", csv_text(table))


def read_record(cell: Path, parse: Callable[[bytes], Content]) -> Content:
    try:
        return parse((cell / RECORD).read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(f"the cell {cell} is damaged; delete it and run again") from error
