"""A first look at the sources, from which every method gets its states and their scale."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.behaviour import Dithered
from shiftrl.control.episodes import record
from shiftrl.control.learner import RewardScale
from shiftrl.control.views import RawView, Step, View
from shiftrl.data.domain import Domain, SimulatedDomain, simulated
from shiftrl.data.logs.alignment import aligned
from shiftrl.data.spaces import Interface, Vectors
from shiftrl.data.trajectories import Trajectories
from shiftrl.model.perception import ObservedStates, Perception, PerceptionLearner
from shiftrl.model.vision import MiSSVAE

RANDOM_STEPS = 24_000
MAX_RANDOM_BYTES = 300e6
RECORDING_ENVS = 64
SHORTEST_RANDOM_RUN = 300


@final
@stored
class Context(eqx.Module):
    """What is fixed within a domain: θ_o for perception, and the vector that the network reads."""

    observation_factors: PyTree
    change_factors: Float[np.ndarray, "*domains slots"]


@final
@stored
class StateView(View):
    """Standardised states, then the context's change factors. A state with zero gain is hidden."""

    perception: Perception
    centre: Float[np.ndarray, " states"]
    gain: Float[np.ndarray, " states"]

    def blank(self) -> PyTree:
        return self.perception.blank()

    def __call__(self, memory: PyTree, step: Step, context: Context) -> tuple[PyTree, Array]:
        memory, state = self.perception(memory, step, context.observation_factors)
        return memory, self.features(state, context.change_factors)

    def features(self, states: Array, change_factors: Array | np.ndarray) -> Array:
        return jnp.concatenate([(states - self.centre) * self.gain, change_factors], -1)


@final
@dataclass(frozen=True)
class Survey:
    """What has been seen of each source so far, as states."""

    interface: Interface
    perception: Perception
    observation_factors: dict[str, PyTree]
    states: dict[str, Trajectories]
    reward_scale: RewardScale

    def view(self, visible: np.ndarray | bool = True) -> StateView:
        """A view in the scale of the data, which shows only the `visible` states."""
        states = np.concatenate([data.observations for data in self.states.values()], dtype=float)
        spread = np.where(np.ptp(states, 0) > 0, states.std(0), np.inf)
        centre, gain = states.mean(0), visible / spread
        return StateView(self.perception, centre.astype(np.float32), gain.astype(np.float32))

    def contexts(self, names: Sequence[str], change_factors: np.ndarray) -> Context:
        """The contexts of the domains `names`, stacked. `change_factors` has a row for each."""
        factors = [self.observation_factors[name] for name in names]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *factors)
        return Context(stacked, change_factors.astype(np.float32))

    def pooled(self) -> "Survey":
        """This survey for a method that does not tell the domains apart."""
        common = self.perception.common_factors(list(self.observation_factors.values()))
        return replace(self, observation_factors=dict.fromkeys(self.states, common))

    def extended(self, recorded: Mapping[str, Trajectories]) -> "Survey":
        states = dict(self.states)
        for name, readings in recorded.items():
            more = self.perception.infer(readings, self.observation_factors[name])
            states[name] = Trajectories.concatenate([states[name], more])
        return replace(self, states=states)


def survey(
    sources: Mapping[str, Domain], learner: PerceptionLearner | Perception | None, seed: int
) -> Survey:
    """Act at random in every environment, read every log, and learn to perceive if need be."""
    environments = simulated(sources)
    domains = list(environments.values())
    interface = domains[0].interface
    played = _random_play(environments, seed)
    data = {
        name: played[name] if name in played else draw(domain, interface, seed)
        for name, domain in sources.items()
    }
    for name, log in data.items():
        if log.rewards is None:
            raise InputError(f"the log {name!r} has no rewards, which a source needs")

    perception: Perception
    if isinstance(interface.observations, Vectors):
        perception = ObservedStates(interface.observations.names)
    elif isinstance(learner, Perception):
        perception = learner
    else:
        with closing(domains[0]._make()) as env:
            logs = {name: replace(log, action_space=env.action_space) for name, log in data.items()}
        perception = (learner or MiSSVAE()).fit(logs, seed)
    factors = {name: perception.calibrate(log) for name, log in data.items()}
    states = {name: perception.states(log, factors[name]) for name, log in data.items()}
    rewards = np.concatenate([np.asarray(log.rewards) for log in played.values()])
    terminations = np.concatenate([log.terminations for log in played.values()])
    return Survey(interface, perception, factors, states, RewardScale.of(rewards, terminations))


def _random_play(domains: Mapping[str, SimulatedDomain], seed: int) -> dict[str, Trajectories]:
    """Large frames allow few steps, which then go to few environments so that each gets far."""
    largest = max(np.prod(domain.observation_shape) for domain in domains.values())
    affordable = max(MAX_RANDOM_BYTES / (2 * largest), 500 * len(domains))
    steps_each = min(max(RANDOM_STEPS, 1000 * len(domains)), affordable) / len(domains)
    played: dict[str, Trajectories] = {}
    for interface in dict.fromkeys(domain.interface for domain in domains.values()):
        alike = {name: one for name, one in domains.items() if one.interface == interface}
        envs = min(int(steps_each / SHORTEST_RANDOM_RUN) * len(alike), RECORDING_ENVS)
        envs, steps = max(envs, len(alike)), round(steps_each * len(alike))
        random = Dithered(None, 1.0, interface.actions, persistence=0.25)
        logs = record(list(alike.values()), RawView(), None, random, envs, steps, seed)
        played |= zip(alike, logs, strict=True)
    return played


def draw(domain: Domain, interface: Interface, seed: int) -> Trajectories:
    """All that a log holds, or a target's allowance of random play, checked against `interface`."""
    data, assumed = aligned(domain.collect(domain.allowance, seed), interface)
    for note in assumed:
        warnings.warn(note, stacklevel=2)
    return data
