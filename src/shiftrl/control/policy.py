"""Policies as users call them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from shiftrl import _storage
from shiftrl._compilation import single_precision
from shiftrl._errors import InputError
from shiftrl._files import write_atomically
from shiftrl.control.export import as_onnx
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.networks import Network
from shiftrl.control.sensors import open_reader
from shiftrl.control.streams import blank_memory
from shiftrl.data.spaces import Interface, Shape

_LARGEST = np.finfo(np.float32).max


class Policy(eqx.Module):
    """A network, the feature extractor (`view`) that it reads, and the context of one domain."""

    interface: Interface = eqx.field(static=True)
    view: FeatureExtractor
    context: PyTree
    network: Network

    @single_precision
    def predict(
        self,
        observation: Any,
        state: PyTree = None,
        episode_start: Any = None,
        deterministic: bool = True,
        *,
        reward: Any = None,
        action: Any = None,
    ) -> tuple[Any, PyTree]:
        """The action for one observation or a batch, and the `state` to pass to the next call.

        `state` carries the history and any belief about θ, and is None for a policy that needs
        neither. `episode_start` clears the history alone. `reward` is the reward that came with
        the observation. `action` is what was really applied since the last call, if that was not
        the policy's answer.
        """
        observations, actions = self.interface.observations, self.interface.actions
        seen = observations.encode(observation)
        single = seen.shape == observations.shape
        batch: Any = seen[None] if single else seen
        if len(batch) == 0:
            raise InputError("the batch of observations is empty")
        if self.view.takes_gaps:
            batch = batch.clip(-_LARGEST, _LARGEST)
        elif not np.abs(batch).max() <= _LARGEST:
            raise InputError("the observation holds NaN or infinity, or is too large for float32")
        if read := open_reader(self.context, observations.shape):
            batch = np.array(list(map(read, batch)))
        count = len(batch)

        starts = state is None or (episode_start is not None and np.asarray(episode_start, bool))
        first: Any = np.broadcast_to(starts, count)
        memory, previous = state or (blank_memory(self.view, count), actions.blank(count))
        if len(previous) != count:
            raise InputError(f"state is for {len(previous)} environments, but got {count}")
        if action is not None:
            applied, own = np.reshape(action, (count, -1)), actions.in_units(previous)
            previous = actions.encode(np.where(np.isfinite(applied), applied, own))
        if reward is None:
            reward = np.nan if self.view.takes_gaps else 0.0
        earned: Any = np.where(first, 0, reward).clip(-_LARGEST, _LARGEST).astype(np.float32)
        if not (self.view.takes_gaps or np.abs(earned).max() < _LARGEST):
            raise InputError("the reward holds NaN or infinity")
        step = Step(batch, (previous.T * ~first).T, earned, first)
        seed = None if deterministic else int(np.random.default_rng().integers(2**31))

        memory, chosen = _decide(self.view, self.context, self.network, memory, step, seed)
        answer = actions.decode(chosen)
        state = None if memory is None else (memory, np.asarray(chosen))
        return (answer[0] if single else answer), state

    def seeing(self, shape: Shape) -> Self:
        """This policy, expecting frames of `shape` if it expects frames at all."""
        interface = self.interface.seeing(shape)
        return self if interface == self.interface else replace(self, interface=interface)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy to the folder `path`, for `shiftrl.load`."""
        _storage.save(self, path)

    @single_precision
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


@jax.jit
def _decide(
    view: FeatureExtractor,
    context: PyTree,
    network: Network,
    memory: PyTree,
    step: Step,
    seed: int | None,
) -> tuple[PyTree, Array]:
    memory, features = jax.vmap(view, (0, 0, None))(memory, step, context)
    if seed is None:
        return memory, network.act(features)
    return memory, network.sample(features, jax.random.key(seed))
