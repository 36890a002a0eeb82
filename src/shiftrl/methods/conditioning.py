"""The change factors that a policy is given while it trains, in real and in imagined domains."""

from dataclasses import dataclass, replace
from typing import Any, final

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.features import FeatureExtractor, Step
from shiftrl.control.learner import Learner
from shiftrl.control.policy import PlainPolicy
from shiftrl.control.streams import CompiledStream
from shiftrl.data.spaces import Actions
from shiftrl.methods.dataset import Dataset
from shiftrl.model.imagination import (
    ImaginedDomains,
    Starts,
    State,
    Tape,
    between_neighbours,
    imagined_factors,
)
from shiftrl.model.model import Model
from shiftrl.perception.features import Context, StateFeatures

FACTOR_SLOTS = 8
"""Networks always read this many change factors, so that all methods share compiled programs."""

DRAWS = 64
IMAGINED_DOMAINS = 512
IMAGINED_STARTS = 8192
IMAGINED_HORIZON = 64
LONGEST_IMAGINED = 3000

Slots = Float[np.ndarray, "*batch slots"]


def in_slots(factors: np.ndarray) -> Slots:
    slots = np.zeros((*factors.shape[:-1], FACTOR_SLOTS), np.float32)
    slots[..., : factors.shape[-1]] = factors
    return slots


def at_random(learner: Learner, extractor: StateFeatures, actions: Actions) -> EpsilonGreedy:
    """Random play that holds a network, so that it shares the compiled program of greedy play."""
    features, rng = extractor.size + FACTOR_SLOTS, np.random.default_rng(0)
    return EpsilonGreedy(learner.new_network(features, actions, rng), 1.0, actions)


