"""One point's readings in time order, and how it was logged: at what period, with what gaps, or only on change."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from coldaisle.traces.importing.cells import LOST
from coldaisle.traces.units import CODE
from coldaisle.traces.zones import newest_first

GAP_PERIODS = 1.5  # a step of more periods than this is a gap
SLOWEST_POLL = 3600  # seconds


class Timeline:
    """Row times in file order, NaN for rows without one, and the way from there to ascending, distinct `stamps`."""

    def __init__(self, time: np.ndarray) -> None:
        self.stamps, self.ordered = time, True
        self._rows: np.ndarray | None = None
        self._slots: np.ndarray | None = None
        if np.all(time[1:] > time[:-1]) and np.isfinite(time[:1]).all():
            return
        rows = np.flatnonzero(np.isfinite(time))
        rows = rows[::-1] if newest_first(time[rows]) else rows
        self.ordered = bool(np.all(np.diff(time[rows]) >= 0))
        self._rows = rows[np.argsort(time[rows], kind="stable")]
        self.stamps = time[self._rows]
        fresh = np.diff(self.stamps, prepend=-math.inf) > 0
        if not fresh.all():
            self.stamps, self._slots = self.stamps[fresh], np.cumsum(fresh) - 1

    def arrange(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """A value for each stamp, the last where a stamp repeats, and how many different ones that replaced."""
        values = values if self._rows is None else values[self._rows]
        if self._slots is None:
            return values, 0
        kept, known = np.full(len(self.stamps), np.nan), np.isfinite(values)
        kept[self._slots[np.isinf(values)]] = LOST
        kept[self._slots[known]] = values[known]
        return kept, int(np.count_nonzero(kept[self._slots[known]] != values[known]))


class Series(NamedTuple):
    """Readings in `unit` at ascending times. NaN is no reading, and infinity one that is known to be missing."""

    time: np.ndarray
    values: np.ndarray
    unit: str
    stated_unit: str


class Profile(NamedTuple):
    """How a point was logged. `on_off` points take only 0 and 1, or codes; `held` ones are logged on change."""

    readings: int
    missing: int
    low: float
    high: float
    period: float
    gaps: int
    on_off: bool
    held: bool


def polling_period(points: Iterable[tuple[float, bool]]) -> float:
    """The usual period among points, each given with whether it is held instead; NaN if none is polled."""
    periods = [period for period, held in points if not held and period > 0]
    return float(np.median(periods)) if periods else math.nan


def count_gaps(time: np.ndarray, period: float) -> int:
    """How many steps in `time` are too long for `period`."""
    return int(np.count_nonzero(np.diff(time) > GAP_PERIODS * period))


def spacing(time: np.ndarray) -> tuple[float, bool]:
    """The usual step in `time`, and whether the steps are regular enough to call it a period."""
    if len(time) < 2:
        return math.nan, True
    stride = len(time) // 4000 | 1  # odd, so that it misses neither of two alternating steps
    sample = np.sort(time[1::stride] - time[:-1:stride])
    period = float(sample[(len(sample) - 1) // 2])
    regular = np.mean(np.abs(sample - period) <= max(0.1 * period, min(2, 0.4 * period))) > 0.4
    return period, bool(regular) or len(time) < 4


def _is_scheduled(values: np.ndarray, period: float, on_off: bool, sparse: bool) -> bool:
    """Whether a point with regular steps is logged on change all the same: by a schedule, or once a day besides."""
    if not (on_off or sparse):
        return False
    changes = np.count_nonzero(values[1:] != values[:-1]) / (len(values) - 1) if len(values) > 1 else float(on_off)
    if on_off:
        return bool(period > SLOWEST_POLL or (sparse and changes >= 0.5))
    return bool(period > SLOWEST_POLL and changes < 0.7)


def profile(series: Series, hold: bool | None) -> Profile:
    """Look at a point's readings. `hold` is the map's word on whether it is a change-of-value point."""
    known = np.isfinite(series.values)
    complete = bool(known.all())
    values = series.values if complete else series.values[known]
    time = series.time if complete else series.time[~np.isnan(series.values)]
    if not len(values):
        return Profile(0, len(time), math.nan, math.nan, math.nan, 0, False, False)
    period, regular = spacing(time)
    low, high = float(values.min()), float(values.max())
    on_off = series.unit == CODE or ({low, high} <= {0, 1} and bool(np.all((values == 0) | (values == 1))))
    if hold is None:
        hold = not regular or _is_scheduled(values, period, on_off, len(time) <= len(series.time) / 2)
    gaps = 0 if hold else count_gaps(time, period)
    return Profile(len(values), len(time) - len(values), low, high, period, gaps, on_off, hold)
