"""Transfer experiments: fit on sources, adapt to targets, and score the adapted policies."""

from typing import Annotated, Any, final

from pydantic import BeforeValidator, Field, PositiveInt, field_validator

from shiftrl.experiments.spec import MAX_EPISODES, Arguments, Distinct, Experiment, Name

USUAL_BUDGET = 50

Component = Annotated[
    Arguments, BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
]


@final
class Spec(Experiment):
    """`arguments` go to every domain, and `steps`, `learner` and `perception` to every method."""

    ordered = "sources"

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
        identity = super().identity(method)
        # Each source budget has its own cells, so more can be added.
        return identity | ({"source_budgets": "given"} if self.source_budgets else {})
