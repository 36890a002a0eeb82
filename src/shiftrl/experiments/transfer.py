"""Transfer experiments: fit on sources, adapt to targets, and score the adapted policies."""

from pathlib import Path
from typing import Annotated, Any, final

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from shiftrl.experiments.folder import RunFolder
from shiftrl.experiments.imports import checksums
from shiftrl.experiments.jobs import Pool
from shiftrl.experiments.spec import Distinct, Experiment, Name
from shiftrl.experiments.text import folder_name

USUAL_BUDGET = 50
MAX_EPISODES = 10_000

Arguments = dict[str, Any]
Component = Annotated[
    Arguments, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


@final
class Spec(Experiment):
    """`arguments` go to every domain, and `steps`, `learner` and `perception` to every method."""

    methods: Distinct[Name] = Field(default=["adarl", "adarl-no-masks", "oracle", "pooled"])
    environment: str
    budgets: Distinct[PositiveInt] = Field(default=[USUAL_BUDGET])
    source_budgets: Distinct[PositiveInt] | None = None
    episodes: int = Field(default=30, ge=1, le=MAX_EPISODES)
    steps: PositiveInt | None = None
    learner: Component | None = None
    perception: Component | None = None
    arguments: Arguments = Field(default={})
    sources: dict[Name, Arguments]
    targets: dict[Name, Arguments]
    settings: dict[Name, Arguments] = Field(default={})

    @field_validator("sources")
    @classmethod
    def _enough_sources(cls, sources: dict[str, Arguments]) -> dict[str, Arguments]:
        if len(sources) < 2:
            raise ValueError(f"at least two domains are needed to see a change, got {len(sources)}")
        return sources

    @field_validator("targets")
    @classmethod
    def _enough_targets(cls, targets: dict[str, Arguments]) -> dict[str, Arguments]:
        if not targets:
            raise ValueError("at least one domain is needed to adapt to")
        return targets

    @property
    def main_budget(self) -> int:
        """The budget that the report's sentences speak of: the one nearest to the usual."""
        return min(self.budgets, key=lambda budget: abs(budget - USUAL_BUDGET))

    def method_of(self, label: str) -> str:
        """The built-in name or `module:Class` behind an entry of `methods`."""
        return str(self.settings.get(label, {}).get("method", label))

    def identity(self, method: str) -> dict[str, Any]:
        identity = super().identity(method) | {"settings": {method: self.settings.get(method, {})}}
        if identity.pop("source_budgets", None):  # Each has its own cells, so more can be added.
            identity["source_budgets"] = "given"
        return identity | {
            "the order of sources": list(self.sources),
            "the checksum of module": checksums([identity, method]),
        }

    def started_methods(self, path: Path) -> list[str]:
        # A method whose every cell failed has stored nothing, so it may be mended or dropped.
        stored = [*path.glob("cells/*"), *path.glob("checkpoints/*")]
        return [
            method
            for method in self.methods
            if any(cell.name.startswith(cell_name(method, "")) for cell in stored)
        ]

    def check(self) -> None:
        from shiftrl.experiments import sweep  # Reading a spec or a finished run needs no JAX.

        sweep.check(self)

    def run(self, folder: RunFolder, pool: Pool) -> None:
        from shiftrl.experiments import sweep

        sweep.run(self, folder, pool)


def cell_name(
    method: str, seed: int | str, target: str | None = None, samples: int | None = None
) -> str:
    name = f"{folder_name(method)}-seed-{seed}"
    name = name if target is None else f"{name}-{folder_name(target)}"
    return name if samples is None else f"{name}-samples-{samples}"
