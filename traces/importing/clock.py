"""A table's time column: gathered block by block, and turned into UTC once all of it has been seen."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import UTC, date, timedelta, tzinfo
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldaisle.traces.errors import InputError
from coldaisle.traces.importing.cells import AmbiguousNumberError, Numbers, tidy
from coldaisle.traces.importing.dates import CLOCK, NO_DAY, SERIAL_EPOCH, Day, read_day
from coldaisle.traces.importing.options import DATE_ORDERS, Options, seconds_in
from coldaisle.traces.zones import OFFSET, is_zone, named_zone, newest_first, suffix_zone, to_utc

DAY = 86400
_ORDER_NAMES = ("day first", "month first", "year first")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(Z|[+-]\d\d:?\d\d)?")


class Clock(ABC):
    """What all time columns share. After `resolve`, `relative` says that times count from an unknown start."""

    def __init__(self, place: str, header: str, start: int, options: Options, note: Callable[[str], None]) -> None:
        self.place, self.header, self.start, self.options, self.note = place, header, start, options, note
        self.relative = False

    @abstractmethod
    def add(self, columns: list[pa.Array]) -> np.ndarray:
        """Take the next rows' cells, and say which of them hold a time."""

    @abstractmethod
    def resolve(self, points: np.ndarray | None, order: str | None) -> np.ndarray:
        """Unix seconds for every row, NaN where there is none. `order` is the date order that other files show."""

    def date_order(self) -> str | None:
        """The order of day, month and year, if the dates have one and prove it."""
        return None

    def _local_zone(self) -> tzinfo | None:
        """The zone of stamps without a suffix: an offset in the header, --timezone, or a zone named in the header."""
        stated = re.findall(rf"(?i)(?:UTC|GMT){OFFSET}|[a-z]+/[a-z_/]+|[a-z]{{3,4}}(?![a-z])", self.header)
        zones = [name for name in stated if is_zone(name)]
        if zones and (not self.options.timezone or zones[0].upper().startswith(("UTC", "GMT"))):
            return named_zone(zones[0])
        return named_zone(self.options.timezone) if self.options.timezone else None

    def _localised(self, wall: np.ndarray, points: np.ndarray | None, zone: tzinfo | None) -> np.ndarray:
        if zone is None:
            self.note("stamps have no zone and are taken as UTC; pass --timezone if they are local time")
        known = np.isfinite(wall)
        wall[known] = to_utc(wall[known], zone or UTC, None if points is None else points[known])
        return wall


class NumberClock(Clock):
    """Times as numbers: elapsed time, Unix time, or a spreadsheet's serial days."""

    def __init__(
        self, place: str, header: str, start: int, options: Options, note: Callable[[str], None], numbers: Numbers
    ) -> None:
        super().__init__(place, header, start, options, note)
        self._numbers = numbers
        self._values: list[np.ndarray] = []

    def add(self, columns: list[pa.Array]) -> np.ndarray:
        try:
            values, kinds = self._numbers.read(-1, columns[0])
        except AmbiguousNumberError as error:
            raise InputError(f"{self.place}: the time '{error.args[0]}' has two readings; pass --decimal") from None
        self._numbers.plain.discard(-1)
        known = np.isfinite(values) if kinds is None else np.isfinite(values) & (kinds == 0)
        self._values.append(np.where(known, values, np.nan))
        return known

    def resolve(self, points: np.ndarray | None, order: str | None) -> np.ndarray:
        values = np.concatenate(self._values)
        low = float(np.nanmin(values))
        words = re.findall(r"[^\W\d_]+", self.header)
        unit = self.options.time_unit or next((word for word in reversed(words) if seconds_in(word)), None)
        if unit is None and 30_000 < low <= np.nanmax(values) < 80_000:
            if not np.nansum(values % 1) and not re.search("(?i)dat", self.header):
                raise InputError(
                    f"{self.place}: times like {low:.0f} in '{self.header}' could be seconds or spreadsheet dates; "
                    "pass --time-unit s or --time-unit serial"
                )
            unit = "serial"
        if unit == "serial":
            if not 0 <= low <= np.nanmax(values) < 110_000:
                raise InputError(f"{self.place}: '{self.header}' does not hold spreadsheet dates; change --time-unit")
            return self._localised(_snapped((values - SERIAL_EPOCH) * DAY), points, self._local_zone())
        if unit is None:
            for per_second in (1, 1e3, 1e6, 1e9):
                if 3e8 < low / per_second < 7e9:
                    return values / per_second
            self.note(f"'{self.header}' has no unit and is taken as seconds; pass --time-unit if it is not")
        values *= seconds_in(unit or "s") or 1
        if np.nanmax(np.abs(values)) > 7e9:
            raise InputError(f"{self.place}: '{self.header}' reaches beyond the year 2190; pass --time-unit")
        self.relative = bool(np.nanmin(values) < 3e8)
        return values


