"""What a zone's controllers and filters look like, and the compiled day in which they run."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from coldaisle.traces import Source
from coldaisle.twin.zone import STEPS, Day, Reading, ZoneState

CONTROLLER = Source.CONTROLLER.value


class ZoneController(Protocol):
    """A pytree with pure methods, as a floor's controller is."""

    def init(self, reading: Reading, key: Array) -> Any:
        """The state in which to start a day."""

    def step(self, state: Any, reading: Reading) -> tuple[Any, Array, Any]:
        """The next state, an action in [-1, 1], and the `traces.Source` that chose it."""


class ZoneFilter(Protocol):
    def filter(self, reading: Reading, action: Array) -> tuple[Array, Array]:
        """The action to apply instead, and the `traces.Source` that chose it."""


class Filtered(NamedTuple):
    """A controller behind a shield, or behind the paper's filter."""

    inner: ZoneController
    shield: ZoneFilter

    def init(self, reading: Reading, key: Array) -> Any:
        return self.inner.init(reading, key)

    def step(self, state: Any, reading: Reading) -> tuple[Any, Array, Array]:
        state, action, _ = self.inner.step(state, reading)
        return state, *self.shield.filter(reading, action)


class Record(NamedTuple):
    """The true temperature after each step, the power during it, and who chose that."""

    temperature: Float[Array, "day step"]
    power: Float[Array, "day step"]
    source: Int[Array, "day step"]


@jax.jit
def run_days(controller: ZoneController, days: Day, seed: int = 0) -> Record:
    """Run a batch of days, such as `jax.vmap(zone.day)` draws. `seed` is for controllers that are random."""

    def run(day: Day, key: Array) -> Record:
        def step(carry: tuple[ZoneState, Any], _: None) -> tuple[tuple[ZoneState, Any], Record]:
            state, action, source = controller.step(carry[1], day.read(carry[0]))
            now = day.step(carry[0], action)
            return (now, state), Record(now.temperature, now.power, jnp.int8(source))

        return jax.lax.scan(step, (day.init(), controller.init(day.read(day.init()), key)), length=STEPS)[1]

    return jax.vmap(run)(days, jax.random.split(jax.random.key(seed), len(days.load)))
