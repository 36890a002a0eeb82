"""One step of a policy for a caller, with all that does not change prepared beforehand."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from shiftrl._cache import cached_on_disk
from shiftrl._compilation import single_precision
from shiftrl._errors import InputError
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.networks import Network
from shiftrl.control.sensors import open_reader
from shiftrl.control.streams import blank_memory
from shiftrl.data.spaces import Interface

_LARGEST = float(np.finfo(np.float32).max)


@final
class Runner:
    """`Policy.predict`. Its state is the extractor's memory and the last action."""

    @single_precision
    def __init__(
        self, interface: Interface, view: FeatureExtractor, context: PyTree, network: Network
    ) -> None:
        self.interface, self.takes_gaps = interface, view.takes_gaps
        self.read = open_reader(context, interface.observations.shape)
        self.blank = lru_cache(1)(
            lambda count: (blank_memory(view, count), interface.actions.blank(count))
        )
        # Flattening these modules anew would take longer than the step itself.
        leaves, structure = jax.tree.flatten((view, context, network))
        self.leaves, self.decide = tuple(jax.device_put(leaves)), _program(structure)
        self.compiled = False

    @single_precision
    def __call__(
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
        batch = seen[None] if single else seen
        if (count := len(batch)) == 0:
            raise InputError("the batch of observations is empty")
        if not np.abs(batch).max() <= _LARGEST:
            if not self.takes_gaps:
                raise InputError(
                    "the observation holds NaN or infinity, or is too large for float32"
                )
            batch = batch.clip(-_LARGEST, _LARGEST)
        if self.read:
            batch = np.array(list(map(self.read, batch)))

        memory, previous = state or self.blank(count)
        if len(previous) != count:
            raise InputError(f"state is for {len(previous)} environments, but got {count}")
        if action is not None:
            applied, own = np.reshape(action, (count, -1)), actions.in_units(previous)
            previous = actions.encode(np.where(np.isfinite(applied), applied, own))
        outcome = np.empty((2, count))
        outcome[0] = state is None or (episode_start is not None and episode_start)
        outcome[1] = (np.nan if self.takes_gaps else 0.0) if reward is None else reward
        if not (self.takes_gaps or np.abs(outcome).max() <= _LARGEST):
            raise InputError("the reward holds NaN or infinity")
        seed = None if deterministic else int(np.random.default_rng().integers(2**31))

        with nullcontext() if self.compiled else cached_on_disk():
            memory, decided = self.decide(self.leaves, memory, batch, previous, outcome, seed)
        self.compiled = True
        chosen = np.asarray(decided)
        answer = actions.decode(chosen)
        return (answer[0] if single else answer), None if memory is None else (memory, chosen)


@lru_cache(64)
def _program(structure: Any) -> Callable[..., tuple[PyTree, Array]]:
    """Policies of one `structure` share this, and so compile once."""

    @jax.jit
    def decide(
        leaves: PyTree, memory: PyTree, seen: Array, previous: Array, outcome: Array, seed: Any
    ) -> tuple[PyTree, Array]:
        view, context, network = jax.tree.unflatten(structure, leaves)
        first = outcome[0] != 0
        step = Step(seen, (previous.T * ~first).T, jnp.where(first, 0, outcome[1]), first)
        memory, features = jax.vmap(view, (0, 0, None))(memory, step, context)
        if seed is None:
            return memory, network.act(features)
        return memory, network.sample(features, jax.random.key(seed))

    return decide
