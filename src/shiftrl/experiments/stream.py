"""Stream experiments: one agent meets tasks with continuous states, one after another."""

from typing import final

from pydantic import Field, PositiveInt

from shiftrl.experiments.spec import MAX_EPISODES, Arguments, Distinct, Experiment, Name


@final
class Spec(Experiment):
    """Each task lasts for so many `steps`. A method may stop learning sooner, and act."""

    ordered = "tasks"

    methods: Distinct[Name] = Field(default=["adarl", "scratch", "fine-tune"])
    environment: str
    steps: PositiveInt
    episodes: int = Field(default=30, ge=1, le=MAX_EPISODES)
    arguments: Arguments = Field(default={})
    tasks: dict[Name, Arguments] = Field(min_length=2)
