"""What every kind of experiment file has in common. A spec is plain data."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, model_validator

from shiftrl.experiments.imports import checksums
from shiftrl.experiments.text import folder_name, suggestion

MAX_SEEDS = 1000
MAX_EPISODES = 10_000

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


Arguments = dict[str, Any]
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

    ordered: ClassVar[str]
    """The table in which the order matters."""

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
        identity = {key: value for key, value in self.resolved().items() if key not in free}
        if "settings" in identity:
            identity["settings"] = {method: identity["settings"].get(method, {})}
        return identity | {
            f"the order of {self.ordered}": list(identity[self.ordered]),
            "the checksum of module": checksums([identity, method]),
        }

    @staticmethod
    def cell_name(method: str, seed: int | str) -> str:
        """A cell's name begins with this."""
        return f"{folder_name(method)}-seed-{seed}"


def evaluation_seed(seed: int) -> int:
    """Far from any that a method draws from."""
    return 1_000_000 * (seed + 1)
