"""What every kind of experiment file has in common."""

from abc import abstractmethod
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from shiftrl.experiments.text import suggestion

if TYPE_CHECKING:
    from shiftrl.experiments.folder import RunFolder
    from shiftrl.experiments.jobs import Pool

MAX_SEEDS = 1000

Item = TypeVar("Item")


def _visible(name: str) -> str:
    if not name.strip() or any(character < " " for character in name):
        raise ValueError(f"a name must be one line of visible text, got {name!r}")
    return name


def _distinct(items: list[Item]) -> list[Item]:
    for item, count in Counter(items).items():
        if count > 1:
            raise ValueError(f"{item!r} is listed {count} times")
    return items


Name = Annotated[str, AfterValidator(_visible)]
Distinct = Annotated[list[Item], Field(min_length=1), AfterValidator(_distinct)]


class Section(BaseModel):
    """A table of a spec. It converts no types and takes no unknown keys."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in table:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}; {suggestion(str(key), known)}")
        return table


class Experiment(Section):
    """A whole spec. Each kind subclasses it as `Spec`, in the module named after the kind."""

    kind: str
    name: str = "experiment"
    description: str = ""
    seeds: int = Field(default=3, ge=1, le=MAX_SEEDS)
    methods: Distinct[Name]

    _home: Path | None = PrivateAttr(default=None)

    @property
    def module_folders(self) -> list[Path]:
        """Where the user's own modules are looked for: beside the spec, then right here."""
        return [folder for folder in (self._home, Path.cwd()) if folder is not None]

    def resolved(self) -> dict[str, Any]:
        """The spec as plain values, with its defaults filled in."""
        return self.model_dump(exclude_none=True, by_alias=True)

    def identity(self, method: str) -> dict[str, Any]:
        """All that the results of `method` depend on. A run that resumes them must match it."""
        free = {"name", "description", "seeds", "methods"}
        return {key: value for key, value in self.resolved().items() if key not in free}

    def started_methods(self, path: Path) -> list[str]:
        """The methods that have work stored in the run folder `path`."""
        started = any(path.glob("cells/*")) or (path / "results.csv").exists()
        return self.methods if started else []

    def check(self) -> None:
        """Raise `InputError` for whatever can be found wrong before any work starts."""

    @abstractmethod
    def run(self, folder: "RunFolder", pool: "Pool") -> None:
        """Compute what `folder` lacks, and write its results.csv."""
