"""Policies as users call them."""

import os
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Self, final

import equinox as eqx
from jaxtyping import PyTree

from shiftrl import _storage
from shiftrl._compilation import entry_point
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl.control.export import as_onnx
from shiftrl.control.features import FeatureExtractor
from shiftrl.control.networks import Network
from shiftrl.control.running import Runner
from shiftrl.data.spaces import Interface, Shape

_runners: dict[int, Runner] = {}
"""A policy is frozen and cannot hold its own, so it is kept here for as long as that lives."""


class Policy(eqx.Module):
    """A network, the feature extractor (`view`) that it reads, and the context of one domain."""

    interface: Interface = eqx.field(static=True)
    view: FeatureExtractor
    context: PyTree
    network: Network

    @property
    def predict(self) -> Runner:
        """Call this as in Stable-Baselines3; see `Runner.__call__`."""
        # Equinox builds a module for every method call, which would cost more than the step.
        if (key := id(self)) not in _runners:
            _runners[key] = Runner(self.interface, self.view, self.context, self.network)
            weakref.finalize(self, _runners.pop, key)
        return _runners[key]

    def seeing(self, shape: Shape) -> Self:
        """This policy, expecting frames of `shape` if it expects frames at all."""
        interface = self.interface.seeing(shape)
        return self if interface == self.interface else replace(self, interface=interface)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to the folder `path`, for `shiftrl.load`."""
        _storage.save(self, path)

    @entry_point
    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole policy to one ONNX file, which runs without shiftrl."""
        file = Path(path).expanduser()
        if file.is_dir() or (file.exists() and file.suffix != ".onnx"):
            raise InputError(f"{file} exists and is no .onnx file; choose another path")
        write_atomically(file, as_onnx(self.interface, self.view, self.context, self.network))


@final
@_storage.stored("plain-policy")
class PlainPolicy(Policy):
    """A policy with nothing to say about its domain."""
