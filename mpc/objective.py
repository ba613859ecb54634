"""What MPC minimises."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from coldaisle.twin.layout import Layout, Values


class Trajectory(NamedTuple):
    """A predicted future. `commands[τ]` is applied at step τ, and the states at `[τ]` follow it."""

    dp: Float[Array, "step ahu"]
    cat: Float[Array, "step ahu"]
    lat: Float[Array, "step ahu"]
    eat: Float[Array, "step ahu"]
    commands: Float[Array, "step 2 ahu"]
    applied: Float[Array, "2 ahu"]
    ewt: Float[Array, " ahu"]


class Tracking(NamedTuple):
    """The quadratic cost, summed over steps and AHUs:

        Σ tracking (x - setpoint)² + effort (u - least)² + smoothness Δu² + evenness Σ links (u - neighbour's u)² / 2

    for x in DP, CAT and LAT above EWT. The first two terms are those of Lazic et al. (2018). The third spares the
    actuators, and the fourth stops neighbours from working against each other for effects too small to measure.
    """

    setpoints: Float[Values, "3 ahu"]
    least: Float[Values, "2 ahu"]
    tracking: Float[Values, " 3"]
    effort: Float[Values, " 2"]
    smoothness: Float[Values, " 2"]
    evenness: Float[Values, " 2"]
    layout: Layout

    def __call__(self, future: Trajectory) -> Array:
        errors = jnp.stack([future.dp, future.cat, future.lat - future.ewt], axis=1) - self.setpoints
        u = future.commands
        moves = jnp.diff(u, axis=0, prepend=future.applied[None])
        uneven = (self.layout.links * (self.layout.around(u) - u[:, :, None]) ** 2).sum(2) / 2
        per_command = (
            self.effort[:, None] * (u - self.least) ** 2
            + self.smoothness[:, None] * moves**2
            + self.evenness[:, None] * uneven
        )
        return (self.tracking[:, None] * errors**2).sum() + per_command.sum()
