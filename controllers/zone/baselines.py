"""The zone's simple controllers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from coldaisle.controllers.zone.loop import CONTROLLER, ZoneController
from coldaisle.twin.zone import Reading


class Constant(NamedTuple):
    """Always the same action: 0 is the paper's Fixed, and -1 asks for the least cooling."""

    action: float = 0.0

    def init(self, reading: Reading, key: Array) -> tuple[()]:
        return ()

    def step(self, state: tuple[()], reading: Reading) -> tuple[tuple[()], Array, int]:
        return state, jnp.float32(self.action), CONTROLLER


class ZonePid(NamedTuple):
    """`a = Kp e + Kd Δe`. The action moves the power, so the cooler is the integrator.

    The paper gives only Kp. Kd damps the loop to a ratio of about 0.7.
    """

    setpoint: float = 22.0
    proportional: float = 0.22
    derivative: float = 1.0

    def init(self, reading: Reading, key: Array) -> Array:
        return reading.temperature - self.setpoint

    def step(self, state: Array, reading: Reading) -> tuple[Array, Array, int]:
        error = reading.temperature - self.setpoint
        return error, jnp.clip(self.proportional * error + self.derivative * (error - state), -1, 1), CONTROLLER


class Noisy(NamedTuple):
    """Adds normal noise to a controller's actions."""

    inner: ZoneController
    sigma: Any

    def init(self, reading: Reading, key: Array) -> tuple[Any, Array]:
        inner, own = jax.random.split(key)
        return self.inner.init(reading, inner), own

    def step(self, state: tuple[Any, Array], reading: Reading) -> tuple[tuple[Any, Array], Array, Any]:
        inner, action, source = self.inner.step(state[0], reading)
        noise = self.sigma * jax.random.normal(jax.random.fold_in(state[1], reading.step))
        return (inner, state[1]), jnp.clip(action + noise, -1, 1), source
