"""Collecting transitions from a Gymnasium environment."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator
from itertools import count, islice, pairwise
from typing import Any, Protocol, runtime_checkable

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from shiftrl._errors import InputError, SimulatorError
from shiftrl.data.spaces import Observations, Vectors, declared_names, read_observation_space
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
    if isinstance(env, VectorEnv):
        return transitions(env, read_observation_space(_spaces(env)[0]), steps, seed, policy)
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"collect needs a gymnasium.Env, got {type(env).__name__}")
    layout = read_observation_space(env.observation_space, declared_names(env))
    return transitions(env, layout, steps, seed, policy)


def transitions(
    env: gymnasium.Env | VectorEnv,
    layout: Observations,
    steps: int,
    seed: int,
    policy: Predicts | Callable[[Any], Any] | None,
) -> Trajectories:
    """As `collect`, with the observations read by `layout`."""
    if steps < 1:
        raise InputError(f"steps must be at least 1, got {steps}")
    act, (observation_space, action_space) = actor(env, policy, seed), _spaces(env)
    if isinstance(env, VectorEnv):
        rows = sorted(islice(_vector_rows(env, act, seed), steps), key=lambda row: row[0])
        _refuse_lost_endings(env, layout, rows)
    else:
        rows = list(islice(single_rows(env, layout, act, seed), steps))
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
    takes = inspect.signature(policy.predict).parameters

    def act(observation: Any, reward: Any, first: Any) -> Any:
        nonlocal state
        offered = {"reward": reward, "deterministic": True}
        extra = {name: value for name, value in offered.items() if name in takes}
        action, state = policy.predict(
            observation, state=state, episode_start=np.atleast_1d(first), **extra
        )
        return action

    return act


def check_outcome(
    layout: Observations, observation: Any, reward: Any, step: int, copy: int = 0
) -> None:
    """Raise `SimulatorError` unless an environment's answer is finite and fits its space."""
    try:
        seen, earned = layout.stack([observation]), float(reward)
        if seen.dtype != np.uint8 and not np.all(np.abs(seen) <= np.finfo(np.float32).max):
            problem = "an observation that is NaN or infinite"
        elif not math.isfinite(earned):
            problem = "a reward that is NaN or infinite"
        else:
            return
    except InputError as error:
        problem = f"an observation that does not fit its space ({error})"
    except (TypeError, ValueError):
        problem = f"the reward {reward!r}, which is not one number"
    raise SimulatorError(f"returned {problem}", step, copy)


def raised(error: Exception, step: int, copy: int = 0) -> SimulatorError:
    return SimulatorError(f"raised {type(error).__name__}: {error}", step, copy)


def single_rows(
    env: gymnasium.Env, layout: Observations, act: Act, seed: int | None
) -> Iterator[Row]:
    """Transitions without end. Some environments reuse or alter arrays, so all are copies."""

    def ask(step: int, action: Any = None) -> tuple[Any, float, bool, bool]:
        try:
            answer: Any = (
                env.step(copy.copy(action)) if step else (env.reset(seed=seed)[0], 0, 0, 0)
            )
            observation, reward, terminated, truncated = answer[:4]
        except Exception as error:
            raise raised(error, step) from error
        check_outcome(layout, observation, reward, step)
        return copy.deepcopy(observation), float(reward), bool(terminated), bool(truncated)

    while True:
        (observation, reward, *_), seed = ask(0), None
        for step in count(1):
            action = copy.copy(act(observation, reward, step == 1))
            reached, reward, terminated, truncated = ask(step, action)
            yield 0, observation, action, reward, reached, terminated, truncated
            observation = reached
            if terminated or truncated:
                break


def _spaces(env: gymnasium.Env | VectorEnv) -> tuple[gymnasium.Space, gymnasium.Space]:
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def _mode(env: VectorEnv) -> AutoresetMode:
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _refuse_lost_endings(env: VectorEnv, layout: Observations, rows: list[Row]) -> None:
    """In SAME_STEP mode, an environment that reuses its array resets over its last observation."""
    endings = [(row, then) for row, then in pairwise(rows) if any(row[5:]) and row[0] == then[0]]
    if _mode(env) != AutoresetMode.SAME_STEP or not endings:
        return
    triples = zip(*((row[1], row[4], then[1]) for row, then in endings), strict=True)
    before, last, fresh = map(layout.stack, triples)
    if np.array_equal(last, fresh) and not np.array_equal(last, before):
        raise InputError(
            "every episode's final observation equals the next one's first, so the environment "
            "seems to reuse one array; have it return copies, or use the NEXT_STEP autoreset mode"
        )


def _vector_rows(env: VectorEnv, act: Act, seed: int) -> Iterator[Row]:
    def unbatch(batch: Any) -> list[Any]:
        return copy.deepcopy(list(iterate(env.observation_space, batch)))

    mode, (batch, _) = _mode(env), env.reset(seed=seed)
    rewards: Any = np.zeros(env.num_envs)
    first, resetting = np.ones(env.num_envs, bool), np.zeros(env.num_envs, bool)
    while True:
        seen, actions = unbatch(batch), act(batch, rewards, first)
        batch, rewards, terminated, truncated, info = env.step(copy.copy(actions))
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
