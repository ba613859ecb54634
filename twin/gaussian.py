"""Normal numbers from the twin's own noise. `jax.random` would take a third of a training program's compile time."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from coldaisle.twin.noise import uniform


def normal(seed: Array, counter: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Standard normal, by the method of Box and Muller. Unlike `noise.bell`, it has the true tails."""
    radius, angle = uniform(seed, counter, (2, *shape))
    return jnp.sqrt(-2 * jnp.log1p(-radius)) * jnp.cos(2 * jnp.pi * angle)
