"""Running a fixed network: to score it, or to record what it meets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from shiftrl.control.behaviour import Behaviour
from shiftrl.control.features import FeatureExtractor
from shiftrl.control.streams import CompiledStream, Stream, charge, open_stream
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import Vectors
from shiftrl.data.trajectories import Trajectories

ROLLOUT = 100
"""The steps that compiled environments take at a time."""


class Episodes(NamedTuple):
    returns: Float[np.ndarray, " episodes"]
    lengths: Int[np.ndarray, " episodes"]
    terminated: Bool[np.ndarray, " episodes"]

    @classmethod
    def unplayed(cls, count: int) -> "Episodes":
        return cls(np.zeros(count), np.zeros(count, int), np.zeros(count, bool))

    def of(self, domain: int, domains: int) -> "Episodes":
        """Those of one domain, in a stream from `open_stream`."""
        return Episodes(*(column[domain::domains] for column in self))


def key_of(*numbers: int) -> Any:
    """A raw JAX key made on the host, which costs no compiled call."""
    return np.random.SeedSequence(numbers).generate_state(2)


def play(stream: Stream, behaviour: Behaviour, seed: int) -> Episodes:
    """One episode in each environment of `stream`."""
    return play_with_rewards(stream, behaviour, seed)[0]


def play_with_rewards(
    stream: Stream, behaviour: Behaviour, seed: int
) -> tuple[Episodes, Float[np.ndarray, "steps episodes"]]:
    """`play`, and the reward of each step. It is zero after an episode's end."""
    run, rewards = stream.start(seed, once=True), []
    envs = len(run.steps_left)
    lengths, playing = np.zeros(envs, int), np.ones(envs, bool)
    terminated = ~playing
    length = ROLLOUT if isinstance(stream, CompiledStream) else 10
    while playing.any():
        run, rows = stream.rollout(run, behaviour, key_of(seed, lengths.max()), length)
        run.check()
        ended = np.asarray(rows.ended)
        counts = playing & (np.cumsum(ended, 0) - ended == 0)
        rewards.append(np.asarray(rows.rewards, float) * counts)
        lengths += counts.sum(0)
        terminated |= np.any(np.asarray(rows.terminated) & counts, 0)
        playing &= ~ended.any(0)
    by_step = np.concatenate(rewards)
    return Episodes(by_step.sum(0), lengths, terminated), by_step


def record(
    domains: Sequence[SimulatedDomain],
    extractor: FeatureExtractor,
    contexts: PyTree,
    behaviour: Behaviour,
    envs: int,
    steps: int,
    seed: int,
) -> list[Trajectories]:
    """Each domain's transitions, up to `steps` in all, as its context's sensor reads them.

    All domains get the same seeds. A hidden draw that lasts for a whole episode then falls alike in
    each, where by chance it would pass for a difference between them.
    """
    each = max(steps // envs, 1)
    length = min(each, 32)
    with open_stream(domains, extractor, contexts, envs) as stream:
        run, rollouts = stream.start(seed, alike=len(domains)), []
        for index in range(each // length):
            run, rows = stream.rollout(run, behaviour, key_of(seed, index), length, True)
            run.check()
            rollouts.append(jax.device_get(rows[1:]))

    def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts).swapaxes(0, 1)

    *columns, frames = zip(*rollouts, strict=True)
    actions, rewards, terminated, ended, valid = map(joined, columns)
    seen = joined([frames[0][:1], *(later[1:] for later in frames)])
    ended[:, -1] = True
    charge(domains, valid.sum(1))

    interface = domains[0].interface
    layout = interface.observations
    owners = np.arange(envs)[:, None] % len(domains)
    return [
        Trajectories(
            seen[:, :-1][kept],
            interface.actions.decode(actions[kept]),
            rewards[kept],
            seen[:, 1:][kept],
            terminated[kept],
            (ended & ~terminated)[kept],
            state_names=layout.names if isinstance(layout, Vectors) else None,
        )
        for kept in (valid & (owners == index) for index in range(len(domains)))
    ]
