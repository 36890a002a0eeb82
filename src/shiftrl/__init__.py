"""Transfer and lifelong reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shiftrl import envs
from shiftrl._errors import DivergedError, InputError, ShiftRLError, SimulatorError

if TYPE_CHECKING:
    from shiftrl import lifelong
    from shiftrl.control.dqn import DQN as DQN
    from shiftrl.control.evaluation import evaluate as evaluate
    from shiftrl.control.pqn import PQN as PQN
    from shiftrl.control.sac import SAC as SAC
    from shiftrl.data.collection import collect as collect
    from shiftrl.data.logs import read_log as read_log
    from shiftrl.data.logs import read_logs as read_logs
    from shiftrl.data.logs import write_logs as write_logs
    from shiftrl.data.trajectories import Trajectories as Trajectories
    from shiftrl.methods import load as load
    from shiftrl.methods.adarl import AdaRL as AdaRL
    from shiftrl.methods.continual import LifelongAdaRL as LifelongAdaRL
    from shiftrl.model.explaining import explain as explain
    from shiftrl.model.explanation import Explanation as Explanation
    from shiftrl.model.verdict import Verdict as Verdict
    from shiftrl.perception.miss_vae import MiSSVAE as MiSSVAE

# Imported on first use, so that `shiftrl.lifelong` and `shiftrl --help` never load JAX.
_HOMES = {
    "AdaRL": "methods.adarl",
    "DQN": "control.dqn",
    "Explanation": "model.explanation",
    "LifelongAdaRL": "methods.continual",
    "MiSSVAE": "perception.miss_vae",
    "PQN": "control.pqn",
    "SAC": "control.sac",
    "Trajectories": "data.trajectories",
    "Verdict": "model.verdict",
    "collect": "data.collection",
    "evaluate": "control.evaluation",
    "explain": "model.explaining",
    "load": "methods",
    "read_log": "data.logs",
    "read_logs": "data.logs",
    "write_logs": "data.logs",
}

__all__ = ["DivergedError", "InputError", "ShiftRLError", "SimulatorError", "envs", "lifelong"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "lifelong":
        return import_module("shiftrl.lifelong")
    if name not in _HOMES:
        raise AttributeError(f"module 'shiftrl' has no attribute {name!r}")
    return getattr(import_module(f"shiftrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