def _snapped(seconds: np.ndarray) -> np.ndarray:
    """Times from serial days without the error of their few decimals."""
    for step, tolerance in ((60, 0.5), (1, 0.05)):
        rounded = np.round(seconds / step) * step
        if np.nanmax(np.abs(rounded - seconds)) < tolerance:
            return rounded
    return np.round(seconds, 3)


class TextClock(Clock):
    """Stamps as text, in one column or spread over several. Each row is kept as a distinct day and a time of day."""

    def __init__(self, place: str, header: str, start: int, options: Options, note: Callable[[str], None]) -> None:
        super().__init__(place, header, start, options, note)
        self._days: dict[Day, int] = {NO_DAY: 0}
        self._texts = [""]
        self._blocks: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, columns: list[pa.Array]) -> np.ndarray:
        cells = columns[0]
        if len(columns) > 1:
            dates = pc.replace_substring_regex(cells, r"(?i)[ T](0?0:00(:00)?(\.0+)?|12:00(:00)? AM)\s*$", "")
            cells = pc.binary_join_element_wise(dates, *columns[1:], " ")
        encoded = pc.utf8_trim_whitespace(cells).dictionary_encode()
        ids, seconds = self._iso(encoded.dictionary) or self._any_spelling(encoded.dictionary, len(columns) > 1)
        rows = encoded.indices.to_numpy()
        self._blocks.append((ids[rows], seconds[rows]))
        return self._blocks[-1][0] > 0

    def _id(self, day: Day, text: str) -> int:
        if day not in self._days:
            self._days[day] = len(self._days)
            self._texts.append(tidy(text))
        return self._days[day]

    def _iso(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
        """The quick way, for stamps that are all ISO 8601."""
        first = _ISO.fullmatch(texts[0].as_py()) if len(texts) else None
        if first is None:
            return None
        try:
            stamps = texts.cast(pa.timestamp("ns", "UTC" if first[1] else None))
        except pa.ArrowInvalid:
            return None
        days, nanoseconds = np.divmod(stamps.cast(pa.int64()).to_numpy(), DAY * 10**9)
        distinct, index = np.unique(days, return_inverse=True)
        names = [str(date(1970, 1, 1) + timedelta(day)) for day in distinct.tolist()]
        ids = [self._id(read_day(name, "Z" if first[1] else ""), name) for name in names]
        return np.array(ids, np.int32)[index], nanoseconds / 1e9

    def _any_spelling(self, texts: pa.Array, needs_clock: bool) -> tuple[np.ndarray, np.ndarray]:
        parts = pc.extract_regex(texts, CLOCK)
        before, hour, minute, second, after = parts.flatten()
        around = pc.coalesce(pc.binary_join_element_wise(before, after, "\n"), texts).dictionary_encode()
        days = []
        for text in around.dictionary.to_pylist():
            left, split, right = text.rpartition("\n")
            day = read_day(left, right) if split else read_day(text, None)
            days.append(NO_DAY if needs_clock and not split and not day.seconds else day)
        index = around.indices.to_numpy()
        examples = texts.take(np.unique(index, return_index=True)[1]).to_pylist()
        ids = np.array([self._id(day, text) for day, text in zip(days, examples, strict=True)], np.int32)[index]
        seconds = np.array([day.seconds for day in days], float)[index]
        seconds += _numbers(hour) * 3600 + _numbers(minute) * 60 + _numbers(second)
        am, pm = (np.array([day.meridiem == half for day in days], bool)[index] for half in ("am", "pm"))
        seconds += DAY / 2 * ((pm & (seconds < DAY / 2)).astype(int) - (am & (seconds // 3600 == 12)))
        ids[np.array([day.readings is not None for day in days], bool)[index] & (seconds > DAY)] = 0
        return ids, seconds

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        ids, seconds = map(np.concatenate, zip(*self._blocks, strict=True))
        self._blocks.clear()
        return ids, seconds

    @cached_property
    def _readings(self) -> np.ndarray:
        """[order, distinct day] days since 1970."""
        return np.array([day.readings or NO_DAY.readings for day in self._days], float).T

    @cached_property
    def _orders(self) -> list[int]:
        """The date orders that fit every row and that nothing speaks against. Equivalent ones count once."""
        readings = self._readings[:, np.isfinite(self._readings).any(axis=0)]
        fitting = [order for order in range(3) if np.isfinite(readings[order]).all()]
        orders = [o for o in fitting if not any(np.array_equal(readings[o], readings[p]) for p in fitting if p < o)]
        if len(orders) > 1:
            unbroken = [order for order in orders if self._runs_through_midnight(order)]
            orders = unbroken or orders
        if len(orders) > 1:
            dotted = any(day.dotted for day in self._days)
            orders = [0] if dotted and 0 in orders else [order for order in orders if order != 2]
        return orders

    def _runs_through_midnight(self, order: int) -> bool:
        """Whether, read in `order`, the log passes from one date to the next within hours."""
        ids, seconds = self._rows
        changes = np.flatnonzero(np.diff(ids))
        days = self._readings[order][ids[changes + 1]] - self._readings[order][ids[changes]]
        return bool(np.any((days != 0) & (np.abs(days * DAY + seconds[changes + 1] - seconds[changes]) < DAY / 4)))

    def date_order(self) -> str | None:
        if len(self._orders) != 1 or np.array_equal(self._readings[0], self._readings[1], equal_nan=True):
            return None
        return DATE_ORDERS[self._orders[0]]

    def _example(self, days: np.ndarray) -> str:
        day = int(np.argmax(days))
        return f"'{self._texts[day]}' in row {self.start + int(np.argmax(self._rows[0] == day)) + 1}"

    def _order(self, elsewhere: str | None) -> int:
        valid = np.isfinite(self._readings)
        if self.options.date_order:
            order = DATE_ORDERS.index(self.options.date_order)
            misfits = valid.any(axis=0) & ~valid[order]
            if self._orders and misfits.any():
                raise InputError(
                    f"{self.place}: {self._example(misfits)} is not {_ORDER_NAMES[order]}; change --date-order"
                )
            return order
        if not self._orders:
            one, other = (self._example(valid.any(axis=0) & ~valid[order]) for order in (0, 1))
            raise InputError(f"{self.place}: {one} and {other} order their dates differently; pass --date-order")
        if len(self._orders) > 1 and elsewhere not in DATE_ORDERS[:2]:
            raise InputError(
                f"{self.place}: day and month cannot be told apart in {self._example(valid[0])} or any other row; "
                "pass --date-order dmy or --date-order mdy"
            )
        order = DATE_ORDERS.index(elsewhere) if elsewhere and len(self._orders) > 1 else self._orders[0]
        if len(self._orders) > 1 or self.date_order():
            self.note(f"dates are read {_ORDER_NAMES[order]}" + ", as in the other files" * (len(self._orders) > 1))
        return order

    def resolve(self, points: np.ndarray | None, order: str | None) -> np.ndarray:
        ids, seconds = self._rows
        if not np.isfinite(self._readings).any():
            self.relative = True
            return _unwrapped(np.where(ids > 0, seconds, np.nan))
        time = self._readings[self._order(order)][ids] * DAY + seconds
        suffixes = sorted({day.zone for day in self._days if day is not NO_DAY and day.readings})
        suffix_of = np.array([suffixes.index(day.zone) if day.zone in suffixes else -1 for day in self._days], np.int16)
        site = named_zone(self.options.timezone) if self.options.timezone else None
        for number, suffix in enumerate(suffixes):
            rows = np.flatnonzero((suffix_of[ids] == number) & np.isfinite(time))
            if not len(rows):
                continue
            zone = suffix_zone(suffix, site, float(time[rows[0]])) if suffix else self._local_zone()
            if zone is None and (suffix or len(suffixes) > 1):
                days = (suffix_of == number) & np.isfinite(self._readings).any(axis=0)
                raise InputError(f"{self.place}: the zone of {self._example(days)} is not certain; pass --timezone")
            if suffix.upper() == "CST" and site is None and "CDT" not in suffixes:
                self.note("CST is taken as US Central; pass --timezone if it is China or Cuba")
            time[rows] = self._localised(time[rows], None if points is None else points[rows], zone)
        return time


def _numbers(digits: pa.Array) -> np.ndarray:
    """A field of the time of day as numbers, 0 where it is absent."""
    encoded = digits.fill_null("").dictionary_encode()
    distinct = [float(text.replace(",", ".").replace(":", ".") or 0) for text in encoded.dictionary.to_pylist()]
    return np.array(distinct, float)[encoded.indices.to_numpy()]


def _unwrapped(seconds: np.ndarray) -> np.ndarray:
    """Times of day as one run, with a new day wherever the clock passes midnight."""
    known = np.isfinite(seconds)
    direction = -1 if newest_first(seconds[known]) else 1
    steps = np.diff(seconds[known], prepend=math.nan) * direction
    days = np.cumsum(steps < -DAY / 2) * direction
    seconds[known] += (days - days.min()) * DAY
    return seconds
