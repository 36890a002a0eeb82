"""What has been seen of the sources, from which every method gets its states and their scale."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import final

import jax
import numpy as np
from jaxtyping import Float, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.checkpoints import remembered
from shiftrl.control.episodes import Episodes, record
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.data.domain import Domain, SimulatedDomain, leading, simulated
from shiftrl.data.logs.alignment import aligned
from shiftrl.data.spaces import Categories, Interface, Vectors
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.budget import Budget
from shiftrl.model.history import FREE_RUNNING, ONE_STEP, choose_window, stepping_inputs
from shiftrl.model.imagination import Starts
from shiftrl.model.layout import Layout
from shiftrl.model.model import sketch_factors
from shiftrl.model.sparse_rewards import unpaid_reward
from shiftrl.model.window import Window
from shiftrl.perception.base import Perception, PerceptionLearner
from shiftrl.perception.features import Context, StateFeatures
from shiftrl.perception.miss_vae import MiSSVAE
from shiftrl.perception.observed import ObservedStates

RANDOM_STEPS = 24_000
MAX_RANDOM_BYTES = 300e6
RECORDING_ENVS = 64
SHORTEST_RANDOM_RUN = 300
SCALING_ROWS = 40_000


@final
@stored("dataset")
@dataclass(frozen=True)
class Dataset:
    """Each source's transitions, as states. `sketch` holds rough change factors for each."""

    interface: Interface
    perception: Perception
    observation_factors: dict[str, PyTree]
    states: dict[str, Trajectories]
    reward_scale: RewardScale
    window: Window
    sketch: dict[str, Float[np.ndarray, " factors"]]

    @cached_property
    def layout(self) -> Layout:
        each = max(SCALING_ROWS // len(self.states), 500)
        return Layout.of([log.thinned(each) for log in self.states.values()], self.window, None)

    @cached_property
    def numbered(self) -> dict[str, Trajectories]:
        """The sources with no glitches. In place of its time, each row has its place in all."""
        ends = np.cumsum([len(log) for log in self.states.values()])
        return {
            name: self.layout.without_glitches(replace(log, times=np.arange(end - len(log), end)))
            for (name, log), end in zip(self.states.items(), ends, strict=True)
        }

    @cached_property
    def windows(self) -> dict[str, Starts]:
        """A sample of each source's full windows."""
        found = {}
        for name, log in self.numbered.items():
            sample = log.thinned(max(SCALING_ROWS // len(self.states), 500))
            before, _, full = self.window.over(sample)
            found[name] = Starts(before, sample.times).take(full | ~full.any())
        return found

    @property
    def can_end(self) -> bool:
        """Whether any episode has terminated."""
        return any(log.terminations.any() for log in self.states.values())

    @property
    def pays_seldom(self) -> bool:
        """Whether the reward is sparse, leaving aside what an ending pays."""
        rewards = (np.asarray(log.rewards)[~log.terminations] for log in self.states.values())
        return unpaid_reward(rewards) is not None

    def first_windows(self, firsts: Trajectories) -> Starts:
        """The windows with which episodes begin at these `numbered` rows."""
        return Starts(self.window.begin(firsts.observations.astype(float), self.idle), firsts.times)

    @cached_property
    def idle(self) -> Float[np.ndarray, " actions"]:
        """The action before an episode. A simulator starts at rest, and a log in mid-run."""
        if not self.interface.logged:
            return self.interface.actions.bounds.mean(0).astype(np.float32)
        taken = [log.flat_actions for log in self.numbered.values()]
        return np.concatenate(taken).mean(0).astype(np.float32)

    def extractor(self, visible: np.ndarray | bool = True) -> StateFeatures:
        """Features in the scale of the data, which show only the `visible` states."""
        window, layout = self.window, self.layout
        vectors = isinstance(self.interface.observations, Vectors)
        if not (vectors or self.perception.colliding_states):
            # An image encoder has a history of its own, which only a bounce upsets.
            window = replace(window, state_lags=0, action_lags=0)
        shown = np.append(visible & np.ones(len(window.states), bool), [True] * len(window.actions))
        columns = Starts.joined(self.windows.values()).windows[:, : window.size]
        varies = np.ptp(columns, axis=0) > 0
        varies[window.flags] = True
        gain = varies * shown[window.owners[: window.size]] / layout.cause_scale[: window.size]
        centre, gain = np.array([layout.cause_centre[: window.size], gain], np.float32)
        parts = self.perception, window, self.interface.actions, centre, gain, self.idle
        return StateFeatures(*parts, gaps=self.perception.gaps)

    def contexts(self, names: Sequence[str], change_factors: np.ndarray) -> Context:
        """The contexts of the domains `names`, stacked. `change_factors` has a row for each."""
        factors = [self.observation_factors[name] for name in names]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *factors)
        return Context(stacked, change_factors.astype(np.float32))

    def longest(self, name: str, played: Episodes, time_limit: int | None) -> int:
        """How long an episode can last. A few that were `played` may fail at one step by chance."""
        log = self.states[name]
        ends = np.unique(log.ages[log.terminations])
        vary = len(ends) > 1 or np.ptp(played.lengths) > 0
        cut_short = played.terminated.all() and vary
        return time_limit if time_limit and cut_short else int(played.lengths.max())

    def ceiling(self, name: str, played: Episodes, time_limit: int | None) -> float:
        """What an episode would earn in the source `name` at its best reward on every step."""
        log = self.layout.without_glitches(self.states[name])
        rewards, ends = np.asarray(log.rewards), log.terminations
        each = rewards[~ends].max() if not ends.all() else 0.0
        steps = self.longest(name, played, time_limit)
        return max(each * steps, max(each, 0) * (steps - 1) + rewards[ends].max(initial=-np.inf))

    def pooled(self) -> "Dataset":
        """This dataset for a method that does not tell the domains apart."""
        common = self.perception.common_factors(list(self.observation_factors.values()))
        return replace(self, observation_factors=dict.fromkeys(self.states, common))

    def extended(self, recorded: Mapping[str, Trajectories]) -> "Dataset":
        states = dict(self.states)
        for name, readings in recorded.items():
            more = self.perception.infer(readings, self.observation_factors[name])
            states[name] = Trajectories.concatenate([states[name], more])
        return replace(self, states=states)


def gather(
    sources: Mapping[str, Domain],
    learner: PerceptionLearner | Perception | None,
    seed: int,
    window: Window | None = None,
    budget: Budget | None = None,
) -> Dataset:
    """Act at random in every environment, read every log, and learn to perceive.

    The data choose the `window`, unless one is given.
    """
    steps = budget.random_steps if budget else max(RANDOM_STEPS, 1000 * len(simulated(sources)))
    work = partial(_gather, sources, learner, seed, window, steps)
    return remembered(work, list(sources.values()))


def _gather(
    sources: Mapping[str, Domain],
    learner: PerceptionLearner | Perception | None,
    seed: int,
    window: Window | None,
    steps: int,
) -> Dataset:
    environments = simulated(sources)
    interface, played = leading(sources).interface, _random_play(environments, steps, seed)
    data = {
        name: played[name] if name in played else draw(domain, interface, seed)
        for name, domain in sources.items()
    }
    for name, log in data.items():
        if log.rewards is None:
            raise InputError(
                f"the log {name!r} has no rewards, which a source needs; with the option `reward`, "
                "name their column or give a formula such as '-abs(level - setpoint)'"
            )

    perception: Perception
    if isinstance(learner, Perception):
        perception = learner
    elif learner is None and isinstance(interface.observations, Vectors):
        perception = ObservedStates.of(interface.observations, data.values())
    else:
        with closing(next(iter(environments.values()))._make()) as env:
            logs = {name: replace(log, action_space=env.action_space) for name, log in data.items()}
        perception = (learner or MiSSVAE()).fit(logs, seed)
    factors = {name: perception.calibrate(log) for name, log in data.items()}
    # Spaces have no stored form.
    states = {
        name: replace(
            perception.states(log, factors[name]), observation_space=None, action_space=None
        )
        for name, log in data.items()
    }

    sketch = {}
    if window is None:
        categories: Categories = ((),) * len(perception.names)
        if isinstance(perception, ObservedStates) and isinstance(interface.observations, Vectors):
            categories = interface.observations.categories
        rng = np.random.default_rng(seed)
        # A filtered velocity is wrong just after a bounce, so then the last move is shown too.
        lags = int(bool(perception.colliding_states))
        plain = Window(categories, interface.actions.categories, state_lags=lags)
        table, free = choose_window(states, rng, plain, ONE_STEP if played else FREE_RUNNING)
        window = table.layout.window
        if played:
            sketch = sketch_factors(table, free, rng)
        else:
            inputs = (
                *np.array(perception.names)[table.layout.external],
                *stepping_inputs(table, free),
            )
            states = {
                name: replace(log, input_names=tuple(map(str, inputs)))
                for name, log in states.items()
            }
    rewards = np.concatenate([np.asarray(log.rewards) for log in (played or data).values()])
    terminations = np.concatenate([log.terminations for log in (played or data).values()])
    scale = RewardScale.of(rewards, terminations, unpaid_reward([rewards]))
    return Dataset(interface, perception, factors, states, scale, window, sketch)


def _random_play(
    domains: Mapping[str, SimulatedDomain], steps: int, seed: int
) -> dict[str, Trajectories]:
    """Large frames allow few steps, which then go to few environments so that each gets far."""
    if not domains:
        return {}
    largest = max(np.prod(domain.observation_shape) for domain in domains.values())
    affordable = max(MAX_RANDOM_BYTES / (2 * largest), 500 * len(domains))
    steps_each = min(steps, affordable) / len(domains)
    played: dict[str, Trajectories] = {}
    for interface in dict.fromkeys(domain.interface for domain in domains.values()):
        alike = {name: one for name, one in domains.items() if one.interface == interface}
        envs = min(int(steps_each / SHORTEST_RANDOM_RUN) * len(alike), RECORDING_ENVS)
        envs, own = max(envs, len(alike)), round(steps_each * len(alike))
        random = EpsilonGreedy(None, 1.0, interface.actions, persistence=0.25)
        logs = record(list(alike.values()), RawFeatures(), None, random, envs, own, seed)
        played |= zip(alike, logs, strict=True)
    return played


def draw(domain: Domain, interface: Interface, seed: int) -> Trajectories:
    """All that a log holds, or a target's allowance of random play, checked against `interface`."""
    data, assumed = aligned(domain.collect(domain.allowance, seed), interface)
    for note in assumed:
        warnings.warn(note, stacklevel=2)
    return data
