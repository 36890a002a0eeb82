"""The MiSS-VAE's prior: masked, theta-conditioned mechanisms over the latent state."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from shiftrl._storage import stored
from shiftrl.perception.posterior import Posterior, State

Actions = Float[Array, "2 action"]
"""The previous action and the coming one."""

_HIDDEN = 12


@stored("heads")
class Heads(eqx.Module):
    """One small network for each effect, f0(x) + theta · f(x), with its own mask on x."""

    hidden: Float[Array, "effect hidden input"]
    hidden_bias: Float[Array, "effect hidden"]
    linear: Float[Array, "effect term input"]
    output: Float[Array, "effect term hidden"]
    bias: Float[Array, "effect term"]

    def __call__(self, inputs: Float[Array, " input"], factors: Array) -> Float[Array, " effect"]:
        hidden = jax.nn.silu(self.hidden @ inputs + self.hidden_bias)
        terms = self.linear @ inputs + (self.output * hidden[:, None]).sum(2) + self.bias
        return terms @ jnp.concatenate([jnp.ones(1), factors])

    def edge_strengths(self) -> Float[Array, "effect input_and_factor"]:
        """The soft masks: the size of all the weights that carry one cause to one effect."""
        inputs = jnp.square(self.hidden).sum(1) + jnp.square(self.linear).sum(1)
        terms = jnp.square(self.linear).sum(2) + jnp.square(self.output).sum(2) + self.bias**2
        return jnp.sqrt(jnp.hstack([inputs, terms[:, 1:]]) + 1e-8)


@stored("prior")
class Prior(eqx.Module):
    """p(s' | s, a, theta), with the reward and termination.

    The previous action is a cause too: where theta decides what an action does, a posterior that
    is blind to theta cannot tell the newest change in velocity before a frame shows it.
    """

    transition: Heads
    reward: Heads
    termination: Heads
    drift: Float[Array, "state state"]
    """Adds each velocity to its position, so that the networks learn only the rest."""
    step_sizes: State

    def next_state(self, state: State, actions: Actions, factors: Array) -> State:
        drift, step_sizes = jax.lax.stop_gradient((self.drift, self.step_sizes))
        change = self.transition(jnp.append(state, actions), factors)
        return state + drift @ state + step_sizes * change

    def expected_reward(self, state: State, actions: Actions, factors: Array) -> Array:
        return self.reward(jnp.append(state, actions), factors)[0]

    def termination_logit(self, next_state: State) -> Array:
        return 3 * self.termination(next_state, jnp.zeros(0))[0]

    def sparsity(self) -> Array:
        heads = (self.transition, self.reward, self.termination)
        return jnp.stack([head.edge_strengths().sum() for head in heads]).sum()


def untrained_prior(
    posterior: Posterior, *, codes: int, actions: int, factors: int, key: PRNGKeyArray
) -> Prior:
    """A prior in which everything keeps its velocity."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    moving, rate = list(posterior.moving), np.asarray(posterior.rate)
    states = codes + len(moving)

    def heads(effects: int, inputs: int, terms: int) -> Heads:
        scales_and_shapes = [
            (0.5 / np.sqrt(inputs), (effects, _HIDDEN, inputs)),
            (0.3, (effects, _HIDDEN)),
            (0.01, (effects, terms, inputs)),
            (0.01, (effects, terms, _HIDDEN)),
            (0.0, (effects, terms)),
        ]
        return Heads(
            *(jnp.asarray(np.float32(generator.normal(0, *pair))) for pair in scales_and_shapes)
        )

    drift = np.zeros((states, states), np.float32)
    drift[moving, np.arange(codes, states)] = rate
    step_sizes = np.full(states, 0.3, np.float32)
    step_sizes[moving] *= rate
    return Prior(
        transition=heads(states, states + 2 * actions, 1 + factors),
        reward=heads(1, states + 2 * actions, 1 + factors),
        termination=heads(1, states, 1),
        drift=jnp.asarray(drift),
        step_sizes=jnp.asarray(step_sizes),
    )
