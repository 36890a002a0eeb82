"""Refining an actor by the gradient of its return through a differentiable environment.

A critic is too coarse to hold a setpoint exactly. Here it only values the end of a short run
(Xu et al., 2022).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import final

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from shiftrl._compilation import quick_jit
from shiftrl.control.behaviour import EpsilonGreedy
from shiftrl.control.episodes import key_of
from shiftrl.control.learner import RewardScale
from shiftrl.control.networks import MLP
from shiftrl.control.pqn import lambda_returns
from shiftrl.control.sac import ActorCritic
from shiftrl.control.streams import CompiledStream, Run
from shiftrl.data.spaces import Actions


@final
@dataclass(frozen=True)
class Refinement:
    """So many `updates`, each through runs of `horizon` steps in `envs` environments."""

    envs: int = 64
    horizon: int = 20
    updates: int = 300
    learning_rate: float = 4e-3

    def __call__(
        self,
        network: ActorCritic,
        stream: CompiledStream,
        actions: Actions,
        reward_scale: RewardScale,
        discount: float,
        seed: int,
    ) -> ActorCritic:
        """`network` with a refined actor. Where the dynamics are chaotic, it may be a worse one."""
        keys = jax.random.split(key_of(seed), self.updates)
        run = stream.start(seed, staggered=True)
        actor = _ascend(self, network, stream, run, keys, reward_scale, discount, actions)
        return replace(network, actor=jax.device_get(actor))


@partial(quick_jit, static_argnames=("settings", "actions"))
def _ascend(
    settings: Refinement,
    network: ActorCritic,
    stream: CompiledStream,
    run: Run,
    keys: PRNGKeyArray,
    reward_scale: RewardScale,
    discount: float,
    actions: Actions,
) -> MLP:
    rates = optax.warmup_cosine_decay_schedule(
        0.0, settings.learning_rate, len(keys) // 10, len(keys)
    )
    adam = optax.chain(
        optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.adam(rates, 0.7, 0.95)
    )

    def loss(actor: MLP, run: Run, key: PRNGKeyArray) -> tuple[Array, Run]:
        greedy = EpsilonGreedy(replace(network, actor=actor), 0.0, actions)
        run, rows = stream.rollout(run, greedy, key, settings.horizon)
        rows = reward_scale.apply(rows, discount)
        values = network.value(rows.features[1:])
        returns = lambda_returns(rows.rewards, values, rows.terminated, rows.ended, discount, 1.0)
        return -jnp.mean(returns[0] * rows.valid[0]), run

    def step(carry: PyTree, key: PRNGKeyArray) -> tuple[PyTree, None]:
        actor, moments, run = carry
        gradients, run = jax.grad(loss, has_aux=True)(actor, run, key)
        changes, moments = adam.update(gradients, moments)
        return (optax.apply_updates(actor, changes), moments, run), None

    return jax.lax.scan(step, (network.actor, adam.init(network.actor), run), keys)[0][0]
