"""The most that any policy can average on Cartpole with gravity 55 and cart mass 5.5.

The force is too weak to right the pole from part of the ±0.05 reset. A start is lost if the pole
still falls on its side while the cart pushes towards that side at every step.
"""

import jax
import jax.numpy as jnp

from shiftrl.envs.cartpole import ANGLE_LIMIT, Cartpole

STARTS, CAP = 100_000, 3000
cartpole = Cartpole(gravity=55.0, cart_mass=5.5)


def is_lost(key):
    def falls_towards(side):
        def push(_, state):
            moved, *_ = cartpole.step(key, state, (side + 1) // 2)
            return jnp.where(jnp.abs(state[2]) > ANGLE_LIMIT, state, moved)

        return side * jax.lax.fori_loop(0, 200, push, cartpole.reset(key))[2] > ANGLE_LIMIT

    return falls_towards(1) | falls_towards(-1)


if __name__ == "__main__":
    lost = float(jax.vmap(is_lost)(jax.random.split(jax.random.key(0), STARTS)).mean())
    print(
        f"{lost:.1%} of starts are lost, so the mean return is about {(1 - lost) * CAP:.0f} at most"
    )
