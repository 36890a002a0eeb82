"""Soft actor-critic (Haarnoja et al., 2018), the learner for continuous actions."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from shiftrl._errors import InputError
from shiftrl._storage import stored
from shiftrl.control.behaviour import Behaviour, EpsilonGreedy
from shiftrl.control.learner import Learner, LearnerState, adam_step, anneal, start_adam
from shiftrl.control.networks import MLP, Features, Network
from shiftrl.control.replay import Replay, Transitions, multi_step
from shiftrl.control.streams import Experience
from shiftrl.data.spaces import Actions, ContinuousActions

Commands = Float[Array, "*batch actions"]
Critics = tuple[MLP, MLP]


@final
@stored("actor-critic")
class ActorCritic(Network):
    """A Gaussian policy squashed by tanh, two critics, and the weight of entropy."""

    actor: MLP
    critics: Critics
    log_temperature: Float[Array, ""]
    log_spread_range: tuple[float, float] = eqx.field(static=True, default=(-5.0, 1.0))

    def act(self, features: Features) -> Commands:
        return jnp.tanh(jnp.split(self.actor(features), 2, -1)[0])

    def sample(self, features: Features, key: PRNGKeyArray) -> Commands:
        shape = (*features.shape[:-1], len(self.actor.biases[-1]) // 2)
        return self.draw(features, jax.random.normal(key, shape))[0]

    def draw(self, features: Features, noise: Commands) -> tuple[Commands, Float[Array, "*batch"]]:
        """The action that standard normal `noise` gives, and its log density."""
        mean, openness = jnp.split(self.actor(features), 2, -1)
        least, most = self.log_spread_range
        # The offset makes an untrained policy about uniform.
        log_spread = least + (most - least) * jax.nn.sigmoid(openness + 1.5)
        return squashed_gaussian(mean, log_spread, noise)

    def value(self, features: Features) -> Float[Array, "*batch"]:
        return lower_value(self.critics, features, self.act(features))

    def rebased(self, matrix: Array, offset: Array) -> "ActorCritic":
        actor, first, second = (mlp.rebased(matrix, offset) for mlp in (self.actor, *self.critics))
        return replace(self, actor=actor, critics=(first, second))


@final
class Sampled(Behaviour):
    """Draws from the policy, except where `exploration` takes a random action."""

    network: ActorCritic
    exploration: EpsilonGreedy

    def noise(self, key: PRNGKeyArray, length: int, envs: int) -> tuple[Array, ...]:
        policy_key, random_key = jax.random.split(key)
        explores, random = self.exploration.noise(random_key, length, envs)
        return explores, random, jax.random.normal(policy_key, random.shape)

    def __call__(self, features: Array, noise: tuple[Array, ...]) -> Array:
        explores, random, normal = noise
        return jnp.where(explores, random, self.network.draw(features, normal)[0])


@final
@stored("sac")
@dataclass(frozen=True, kw_only=True)
class SAC(Learner):
    """The default learner for continuous actions.

    It spends samples to save CPU time, so raise `updates` and lower `steps` for a slow simulator.

    Attributes:
        hidden: The layers of the actor and of both critics.
        capacity: The rows of the replay buffer.
        updates: The gradient steps after each rollout, each on `batch_size` rows.
        lookahead: The rewards that are summed before bootstrapping.
        target_rate: The step of the target critics.
        temperature: The first weight of entropy, which is then tuned automatically.
        final_epsilon: The lasting share of random actions.
        persistence: The share of the environments that hold a random action for several steps.
        pessimism: How far a value lies from the critics' mean towards the lower one.
        recency: At 1, a row is replayed in proportion to how new it is.
        exploration: The share of training over which random actions die down.
        plateau: The share for which `learning_rate` holds. It then falls to a twentieth.
        warm_up_rows: The rate climbs from zero until the replay holds so many.
        target_entropy: In nats for each number of the action.
    """

    steps: int = 200_000
    envs: int = 32
    rollout_length: int = 32
    hidden: tuple[int, ...] = (64, 64)
    capacity: int = 200_000
    batch_size: int = 128
    updates: int = 96
    lookahead: int = 3
    target_rate: float = 0.02
    learning_rate: float = 2e-3
    temperature: float = 0.02
    final_epsilon: float = 0.02
    persistence: float = 0.75
    layer_norm: bool = True
    pessimism: float = 1.0
    recency: float = 0.0
    exploration: float = 0.2
    plateau: float = 0.0
    warm_up_rows: int = 8192
    target_entropy: float = -1.0

    @classmethod
    def for_size(cls, states: int, actions: int, can_end: bool = False) -> "SAC":
        """The settings for a problem with so many numbers in its state and in its action.

        Many joints need wider networks and far more gradient steps. A gait also keeps changing as
        it is learned, so old rows mislead, and layer norm slows the critics down. A robot
        whose episodes `can_end` needs a longer horizon, or it runs too fast to stay up.
        """
        if actions < 3 or states * actions < 30:
            return cls()
        width = 128 if states * actions < 500 else 256
        return cls(
            steps=300_000,
            envs=16,
            rollout_length=16,
            hidden=(width, width),
            discount=0.995 if can_end else cls.discount,
            lookahead=2,
            target_rate=0.1,
            learning_rate=3e-3 * 128 / width,
            final_epsilon=0.0,
            exploration=0.1,
            plateau=0.5,
            persistence=0.0,
            layer_norm=False,
            pessimism=0.5,
            recency=1.0,
            keep_replay=True,
        )

    def with_discount(self, discount: float) -> "SAC":
        # Rewards that are summed hold the cost of exploring, which a short horizon cannot dilute.
        lookahead = self.lookahead * math.sqrt((1 - self.discount) / (1 - discount))
        return replace(self, discount=discount, lookahead=max(1, round(lookahead)))

    def new_network(self, features: int, actions: Actions, rng: np.random.Generator) -> ActorCritic:
        if not isinstance(actions, ContinuousActions):
            raise InputError(f"SAC needs continuous actions, got {actions}")
        layers = partial(MLP, rng=rng, norm=self.layer_norm)
        actor = layers([features, *self.hidden, 2 * actions.count])
        first, second = (layers([features + actions.count, *self.hidden, 1]) for _ in range(2))
        log_temperature = jnp.asarray(np.log(np.float32(self.temperature)))
        return ActorCritic(actor, (first, second), log_temperature)

    def start(self, network: ActorCritic, features: int, actions: Actions) -> LearnerState:
        replay = Replay.empty(Transitions.blank(self.capacity, features, actions))
        return LearnerState(network, (network.critics, start_adam(network), replay))

    def behaviour(self, state: LearnerState, actions: Actions, progress: Array) -> Sampled:
        epsilon = anneal(1.0, self.final_epsilon, progress / self.exploration)
        return Sampled(state.network, EpsilonGreedy(None, epsilon, actions, self.persistence))

    def update(
        self, state: LearnerState, experience: Experience, progress: Array, key: PRNGKeyArray
    ) -> LearnerState:
        targets, moments, replay = state.rest
        replay = replay.add(*multi_step(experience, self.discount, self.lookahead))
        # Full steps on the first few rows would undo a network that arrives already trained.
        rate = self.learning_rate * anneal(
            1.0, 0.05, jnp.maximum(progress - self.plateau, 0) / (1 - self.plateau)
        )
        rate *= anneal(0.0, 1.0, replay.added / min(self.warm_up_rows, self.capacity))

        # No state is worth more than the best row for ever. The cap stops critics from diverging.
        most = jnp.max(replay.rows.returns / (1 - replay.rows.discounts + 1e-6))

        def descend(carry: PyTree, drawn: tuple[Transitions, Array]) -> tuple[PyTree, None]:
            network, targets, moments = carry
            gradients = jax.grad(self._loss)(network, targets, *drawn, most)
            network, moments = adam_step(network, gradients, moments, rate)
            targets = optax.incremental_update(network.critics, targets, self.target_rate)
            return (network, targets, moments), None

        batch_key, noise_key = jax.random.split(key)
        batches = replay.sample(batch_key, (self.updates, self.batch_size), self.recency)
        drawn = batches, jax.random.normal(noise_key, batches.actions.shape)
        (network, *rest), _ = jax.lax.scan(descend, (state.network, targets, moments), drawn)
        return LearnerState(network, (*rest, replay))

    def _loss(
        self,
        network: ActorCritic,
        targets: Critics,
        batch: Transitions,
        noise: Commands,
        most: Array,
    ) -> Array:
        """Of the critics, the actor and the temperature, each reaching only its own part."""
        fixed = jax.lax.stop_gradient(network)
        temperature = jnp.exp(fixed.log_temperature)
        wanted_entropy = self.target_entropy * noise.shape[-1]

        # Entropy is paid only above its target. The bonus then averages zero, so it gives no
        # motive to end or prolong an episode, and the critics estimate the task's own return.
        next_actions, log_density = fixed.draw(batch.next_features, noise)
        surplus = -log_density - wanted_entropy
        onward = lower_value(targets, batch.next_features, next_actions, self.pessimism)
        goal = batch.returns + batch.discounts * jnp.minimum(onward + temperature * surplus, most)
        inputs = jnp.concatenate([batch.features, batch.actions], -1)
        critic_loss = sum(optax.l2_loss(q(inputs)[:, 0], goal).mean() for q in network.critics)

        # Half a batch for the actor saves what updating it every other step would.
        half = (len(noise) + 1) // 2
        actions, log_density = network.draw(batch.features[:half], noise[-half:])
        value = lower_value(fixed.critics, batch.features[:half], actions, self.pessimism)
        gain = value - temperature * log_density
        return critic_loss - gain.mean() + network.log_temperature * surplus.mean()


def squashed_gaussian(
    mean: Commands, log_spread: Commands, noise: Commands
) -> tuple[Commands, Float[Array, "*batch"]]:
    """tanh(mean + spread × noise), and its log density."""
    unbounded = mean + jnp.exp(log_spread) * noise
    # This is log(1 − tanh²), in a form that stays finite where tanh rounds to one.
    log_slope = 2 * (math.log(2) - unbounded - jax.nn.softplus(-2 * unbounded))
    log_density = -0.5 * (noise**2 + math.log(2 * math.pi)) - log_spread - log_slope
    return jnp.tanh(unbounded), log_density.sum(-1)


def lower_value(
    critics: Critics, features: Features, actions: Commands, pessimism: float = 1.0
) -> Float[Array, "*batch"]:
    inputs = jnp.concatenate([features, actions], -1)
    first, second = (critic(inputs)[..., 0] for critic in critics)
    return (first + second - pessimism * jnp.abs(first - second)) / 2
