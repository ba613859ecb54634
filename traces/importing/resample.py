"""Readings on an even grid of times, without inventing any across a gap."""

import math
from collections.abc import Iterable

import numpy as np

from coldaisle.traces.errors import InputError
from coldaisle.traces.importing.series import GAP_PERIODS, Profile, Series, polling_period, spacing
from coldaisle.traces.stored import MAX_ROWS

OUTAGE_PERIODS = 5  # after a silence this long, a change of value may have been missed
MAX_JITTER = 5.0  # seconds by which a stamp may miss its grid time and still be taken as it is


class Resampler:
    """The grid for a log with rows at `stamps` and points logged as in `profiles`."""

    def __init__(self, stamps: np.ndarray, profiles: Iterable[Profile], period: float, max_gap: float | None) -> None:
        self._period, self._max_gap = period, max_gap
        first, last = (math.floor(stamp / period + 0.5) for stamp in (stamps[0], stamps[-1]))
        if last - first >= MAX_ROWS:
            raise InputError(
                f"--period {period:g} over {(stamps[-1] - stamps[0]) / 86400:,.0f} days gives {last - first:,} rows, "
                f"over the limit of {MAX_ROWS:,}; give a longer period, or remove stamps that are far from the rest"
            )
        self._first = first
        self.time = np.arange(first, last + 1) * float(period)

        # The polled points show when the logger was running. With none of them, only a long silence shows an outage.
        usual = polling_period((point.period, point.held) for point in profiles)
        polled = usual > 0
        outage = max_gap or (OUTAGE_PERIODS * usual if polled else np.fmax(OUTAGE_PERIODS * spacing(stamps)[0], 3600))
        steps = np.diff(stamps, append=stamps[-1])
        row = np.maximum(np.searchsorted(stamps, self.time, "right") - 1, 0)
        silent = steps[row] > (max_gap or (GAP_PERIODS * usual if polled else outage))
        nearest = np.minimum(self.time - stamps[row], stamps[row] + steps[row] - self.time)
        self._silent = silent & (nearest > self._jitter(period))
        self._restarts = np.concatenate([[-math.inf], stamps[1:][steps[:-1] > outage]])

    def _jitter(self, period: float) -> float:
        return float(min(MAX_JITTER, 0.05 * np.fmin(period, self._period)))

    def __call__(self, series: Series, profile: Profile) -> np.ndarray:
        """A value for each grid time, not finite where there is none."""
        bridges_flags = self._max_gap is not None and not profile.held
        logged = np.isfinite(series.values) if bridges_flags else ~np.isnan(series.values)
        time, values = series.time[logged], series.values[logged]
        if not profile.readings:
            return np.full(len(self.time), np.nan)
        jitter = self._jitter(self._period if profile.held else profile.period)
        before = np.searchsorted(time, self.time + jitter, "right") - 1
        started, before = before >= 0, np.maximum(before, 0)
        coarser = self._period > GAP_PERIODS * profile.period and not profile.on_off
        near = self._nearby(time, values, profile.on_off)

        if profile.held:
            restart = self._restarts[np.searchsorted(self._restarts, self.time + jitter, "right") - 1]
            current = started & ~self._silent & (time[before] >= restart) & (self.time <= series.time[-1] + jitter)
            held = np.where(current, values[before], np.nan)
            return np.where(np.isfinite(near), near, held) if coarser else held

        after = np.minimum(before + 1, len(time) - 1)
        span = time[after] - time[before]
        bridged = started & (span > 0) & (span <= (self._max_gap or GAP_PERIODS * profile.period))
        with np.errstate(invalid="ignore", divide="ignore"):
            share = 0 if profile.on_off else (self.time - time[before]) / span
            between = values[before] + share * (values[after] - values[before])
        result = np.where(bridged & np.isfinite(between) & ~(coarser & np.isfinite(near)), between, near)
        on_time = started & (np.abs(self.time - time[before]) <= jitter)
        return result if coarser else np.where(on_time, values[before], result)

    def _nearby(self, time: np.ndarray, values: np.ndarray, last: bool) -> np.ndarray:
        """The mean, or the last, of the readings within half a period of each grid time."""
        known = np.isfinite(values)
        slots = np.floor(time[known] / self._period + 0.5).astype(np.int64) - self._first
        near = np.full(len(self.time), np.nan)
        if last:
            near[slots] = values[known]
            return near
        counts = np.bincount(slots, minlength=len(near))
        return np.divide(np.bincount(slots, values[known], len(near)), counts, out=near, where=counts > 0)
