"""Policy training on CartPole-v1, beside rejax's PQN and Stable-Baselines3's DQN.

    python benchmarks/policy_speed.py [steps] [solving]

The peers are not dependencies: `pip install rejax==0.1.3 "gymnax<1" stable-baselines3`.
"""

import math
import statistics
import sys
import time

import gymnasium
import jax
import jax.numpy as jnp
import rejax

import shiftrl
from shiftrl._progress import listening
from shiftrl.control.features import RawFeatures
from shiftrl.control.learner import RewardScale
from shiftrl.control.training import train
from shiftrl.data.domain import SimulatedDomain
from shiftrl.data.dynamics import CompiledEnv, Dynamics
from shiftrl.envs.cartpole import Cartpole

SOLVED = 475
SEEDS = range(3)
LEARNER = shiftrl.PQN()
TIMED_STEPS = 1_024_000
SB3_STEPS = 150_000


class CartPoleV1(Dynamics):
    """Our Cartpole with CartPole-v1's limits."""

    def reset(self, key):
        return Cartpole().reset(key)

    def step(self, key, state, action):
        state, reward, _ = Cartpole().step(key, state, action)
        return state, reward, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > math.radians(12))

    def observe(self, key, state):
        return state


def compiled_cartpole():
    theirs = gymnasium.make("CartPole-v1")
    return CompiledEnv(CartPoleV1(), theirs.observation_space, theirs.action_space)


gymnasium.register("CompiledCartPole-v1", compiled_cartpole, max_episode_steps=500)


def train_ours(steps, seed, checkpoints):
    domain = SimulatedDomain(lambda: gymnasium.make("CompiledCartPole-v1"))
    settings = {"steps": steps, "seed": seed, "checkpoints": checkpoints}
    return train(LEARNER, [domain], RawFeatures(), None, RewardScale(factor=0.1), **settings).curve


def ours_to_solve(seed):
    """Seconds until a checkpoint scores 475 over 24 episodes, with the tests' time included."""
    start, times = time.perf_counter(), []
    with listening(lambda *_: times.append(time.perf_counter())):
        curve = train_ours(150_000, seed, checkpoints=15)
    ends = [*times[1:], time.perf_counter()]
    solved = (end for end, score in zip(ends, curve.returns[:, 0], strict=True) if score >= SOLVED)
    return next(solved, math.inf) - start


def sb3_to_solve(seed):
    """The same with RL Baselines3 Zoo's settings, leaving out the time of its tests."""
    import stable_baselines3
    from stable_baselines3.common.evaluation import evaluate_policy

    model = stable_baselines3.DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=8000 / SB3_STEPS,
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
    )
    tests = stable_baselines3.common.env_util.make_vec_env("CartPole-v1", 24, seed)
    start, testing, solved = time.perf_counter(), 0.0, False

    def goes_on(*_):
        nonlocal testing, solved
        if model.num_timesteps % 2048 == 0:
            began = time.perf_counter()
            solved = evaluate_policy(model, tests, 24)[0] >= SOLVED
            testing += time.perf_counter() - began
        return not solved

    model.learn(SB3_STEPS, callback=goes_on)
    return time.perf_counter() - start - testing if solved else math.inf


def rate(run):
    """Steps per CPU second, the best of three warm runs. `run` returns the steps that it took."""
    run()
    rates = []
    for _ in range(3):
        start = time.process_time()
        rates.append(run() / (time.process_time() - start))
    return max(rates)


def rejax_run():
    algorithm = rejax.PQN.create(
        env="CartPole-v1",
        total_timesteps=TIMED_STEPS,
        eval_freq=TIMED_STEPS,
        num_envs=LEARNER.envs,
        num_steps=LEARNER.rollout_length,
        num_epochs=LEARNER.epochs,
        num_minibatches=LEARNER.minibatches,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: jnp.zeros(()))
    compiled = jax.jit(algorithm.train)
    return lambda: int(compiled(jax.random.PRNGKey(0))[0].global_step)


def products_run():
    """Only the hidden layer's matrix products: one to act, one for targets, three for an epoch."""
    rows, width = LEARNER.envs * LEARNER.rollout_length // LEARNER.minibatches, LEARNER.hidden[0]
    count = TIMED_STEPS // rows * (2 + 3 * LEARNER.epochs)
    multiply = jax.jit(lambda x, w: jax.lax.fori_loop(0, count, lambda _, x: x @ w, x))
    operands = jnp.ones((rows, width)), jnp.eye(width)
    return lambda: TIMED_STEPS * int(multiply(*operands)[0, 0])


def steps():
    ours, theirs = rate(lambda: train_ours(TIMED_STEPS, 0, 1).steps[-1]), rate(rejax_run())
    print(f"Steps a CPU second: shiftrl {ours:,.0f}, rejax {theirs:,.0f} ({ours / theirs:.2f}×)")
    print(f"The matrix products alone take {ours / rate(products_run()):.0%} of that time")


def solving():
    cold = ours_to_solve(0)
    warm, sb3 = ([solve(seed) for seed in SEEDS] for solve in (ours_to_solve, sb3_to_solve))
    print(f"seconds to {SOLVED}: shiftrl warm {warm}, cold {cold:.1f}; Stable-Baselines3 {sb3}")
    peer = statistics.median(sb3)
    print(
        f"sooner, by medians: warm {peer / statistics.median(warm):.0f}×, cold {peer / cold:.1f}×"
    )


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    parts = {"solving": solving, "steps": steps}
    for part in sys.argv[1:] or parts:
        parts[part]()
