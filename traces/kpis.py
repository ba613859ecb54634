"""What a floor is held to, what running it costs, and the figures by which every run is judged."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from coldaisle.traces.errors import InputError
from coldaisle.traces.schema import Section
from coldaisle.traces.trace import Source, Trace

SETTLING_SECONDS = 1200.0
LONGEST_ROW = 20  # periods; after a longer gap, a row stands for one period only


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
    in_band: float  # after the first 20 minutes, if the run is longer; a missing reading is out of band, a zone with none is left out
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


def floor_power(signals: Mapping[str, np.ndarray], costs: Costs) -> tuple[np.ndarray, np.ndarray]:
    """Each AHU's fan power (kW) and water flow (kg/s): metered, or else estimated from the ratings."""
    fan, valve = (signals.get(name, signals[f"{name}_command"]) for name in ("fan", "valve"))
    # An installed equal-percentage valve passes about the square of its opening.
    return signals.get("fan_power", costs.fan_power * fan**3), signals.get("water_flow", costs.water_flow * valve**2)


class Tally:
    """Adds up a run's figures as its rows arrive, so that memory stays flat however long it is.

    Each row stands for the time since the row before, so the figures do not depend on the control step.
    """

    def __init__(self, targets: Targets, costs: Costs, period: float) -> None:
        self._targets, self._costs, self._period = targets, costs, period
        self._sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))  # integrals over hours, by AHU
        self._max_cat = self._min_dp = np.nan
        self._first_time = self._last_time = np.nan
        self._last_commands: dict[str, np.ndarray] = {}
        self._estimated = False

    def add(self, time: np.ndarray, signals: Mapping[str, np.ndarray]) -> None:
        """Take in the next rows; each signal is `[time, ahu]`."""
        targets, costs, cat, dp = self._targets, self._costs, signals["cat"], signals["dp"]
        seconds = np.diff(time, prepend=self._last_time)
        hours = np.where(seconds <= LONGEST_ROW * self._period, seconds, self._period) / 3600
        self._first_time, self._last_time = np.fmin(self._first_time, time[0]), time[-1]
        self._max_cat = np.fmax(self._max_cat, np.fmax.reduce(cat, axis=None))
        self._min_dp = np.fmin(self._min_dp, np.fmin.reduce(dp, axis=None))
        self._estimated |= not {"fan_power", "water_flow"} <= set(signals)

        settled = (time >= self._first_time + SETTLING_SECONDS)[:, None]
        in_band = (abs(cat - targets.cat) <= targets.cat_band) & (abs(dp - targets.dp) <= targets.dp_band)
        fan_kw, water = floor_power(signals, costs)
        source = signals.get("source", np.zeros_like(cat))
        rates = {
            "hours": np.ones_like(settled),
            "settled": settled,
            "in_band": in_band,
            "in_band_settled": in_band & settled,
            "cat": cat,
            "cat_seen": ~np.isnan(cat),
            "dp_seen": ~np.isnan(dp),
            "over_limit": np.maximum(cat - targets.cat_limit, 0),
            "fan_kw": fan_kw,
            "water": water,
            "managed": source != Source.UNMANAGED,
            "fallback": (source != Source.UNMANAGED) & (source != Source.CONTROLLER),
        }
        for name, rate in rates.items():
            self._sums[name] = self._sums[name] + hours @ np.where(np.isnan(rate), 0.0, rate)
        for name in ("fan_command", "valve_command"):
            moves = np.diff(signals[name], axis=0, prepend=self._last_commands.get(name, signals[name][:1]))
            self._sums[name] = self._sums[name] + np.nansum(abs(moves), axis=0, dtype=float)
            self._last_commands[name] = signals[name][-1:]

    def result(self) -> Kpis:
        sums, total = self._sums, {name: float(x.sum()) for name, x in self._sums.items()}
        hours, pump_kwh = total["hours"], self._costs.pumping * total["water"]
        judged = (sums["cat_seen"] > 0) & (sums["dp_seen"] > 0) & (sums["managed"] > 0)
        in_band = sums["in_band_settled"] / total["settled"] if total["settled"] else sums["in_band"] / hours
        return Kpis(
            hours=hours,
            in_band=float(in_band[judged].mean()) if judged.any() else np.nan,
            mean_cat=total["cat"] / (total["cat_seen"] or np.nan),
            max_cat=float(self._max_cat),
            min_dp=float(self._min_dp),
            kelvin_hours_over_limit=float(sums["over_limit"].mean()),
            fan_kwh=total["fan_kw"],
            pump_kwh=pump_kwh,
            energy_kwh=total["fan_kw"] + pump_kwh,
            cost=self._costs.electricity * (total["fan_kw"] + pump_kwh),
            energy_is_estimated=self._estimated,
            fallback_share=total["fallback"] / (total["managed"] or np.nan),
            fan_travel=float(sums["fan_command"].mean()) / hours,
            valve_travel=float(sums["valve_command"].mean()) / hours,
        )


def kpis(trace: Trace, targets: Targets, costs: Costs) -> Kpis:
    """Judge a floor's whole trace."""
    for name in ("cat", "dp", "fan_command", "valve_command"):
        if name not in trace.signals:
            raise InputError(f"{trace.origin}: has no '{name}' signal, so it is not a floor's trace")
    tally = Tally(targets, costs, trace.period)
    tally.add(trace.time, trace.signals)
    return tally.result()
