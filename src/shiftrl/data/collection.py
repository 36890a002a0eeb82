"""Collecting transitions from a Gymnasium environment."""

import copy
import inspect
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Protocol, runtime_checkable

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from shiftrl._errors import InputError
from shiftrl.data.spaces import Vectors, declared_names, read_observation_space
from shiftrl.data.trajectories import Trajectories


@runtime_checkable
class Predicts(Protocol):
    """A policy in the manner of Stable-Baselines3."""

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]: ...


# The copy of the environment, then the observation, action, reward, next observation and endings.
Row = tuple[int, Any, Any, float, Any, bool, bool]
Act = Callable[[Any, Any, Any], Any]


def collect(
    env: gymnasium.Env | VectorEnv,
    steps: int = 50,
    seed: int = 0,
    policy: Predicts | Callable[[Any], Any] | None = None,
) -> Trajectories:
    """Gather `steps` transitions, starting a new episode whenever one ends.

    Actions are random unless `policy` is given: an object with `predict`, or a function of the
    observation. A vector environment may use any autoreset mode.
    """
    if steps < 1:
        raise InputError(f"steps must be at least 1, got {steps}")
    if isinstance(env, VectorEnv):
        observation_space, action_space = env.single_observation_space, env.single_action_space
        names, stream = None, _vector_rows(env, actor(env, policy, seed), seed)
    elif isinstance(env, gymnasium.Env):
        observation_space, action_space = env.observation_space, env.action_space
        names, stream = declared_names(env), _single_rows(env, actor(env, policy, seed), seed)
    else:
        raise InputError(f"collect needs a gymnasium.Env, got {type(env).__name__}")
    layout = read_observation_space(observation_space, names)

    rows = sorted(islice(stream, steps), key=lambda row: row[0])
    copies, seen, actions, rewards, reached, terminated, truncated = zip(*rows, strict=True)
    cut_short = (np.diff(copies, append=copies[-1]) != 0) & ~np.array(terminated)
    return Trajectories(
        layout.stack(seen),
        actions,
        rewards,
        layout.stack(reached),
        terminated,
        np.array(truncated) | cut_short,
        state_names=layout.names if isinstance(layout, Vectors) else None,
        observation_space=observation_space,
        action_space=action_space,
    )


def actor(
    env: gymnasium.Env | VectorEnv, policy: Predicts | Callable[[Any], Any] | None, seed: int
) -> Act:
    """A function from (observation, last reward, episode start) to an action, with its memory."""
    if policy is None:
        space = copy.deepcopy(env.action_space)
        # Gymnasium would give the actions and the environment one stream from one seed.
        space.seed(int(np.random.default_rng(seed).integers(2**31)))
        return lambda *_: space.sample()
    if not isinstance(policy, Predicts):
        return lambda observation, *_: policy(observation)

    state = None
    takes_reward = "reward" in inspect.signature(policy.predict).parameters

    def act(observation: Any, reward: Any, first: Any) -> Any:
        nonlocal state
        extra = {"reward": reward} if takes_reward else {}
        action, state = policy.predict(
            observation, state=state, episode_start=np.atleast_1d(first), **extra
        )
        return action

    return act


def _single_rows(env: gymnasium.Env, act: Act, seed: int | None) -> Iterator[Row]:
    while True:
        # Observations are copied because some environments reuse one array.
        observation = copy.deepcopy(env.reset(seed=seed)[0])
        seed, reward, first, ended = None, 0.0, True, False
        while not ended:
            action = copy.copy(act(observation, reward, first))
            reached, earned, terminated, truncated, _ = env.step(action)
            reached, reward = copy.deepcopy(reached), float(earned)
            yield 0, observation, action, reward, reached, bool(terminated), bool(truncated)
            observation, first, ended = reached, False, terminated or truncated


def _vector_rows(env: VectorEnv, act: Act, seed: int) -> Iterator[Row]:
    def unbatch(batch: Any) -> list[Any]:
        return copy.deepcopy(list(iterate(env.observation_space, batch)))

    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    batch, _ = env.reset(seed=seed)
    rewards: Any = np.zeros(env.num_envs)
    first, resetting = np.ones(env.num_envs, bool), np.zeros(env.num_envs, bool)
    while True:
        seen, actions = unbatch(batch), act(batch, rewards, first)
        batch, rewards, terminated, truncated, info = env.step(actions)
        ended, reached = np.logical_or(terminated, truncated), unbatch(batch)
        for i, action in enumerate(iterate(env.action_space, actions)):
            if mode == AutoresetMode.SAME_STEP and ended[i]:
                reached[i] = copy.deepcopy(info["final_obs"][i])
            if not resetting[i]:
                outcome = float(rewards[i]), reached[i], bool(terminated[i]), bool(truncated[i])
                yield i, seen[i], copy.copy(action), *outcome
        if mode == AutoresetMode.NEXT_STEP:
            first, resetting = resetting, ended
        else:
            first = ended
        if mode == AutoresetMode.DISABLED and ended.any():
            batch, _ = env.reset(options={"reset_mask": ended})