@final
@dataclass(frozen=True)
class Conditioning:
    """What the network reads in each source, and any imagined experience.

    An episode is given its source's `change_factors` off by a normal `error`. With `blended`,
    every other one is given a θ on the way to a neighbouring source.
    """

    extractor: StateFeatures
    change_factors: dict[str, Slots]
    error: Slots | float = 0.0
    blended: bool = False
    imagined: CompiledStream | None = None

    @classmethod
    def blind(cls, dataset: Dataset) -> "Conditioning":
        """All the states, and nothing about the domain."""
        return cls(dataset.extractor(), dict.fromkeys(dataset.states, in_slots(np.zeros(0))))

    @classmethod
    def on(cls, model: Model, dataset: Dataset, envs: int, scarce: bool = False) -> "Conditioning":
        """(s_min, θ_min), for every θ that the policy may be given.

        So many imagined `envs` cover those that no source has. If the model cannot imagine, the
        sources on either side stand in. Where samples are `scarce`, it imagines even with no θ.
        """
        axes, extractor = model.calibration.axes, dataset.extractor(model.visible_states)
        sources = model.explanation.change_factors
        factors = {name: in_slots(axes.for_policy(row)) for name, row in sources.items()}
        error = in_slots(axes.for_policy(model.calibration.usual_error))
        if not (envs and model.can_imagine and (scarce or axes.minimal.any())):
            return cls(extractor, factors, error, blended=True)

        stream = imagined_stream(imagine(model, dataset), extractor, envs, IMAGINED_HORIZON)
        return cls(extractor, factors, error, imagined=stream)

    def contexts(self, dataset: Dataset, names: list[str]) -> Context:
        """Each named source's own θ."""
        return dataset.contexts(names, np.array([self.change_factors[name] for name in names]))

    def policy(self, dataset: Dataset, name: str, network: Any) -> PlainPolicy:
        """`network` as it acts in the source `name`."""
        context = Context(dataset.observation_factors[name], self.change_factors[name])
        return PlainPolicy(dataset.interface, self.extractor, context, network)

    def draws(self, names: list[str], rng: np.random.Generator) -> Slots:
        """For each of `names`, the θ of `DRAWS` episodes. The first is never blended."""
        sources = np.array(list(self.change_factors.values()))
        own = np.array([list(self.change_factors).index(name) for name in names])
        drawn = np.repeat(sources[own, None], DRAWS, axis=1)
        if self.blended:
            drawn[:, 1::2] = between_neighbours(sources, own.repeat(DRAWS // 2), rng).reshape(
                len(own), DRAWS // 2, -1
            )
        return rng.normal(drawn, self.error)

    def covered(self, names: list[str]) -> Slots:
        """A sample of all the θ that a network trains on, in the sources `names`."""
        rng = np.random.default_rng(0)
        real = self.draws(names * (1 + IMAGINED_DOMAINS // DRAWS // len(names)), rng)
        drawn = [
            real.reshape(-1, FACTOR_SLOTS),
            *(self.change_factors[name][None] for name in names),
        ]
        if self.imagined is not None:
            drawn.append(self._dynamics.labels)
        return np.concatenate(drawn, dtype=np.float32)

    def whole_episodes(self, count: int, horizon: int) -> CompiledStream:
        """Imagined episodes that begin, and last, as real ones do."""
        dynamics = replace(self._dynamics.from_first_states(), most_doubt=np.inf)
        return imagined_stream(dynamics, self.extractor, count, horizon)

    def features(self, dataset: Dataset) -> Float[np.ndarray, "rows features"]:
        """A sample of what the network reads."""
        blocks = []
        for name, (windows, _) in dataset.windows.items():
            states = self.extractor.standardised(windows[:: 1 + len(windows) // 2000])
            blocks.append(np.hstack([states, np.tile(self.change_factors[name], (len(states), 1))]))
        return np.concatenate(blocks)

    @property
    def _dynamics(self) -> Any:
        return self.imagined and self.imagined.dynamics


@final
class Redrawn(FeatureExtractor):
    """`inner`, with the next row of the context's change factors in each episode."""

    inner: StateFeatures

    def blank(self) -> PyTree:
        return self.inner.blank(), np.int32(-1)

    def __call__(self, memory: PyTree, step: Step, context: Context) -> tuple[PyTree, Array]:
        episode = (memory[1] + step.first) % DRAWS
        own = Context(context.observation_factors, context.change_factors[episode])
        inner, features = self.inner(memory[0], step, own)
        return (inner, episode), features


@final
class _Labelled(FeatureExtractor):
    """The features of an imagined window, which arrives with its own change factors."""

    real: StateFeatures

    def blank(self) -> None:
        return None

    def __call__(self, memory: None, step: Step, context: PyTree) -> tuple[None, Array]:
        return None, self.real.features(step.observation, step.observation[-FACTOR_SLOTS:])


def imagine(model: Model, dataset: Dataset) -> ImaginedDomains:
    """The model as an environment, in domains among and around the sources."""
    axes, rng = model.calibration.axes, np.random.default_rng(0)
    anywhere = Starts.joined(dataset.windows.values())
    firsts = Starts.joined(
        dataset.first_windows(log[log.episode_starts]) for log in dataset.numbered.values()
    )
    states = anywhere.windows[:, : len(model.layout.states)]
    margin = 0.1 * np.ptp(states, axis=0) * ~model.layout.window.discrete
    imagined = imagined_factors(model.explanation.factor_table, axes, IMAGINED_DOMAINS)
    return ImaginedDomains(
        layout=model.layout,
        mechanisms=model.fit.mechanisms,
        factors=axes.raw(imagined),
        labels=in_slots(axes.for_policy(imagined)),
        # Episodes begin as real ones do. Training also starts them anywhere, from the second half.
        starts=Starts.joined(each.draw(IMAGINED_STARTS // 2, rng) for each in (firsts, anywhere)),
        tape=Tape.of(list(dataset.states.values()), model.exogenous),
        bounds=np.array([states.min(0) - margin, states.max(0) + margin]),
        actions=dataset.interface.actions,
    )


def imagined_stream(
    dynamics: ImaginedDomains,
    extractor: StateFeatures,
    envs: int,
    horizon: int,
    firsts: State | None = None,
) -> CompiledStream:
    """Episodes in the model, from `firsts` if they are given."""
    horizons, no_action = np.full(envs, horizon, np.int32), dynamics.actions.blank(envs)
    stream = CompiledStream(dynamics, _Labelled(extractor), None, horizons, no_action, True, firsts)
    return jax.device_put(stream)
