"""What every way of resetting the water shares: its limits, its slow clock, and the return to normal."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from coldaisle.controllers.interface import OBSERVED, Command, Controller, Info, Observation, PlantMeters
from coldaisle.controllers.pid import Pid
from coldaisle.controllers.yardsticks import TrimRespond
from coldaisle.traces import Source
from coldaisle.twin.layout import Values

LEAST_DATA = 0.5  # share of zones that must have a CAT and follow commands


class WaterLimits(NamedTuple):
    """In °C, and K per control step. They work on JAX and on NumPy arrays."""

    normal: Values
    lowest: Values
    highest: Values
    rate: Values
    dew_point: Values  # unless one is measured
    dew_margin: Values

    def coldest(self, dew_point: Values) -> Values:
        xp = dew_point.__array_namespace__()
        dew_point = xp.where(xp.isnan(dew_point), self.dew_point, dew_point)
        return xp.clip(dew_point + self.dew_margin, self.lowest, self.highest)

    def window(self, setpoint: Values, dew_point: Values) -> tuple[Values, Values]:
        """The lowest and highest setpoint one step after `setpoint`. Outside the range, both lead back to it."""
        xp, reach = setpoint.__array_namespace__(), (setpoint - self.rate, setpoint + self.rate)
        return xp.clip(self.coldest(dew_point), *reach), xp.clip(self.highest, *reach)


class Reset(Protocol):
    """Chooses a setpoint once in each of the layer's intervals."""

    def init(self, seen: Observation) -> Any: ...

    def watch(self, memory: Any, seen: Observation) -> Any:
        """Take in one control step."""

    def choose(self, memory: Any, seen: Observation, coldest: Array) -> tuple[Any, Array]:
        """The setpoint to reach within the next interval; NaN if it cannot tell."""


class WaterState(NamedTuple):
    inner: Any
    memory: Any
    setpoint: Array  # the one just chosen
    in_force: Array  # as last read
    goal: Array
    wait: Array  # steps to the next choice


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WholePlant(Controller):
    """Runs `inner` on the floor, and ramps the water to what `reset` chooses every `interval` steps.

    While a zone is short of cooling the water cools, and while data are missing it returns to normal.
    Any PID within `inner`, fallbacks included, holds the air that it would hold with normal water.
    """

    inner: Controller
    reset: Reset
    limits: WaterLimits
    interval: np.int32
    rise: np.float32  # K per step at which cold water returns to normal, so that the floor can follow
    cat_limit: np.float32
    tight_valve: np.float32  # an opening above which the water cools at once
    easing: np.float32  # K per step that it then cools by; gently, since the valves answer late

    def init(self, observation: Observation, key: Array) -> WaterState:
        now = _known(meters(observation).setpoint, self.limits.normal)
        inner = self.inner.init(observation, key)
        return WaterState(inner, self.reset.init(observation), now, now, now, jnp.asarray(self.interval))

    def step(self, state: WaterState, observation: Observation) -> tuple[WaterState, Command, Info]:
        limits, plant, ours = self.limits, meters(observation), observation.available
        now = _known(plant.setpoint, jnp.maximum(state.in_force, limits.normal))
        memory, due = self.reset.watch(state.memory, observation), state.wait <= 1
        memory, goal = jax.lax.cond(
            due,
            lambda: self.reset.choose(memory, observation, limits.coldest(plant.dew_point)),
            lambda: (memory, state.goal),
        )
        wait = jnp.where(due, self.interval, state.wait - 1)
        pace = jnp.clip(jnp.nan_to_num(goal - now) / wait, -limits.rate, limits.rate)
        floor = _with_offset(self.inner, limits.normal - now)
        inner, command, info = floor.step(state.inner, _foretold(observation, pace, wait))

        urgent = ((ours & (info.source == Source.NO_SAFE_ACTION)) | (observation.cat_max >= self.cat_limit)).any()
        short = urgent | (ours & (command[1] > self.tight_valve)).any()
        blind = ((ours & ~jnp.isnan(observation.cat)).mean() < LEAST_DATA) | jnp.isnan(plant.setpoint + goal)
        wanted = jnp.where(blind, jnp.minimum(limits.normal, now + self.rise), now + pace)
        wanted = jnp.where(short, jnp.minimum(wanted, now - jnp.where(urgent, limits.rate, self.easing)), wanted)
        setpoint = jnp.clip(wanted, *limits.window(now, plant.dew_point))
        goal = jnp.where(short, jnp.minimum(goal, setpoint), jnp.where(blind, jnp.nan, goal))
        return WaterState(inner, memory, setpoint, now, goal, wait), command, info

    def refresh(self, state: WaterState) -> tuple[Self, WaterState]:
        inner, inner_state = self.inner.refresh(state.inner)
        return replace(self, inner=inner), state._replace(inner=inner_state)

    def plant_setpoint(self, state: WaterState) -> Array:
        return state.setpoint


def meters(seen: Observation) -> PlantMeters:
    """The plant's meters, all NaN if the observation has none."""
    return PlantMeters._make(map(jnp.float32, seen.plant or PlantMeters()))


def _known(value: Array, otherwise: Values) -> Array:
    return jnp.where(jnp.isnan(value), otherwise, value)


class _Unaware(NamedTuple):
    """Shows a controller that keeps its own LAT offsets the water as it would normally be."""

    inner: Controller
    change: Array

    def step(self, state: Any, seen: Observation) -> tuple[Any, Command, Info]:
        rows = jnp.asarray(seen.rows).at[OBSERVED.index("ewt")].add(self.change)
        return self.inner.step(state, seen._replace(rows=rows))


def _with_offset(controller: Controller, change: Array) -> Controller:
    """For one step: the controller with `change` added to every LAT offset within it."""

    def shifted(part: Any) -> Any:
        if isinstance(part, TrimRespond):
            return _Unaware(part, change)
        return replace(part, lat_offset=part.lat_offset + change) if isinstance(part, Pid) else part

    return jax.tree.map(shifted, controller, is_leaf=lambda part: isinstance(part, Pid | TrimRespond))


def _foretold(seen: Observation, pace: Array, steps: Array) -> Observation:
    """Add the ramp that is under way to the water's forecast."""
    if seen.forecast is None:
        return seen
    ramp = pace * jnp.minimum(jnp.arange(len(seen.forecast.ewt)), steps)
    return seen._replace(forecast=seen.forecast._replace(ewt=seen.forecast.ewt + ramp[:, None]))
