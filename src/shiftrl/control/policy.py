"""Policies as users call them."""

import os
from dataclasses import replace
from typing import Any, Self, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from shiftrl import _storage
from shiftrl._compilation import single_precision
from shiftrl._errors import InputError
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.networks import Network
from shiftrl.control.sensors import open_reader
from shiftrl.control.streams import blank_memory
from shiftrl.data.spaces import Interface, Shape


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

        `state` carries the history, and is None for a policy that needs none. `reward` is the
        reward that came with the observation; only some methods read it. `action` is what was
        really applied since the last call, if that was not the policy's answer.
        """
        observations, actions = self.interface.observations, self.interface.actions
        seen = observations.encode(observation)
        single = seen.shape == observations.shape
        batch: Any = seen[None] if single else seen
        if len(batch) == 0:
            raise InputError("the batch of observations is empty")
        if not np.abs(batch).max() <= np.finfo(np.float32).max:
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
            previous = actions.encode(np.reshape(action, (count, -1)))
        earned: Any = np.where(first, 0, 0 if reward is None else reward).astype(np.float32)
        if not (np.isfinite(earned).all() and np.isfinite(previous).all()):
            raise InputError("the reward or the action holds NaN or infinity")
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
