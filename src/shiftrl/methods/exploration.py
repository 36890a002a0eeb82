"""Gathering data with a policy, in the places that matter and that random play never reaches."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from shiftrl.control.behaviour import Displaced, EpsilonGreedy
from shiftrl.control.episodes import record
from shiftrl.control.networks import Network
from shiftrl.control.sensors import open_reader
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.trajectories import Trajectories
from shiftrl.methods.conditioning import FACTOR_SLOTS, Conditioning
from shiftrl.methods.dataset import Dataset

ENVS, FOLLOWED_ENVS = 32, 16
MAX_BYTES = 150e6
DISPLACEMENT = 0.7
"""In standard deviations of the features."""

REHEARSALS, REHEARSAL_STEPS = 64, 64
SHORTEST_RUN = 100


def explore(
    dataset: Dataset,
    domains: Mapping[str, SimulatedDomain],
    conditioning: Conditioning,
    networks: Sequence[Network],
    steps: float,
    seed: int,
) -> Dataset:
    """`dataset` with about `steps` more, from `networks` at several levels of exploration.

    The weaker networks matter most: they fail in the ways that a good policy avoids. So does a
    displaced one, which finds the walls that a slow drift would end at.
    """
    names, members, extractor = list(domains), list(domains.values()), conditioning.extractor
    contexts, rng = conditioning.contexts(dataset, names), np.random.default_rng(seed)
    # Every domain is explored alike, or hidden state would make their mechanisms look unlike.
    each = _copies(ENVS, len(names), steps / len(networks))
    levels = np.linspace(0.0, 0.7, each * len(networks), dtype=np.float32) ** 2
    # What is recorded of a frame is a sensor's reading, which may be far smaller.
    example = np.zeros(members[0].observation_shape, np.uint8)
    read = open_reader(dataset.observation_factors[names[0]], example.shape)
    most = MAX_BYTES / (2 * (read(example) if read else example).nbytes)
    amount = int(min(steps, most) / len(networks))

    for index, network in enumerate(networks):
        epsilon = levels[len(networks) - 1 - index :: len(networks)].repeat(len(names))
        inner = EpsilonGreedy(network, epsilon, dataset.interface.actions, persistence=0.25)
        offsets = rng.normal(0, DISPLACEMENT, (each, extractor.size))
        offsets[rng.permutation(each)[: max(each // 2, 1)]] = 0
        offsets = np.pad(offsets, ((0, 0), (0, FACTOR_SLOTS))).repeat(len(names), axis=0)
        behaviour = Displaced(inner, offsets.astype(np.float32))
        logs = record(members, extractor, contexts, behaviour, len(epsilon), amount, seed + index)
        dataset = dataset.extended(dict(zip(names, logs, strict=True)))
    return dataset


def rehearse(
    dataset: Dataset,
    domains: Mapping[str, SimulatedDomain],
    conditioning: Conditioning,
    steps: float,
    seed: int,
) -> list[Trajectories]:
    """The states of short logs, drawn from the sources as a target's is: at random from a reset."""
    names, members = list(domains), list(domains.values())
    each = _copies(ENVS, len(names), steps, REHEARSAL_STEPS)
    envs, random = each * len(names), EpsilonGreedy(None, 1.0, dataset.interface.actions)
    play = conditioning.extractor, conditioning.contexts(dataset, names), random
    found, amount = [], int(min(steps, envs * REHEARSAL_STEPS))
    for index in range(int(min(math.ceil(REHEARSALS / envs), steps / amount))):
        for name, log in zip(
            names, record(members, *play, envs, amount, seed + index), strict=True
        ):
            for rows in np.array_split(np.arange(len(log)), each):
                found.append(dataset.perception.infer(log[rows], dataset.observation_factors[name]))
    return found


def follow(
    dataset: Dataset,
    domains: Mapping[str, SimulatedDomain],
    conditioning: Conditioning,
    network: Network,
    steps: float,
    seed: int,
) -> dict[str, Trajectories]:
    """The states that `network` meets when it does not explore, in a few long runs."""
    names, envs = list(domains), len(domains) * _copies(FOLLOWED_ENVS, len(domains), steps)
    greedy = EpsilonGreedy(network, 0.0, dataset.interface.actions)
    play = conditioning.extractor, conditioning.contexts(dataset, names), greedy
    logs = record(list(domains.values()), *play, envs, int(steps), seed)
    return {
        name: dataset.perception.infer(log, dataset.observation_factors[name])
        for name, log in zip(names, logs, strict=True)
    }


def _copies(envs: int, domains: int, steps: float, shortest: int = SHORTEST_RUN) -> int:
    """Of each domain, for about `envs` in all. There are fewer where their runs would be short."""
    return int(np.clip(steps / (domains * shortest), 1, math.ceil(envs / domains)))
