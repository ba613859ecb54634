"""What a floor is held to, what running it costs, and the figures by which every run is judged."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from coldaisle.traces.errors import InputError
from coldaisle.traces.schema import Section
from coldaisle.traces.trace import Source, Trace

SETTLING_SECONDS = 1200.0


class Targets(Section):
    """The `[targets]` table."""

    cat: float = Field(25.0, ge=5, le=45, description="°C, cold-aisle temperature")
    dp: float = Field(5.0, ge=-50, le=200, description="Pa, cold aisle minus hot aisle")
    cat_limit: float = Field(27.0, ge=5, le=50, description="°C that CAT must stay under")
    dp_limit: float = Field(0.0, ge=-100, le=200, description="Pa; below this, hot air recirculates")
    cat_band: float = Field(0.25, gt=0, description="K either side of the target that count as on target")
    dp_band: float = Field(1.0, gt=0, description="Pa, likewise")

    @model_validator(mode="after")
    def _room_to_act(self) -> Self:
        if self.cat_limit < self.cat + 1:
            raise ValueError(f"cat_limit must be at least 1 K above cat ({self.cat:g} °C)")
        if self.dp_limit > self.dp - 1:
            raise ValueError(f"dp_limit must be at least 1 Pa below dp ({self.dp:g} Pa)")
        return self


class Costs(Section):
    """The `[costs]` table. The ratings give estimates where a trace has no `fan_power` or `water_flow` meter."""

    electricity: float = Field(0.10, ge=0, description="money per kWh")
    pumping: float = Field(0.35, ge=0, description="kW per kg/s of chilled water")
    fan_power: float = Field(11.0, ge=0, description="kW of one fan at full speed")
    water_flow: float = Field(8.0, ge=0, description="kg/s through one open valve")


class Kpis(NamedTuple):
    """A run's figures. Shares are of AHU-steps; energy and cost are the floor's fans and pumping."""

    hours: float
    in_band: float  # after the first 20 minutes, if the run is longer; a missing reading is out of band
    mean_cat: float
    max_cat: float
    min_dp: float
    kelvin_hours_over_limit: float  # mean over zones
    fan_kwh: float
    pump_kwh: float
    energy_kwh: float
    cost: float
    energy_is_estimated: bool
    fallback_share: float  # not commanded by the controller that was asked for
    fan_travel: float  # full strokes per AHU and hour
    valve_travel: float


def kpis(trace: Trace, targets: Targets, costs: Costs) -> Kpis:
    """Judge a floor's trace. Each row stands for the time until the next, so the figures do not depend on the step."""
    signals = trace.signals
    for name in ("cat", "dp", "fan_command", "valve_command"):
        if name not in signals:
            raise InputError(f"{trace.origin}: has no '{name}' signal, so it is not a floor's trace")
    period = trace.period
    # A row before a long gap stands for one period only.
    steps = np.diff(trace.time, append=trace.time[-1] + period)
    hours = np.where(steps > 10 * period, period, steps) / 3600
    cat, dp = signals["cat"], signals["dp"]

    def integral(x: np.ndarray) -> float:
        return float(hours @ np.nansum(x, axis=1, dtype=float))

    def travel(name: str) -> float:
        return float(np.nansum(abs(np.diff(signals[name], axis=0)), dtype=float) / cat.shape[1] / hours.sum())

    settled = trace.time >= trace.time[0] + SETTLING_SECONDS
    in_band = (abs(cat - targets.cat) <= targets.cat_band) & (abs(dp - targets.dp) <= targets.dp_band)
    in_band = in_band[:, ~np.isnan(cat + dp).all(0)]  # a zone with no sensors at all is not judged
    fan, valve = (signals.get(name, signals[f"{name}_command"]) for name in ("fan", "valve"))
    fan_kwh = integral(signals["fan_power"] if "fan_power" in signals else costs.fan_power * fan**3)
    # An installed equal-percentage valve passes about the square of its opening.
    pump_kwh = costs.pumping * integral(
        signals["water_flow"] if "water_flow" in signals else costs.water_flow * valve**2
    )
    source = signals.get("source", np.zeros(1))
    asked = source[source != Source.UNMANAGED]
    return Kpis(
        hours=float(hours.sum()),
        in_band=float(np.average(in_band.mean(1), weights=hours * (settled | ~settled.any())))
        if in_band.size
        else np.nan,
        mean_cat=integral(cat) / (integral(~np.isnan(cat)) or np.nan),
        max_cat=float(np.fmax.reduce(cat, axis=None)),
        min_dp=float(np.fmin.reduce(dp, axis=None)),
        kelvin_hours_over_limit=integral(np.maximum(cat - targets.cat_limit, 0)) / cat.shape[1],
        fan_kwh=fan_kwh,
        pump_kwh=pump_kwh,
        energy_kwh=fan_kwh + pump_kwh,
        cost=costs.electricity * (fan_kwh + pump_kwh),
        energy_is_estimated=not {"fan_power", "water_flow"} <= set(signals),
        fallback_share=float((asked != Source.CONTROLLER).mean()) if asked.size else 0.0,
        fan_travel=travel("fan_command"),
        valve_travel=travel("valve_command"),
    )
