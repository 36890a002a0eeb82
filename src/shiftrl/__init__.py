"""Transfer and lifelong reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shiftrl import envs
from shiftrl._errors import DivergedError, InputError, ShiftRLError

if TYPE_CHECKING:
    from shiftrl.data.collection import collect as collect
    from shiftrl.data.trajectories import Trajectories as Trajectories

# Imported on first use, so that `shiftrl.lifelong` and `shiftrl --help` never load JAX.
_HOMES = {
    "Trajectories": "data.trajectories",
    "collect": "data.collection",
}

__all__ = ["DivergedError", "InputError", "ShiftRLError", "envs"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shiftrl' has no attribute {name!r}")
    return getattr(import_module(f"shiftrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
