"""Equal centrifugal chillers in parallel, which share their load evenly."""

import jax.numpy as jnp
from jaxtyping import Array

from coldaisle.twin.layout import Values
from coldaisle.twin.plant.air import KELVIN
from coldaisle.twin.plant.parameters import Equipment

RATED_SUPPLY, RATED_CONDENSER = 6.67, 35.0  # °C of the water leaving each side
SHELL_APPROACH = 1.0  # K between the refrigerant and that water
PART_LOAD = (0.222903, 0.313387, 0.463710)  # DOE-2's centrifugal chiller: power, as a quadratic in part load
LEAST_LOAD = 0.1  # below it, a chiller cycles


def running(p: Equipment, cooling: Array, staging: Values, available: Values) -> Array:
    """The fewest chillers that keep each below the staging setpoint."""
    return jnp.minimum(jnp.ceil(cooling / (staging * p.chiller_capacity)), available)


def power(p: Equipment, cooling: Array, count: Array, supply: Values, condenser: Array) -> Array:
    """kW. It scales as Carnot's work does with lift, and by the part-load curve."""

    def carnot(supply: Values, condenser: Values) -> Array:
        lift = jnp.maximum(condenser - supply + 2 * SHELL_APPROACH, p.least_lift)
        return lift / (supply - SHELL_APPROACH + KELVIN)

    share = cooling / (jnp.maximum(count, 1) * p.chiller_capacity)
    load = jnp.maximum(share, LEAST_LOAD)
    curve = (PART_LOAD[0] + load * (PART_LOAD[1] + load * PART_LOAD[2])) * share / load
    lift = carnot(supply, condenser) / carnot(RATED_SUPPLY, RATED_CONDENSER)
    return count * p.chiller_capacity / p.chiller_cop * lift * curve
