"""What the floor is put through: IT load, water temperature and events, as functions of time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import Field

from coldaisle.traces.schema import Section
from coldaisle.twin.faults import EventConfig, Events, build_events
from coldaisle.twin.floor import Drivers
from coldaisle.twin.noise import uniform
from coldaisle.twin.parameters import Parameters, Share

DAY = 86400.0
WANDER_PERIODS = (9700.0, 4100.0)  # s; incommensurate, so the pattern does not repeat within a run


class Scenario(NamedTuple):
    """`load` (share of rated power) and `ewt` hold one row per control step; the last row holds from then on."""

    load: Float[Array, "row ahu"]
    ewt: Float[Array, "row ahu"]
    load_swing: Array
    load_wander: Array
    job_size: Array
    job_seconds: Array
    ewt_swing: Array
    ewt_wander: Array
    events: Events

    def drivers(self, p: Parameters, step: Array, period: Array, seed: Array) -> Drivers:
        """The conditions during control step `step`. They depend on the seed and the time, never on the controller."""
        seconds, ahus = step * period, self.load.shape[-1]
        phases = uniform(seed, 0, (3, ahus))
        turn = 2 * jnp.pi
        slow = jnp.sin(turn * (seconds / WANDER_PERIODS[0] + phases[0]))
        quick = jnp.sin(turn * (seconds / WANDER_PERIODS[1] + phases[1]))
        daily = jnp.sin(turn * seconds / DAY)
        # Each zone's jobs start and stop on a clock of their own.
        job = 2 * uniform(seed, 1 + (seconds / self.job_seconds + phases[2]).astype(jnp.uint32), (ahus,)) - 1
        row = jnp.minimum(step, len(self.load) - 1)
        share = self.load[row] + self.load_swing * daily + self.load_wander * (slow + quick) / 2 + self.job_size * job
        return Drivers(
            load=p.it_power * jnp.maximum(share, 0) * (1 + self.events.total("load_step", seconds)),
            ewt=self.ewt[row]
            + (self.ewt_swing * daily + self.ewt_wander * slow[0])
            + self.events.total("water_step", seconds),
            fan_running=self.events.spared("fan_trip", seconds),
            valve_free=self.events.spared("stuck_valve", seconds),
            water_supply=self.events.spared("water_loss", seconds),
        )


class ScenarioConfig(Section):
    """The `[scenario]` table."""

    load: Share = Field((0.7,), description="mean share of rated IT power")
    load_swing: float = Field(0.05, ge=0, le=1, description="daily amplitude")
    load_wander: float = Field(0.03, ge=0, le=1, description="amplitude of each zone's drift over an hour or two")
    job_size: float = Field(0.02, ge=0, le=1, description="largest sudden departure, as jobs start and stop")
    job_seconds: float = Field(1800, ge=1, description="time between those steps")
    ewt: float = Field(20.0, ge=0, le=45, description="°C, mean entering water temperature")
    ewt_swing: float = Field(0.4, ge=0, le=20, description="K, daily amplitude")
    ewt_wander: float = Field(0.2, ge=0, le=20, description="K, amplitude of the plant's hunting")
    events: tuple[EventConfig, ...] = ()

    def build(self, ahus: int, sensor_rows: dict[str, slice]) -> Scenario:
        base = [np.broadcast_to(np.float32(x), (1, ahus)) for x in (self.load, self.ewt)]  # type: ignore[arg-type]
        variation = [np.float32(getattr(self, name)) for name in Scenario._fields[2:-1]]
        return Scenario._make([*base, *variation, build_events(self.events, ahus, sensor_rows)])
