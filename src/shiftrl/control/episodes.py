"""Running a fixed network: to score it, or to record what it meets."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree

from shiftrl.control.behaviour import Behaviour, Dithered
from shiftrl.control.policy import Policy
from shiftrl.control.streams import CompiledStream, Stream, charge, open_stream
from shiftrl.control.views import View
from shiftrl.data.collection import Predicts, actor
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.spaces import Vectors
from shiftrl.data.trajectories import Trajectories


def key_of(*numbers: int) -> Any:
    """A raw JAX key made on the host, which costs no compiled call."""
    return np.random.SeedSequence(numbers).generate_state(2)


def play(stream: Stream, behaviour: Behaviour, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The return and the length of one episode in each environment of `stream`."""
    run = stream.start(seed)
    envs = len(run.steps_left)
    returns, lengths, playing = np.zeros(envs), np.zeros(envs, int), np.ones(envs, bool)
    length = 100 if isinstance(stream, CompiledStream) else 10
    while playing.any():
        run, rows = stream.rollout(run, behaviour, key_of(seed, lengths.max()), length)
        ended = np.asarray(rows.ended)
        counts = playing & (np.cumsum(ended, 0) - ended == 0)
        returns += np.sum(np.asarray(rows.rewards, float) * counts, 0)
        lengths += counts.sum(0)
        playing &= ~ended.any(0)
        stream.retire(~playing)
    return returns, lengths


def evaluate(
    policy: Predicts, domain: SimulatedDomain, episodes: int = 30, seed: int = 0
) -> Float[np.ndarray, " episodes"]:
    """Undiscounted returns of `policy`. A test, so the domain is not charged for it."""
    if not isinstance(policy, Policy):
        return np.array([_play_slowly(policy, domain, seed + n) for n in range(episodes)])
    contexts = jax.tree.map(lambda leaf: np.asarray(leaf)[None], policy.context)
    with closing(open_stream([domain], policy.view, contexts, episodes)) as stream:
        return play(stream, Dithered(policy.network, 0.0, policy.interface.actions), seed)[0]


def record(
    domains: Sequence[SimulatedDomain],
    view: View,
    contexts: PyTree,
    behaviour: Behaviour,
    envs: int,
    steps: int,
    seed: int,
) -> list[Trajectories]:
    """Each domain's transitions, about `steps` in all, as its context's sensor reads them."""
    length = 32
    with closing(open_stream(domains, view, contexts, envs)) as stream:
        run, rollouts = stream.start(seed), []
        for index in range(max(1, round(steps / (envs * length)))):
            run, rows = stream.rollout(run, behaviour, key_of(seed, index), length, True)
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


def _play_slowly(policy: Predicts, domain: SimulatedDomain, seed: int) -> float:
    with closing(domain._make()) as env:
        act, rewards = actor(env, policy, seed), [0.0]
        observation, _ = env.reset(seed=seed)
        for time in range(domain.horizon):
            observation, reward, *endings, _ = env.step(act(observation, rewards[-1], time == 0))
            rewards.append(float(reward))
            if any(endings):
                break
        return sum(rewards)
