"""Hourly weather: from an EPW file, from a table or trace, or made up."""

import csv
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from coldaisle.traces.errors import InputError
from coldaisle.traces.logs import measured, read_log
from coldaisle.traces.trace import Trace

MAX_EPW_BYTES = 50_000_000
MAX_HOURS = 20 * 8784
LONGEST_GAP = 24  # hours
SEA_LEVEL = 101325.0
PLAUSIBLE = {
    "dry_bulb": (-70, 60),
    "dew_point": (-80, 40),
    "wet_bulb": (-70, 40),
    "relative_humidity": (0, 1.1),
    "pressure": (31_000, 120_000),
}
EPW_FIELDS = {"dry_bulb": 6, "dew_point": 7, "relative_humidity": 8, "pressure": 9}
# Patterns for a table's signals, best first. A signal that one quantity has taken is not offered to the next.
NAMES = {
    "dew_point": ["dew|^td$|^dwpt$"],
    "wet_bulb": [r"wet|\bt?wbt?\b"],
    "relative_humidity": [r"humid|\brh(um)?\b"],
    "pressure": ["station.*pres", r"pres|baro"],
    "dry_bulb": [r"dry|\bt?dbt?\b", r"(out|amb|air).*temp|temp.*(out|amb|air)|\boat\b", "temp"],
}


@dataclass(frozen=True, eq=False)
class Weather:
    """A value for each hour. `measure` says what `humidity` holds: dew_point, wet_bulb or relative_humidity."""

    dry_bulb: np.ndarray
    humidity: np.ndarray
    pressure: np.ndarray
    measure: str
    start: float | None = None  # Unix seconds; None for a typical year, which starts on 1 January


def read_weather(path: str | Path) -> Weather:
    """An EPW file, or a table or trace with the dry-bulb and one measure of humidity. Short gaps are bridged."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such weather file; check the path, which a site file gives relative to itself")
    return _read(path, (path.resolve(), path.stat().st_mtime_ns, path.stat().st_size))


@lru_cache(maxsize=16)
def _read(path: Path, version: object) -> Weather:
    """`version` only keys the cache, so that a sweep reads a file once and an edited file is read again."""
    if path.suffix.lower() == ".epw":
        return _hourly(path, *_epw(path), None)
    log = read_log(path)
    return _hourly(path, (log.time - log.time[0]) / 3600, _columns(log), float(log.time[0]))


@lru_cache(maxsize=4)
def made_up_weather(years: int = 1, seed: int = 0, mean: float = 14.0, swing: float = 9.0) -> Weather:
    """A northern climate with seasons, days and spells of a few days, about `mean` °C. `swing` is the seasons'."""
    hours, random = np.arange(8760 * years), np.random.default_rng([seed, 7])

    def spells(length: int) -> np.ndarray:
        knots = np.arange(0, len(hours) + length, length)
        return np.interp(hours, knots, random.normal(size=len(knots)))

    daily_mean = mean - swing * np.cos(2 * np.pi * (hours / 24 - 20) / 365) + 3 * spells(72)
    dry_bulb = daily_mean + 4.5 * np.cos(2 * np.pi * (hours - 15) / 24) + 0.7 * spells(5)
    dew_point = np.minimum(daily_mean - 6.5 + 2.5 * spells(40), dry_bulb)
    return Weather(dry_bulb, dew_point, SEA_LEVEL + 700 * spells(60), "dew_point")


def _epw(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if path.stat().st_size > MAX_EPW_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_EPW_BYTES // 10**6} MB for an EPW file; use fewer years")
    lines = path.read_text(encoding="latin-1").splitlines()  # only names and comments go beyond ASCII
    head = next((i for i, line in enumerate(lines[:50]) if line.upper().lstrip('"').startswith("DATA PERIODS")), None)
    if head is None:
        raise InputError(f"{path}: has no DATA PERIODS line, so it is not an EPW file; name a table .csv")
    # A spreadsheet may have saved it with other separators, and then with decimal commas.
    rows, numbers, separator = [], [], max(",;\t", key=lines[head].count)
    for number, line in enumerate(lines[head + 1 :], head + 2):
        if not line.strip(",; \t\x1a"):
            continue
        try:
            fields = next(csv.reader([line], delimiter=separator))
            rows.append([float(fields[i].strip().replace(",", ".") or "nan") for i in (3, *EPW_FIELDS.values())])
        except (ValueError, IndexError, csv.Error):
            raise InputError(f"{path}: line {number} is not an EPW record; download the file again") from None
        numbers.append(number)
    if len(rows) < 2:
        raise InputError(f"{path}: has no weather after its header; download the file again")
    hour, *values = np.array(rows).T
    per_hour = int(np.argmax(hour != hour[0])) or 1
    if (wrong := hour != (hour[0] - 1 + np.arange(len(hour)) // per_hour) % 24 + 1).any():
        raise InputError(f"{path}: line {numbers[np.argmax(wrong)]} is out of order; hours must run from 1 to 24")
    columns = dict(zip(EPW_FIELDS, values, strict=True))
    columns["relative_humidity"] /= 100
    return hour[0] - 1 + np.arange(1, len(hour) + 1) / per_hour, columns  # a record is stamped at its hour's end


def _columns(log: Trace) -> dict[str, np.ndarray]:
    left, columns = [name for name in measured(log) if log.signals[name].ndim == 1], {}
    for quantity, patterns in NAMES.items():
        matches = ([name for name in left if re.search(pattern, name.replace("_", " "))] for pattern in patterns)
        found = next(filter(None, matches), [])
        if len(found) > 1:
            raise InputError(f"{log.origin}: {' or '.join(found)} could be the {_words(quantity)}; keep one of them")
        if found:
            left.remove(found[0])
            columns[quantity] = _in_our_units(log, found[0], quantity)
    if "dry_bulb" not in columns or not columns.keys() - {"dry_bulb", "pressure"}:
        raise InputError(
            f"{log.origin}: needs a column named Dry bulb, and one named Dew point, Wet bulb or Relative humidity; "
            f"it has {', '.join(list(log.signals)[:20])}"
        )
    return columns


def _in_our_units(log: Trace, name: str, quantity: str) -> np.ndarray:
    values, (low, high) = log.signals[name].astype(float), PLAUSIBLE[quantity]
    if quantity == "relative_humidity" and not log.units.get(name) and np.nanmedian(values) > high:
        values /= 100
    odd = ~_plausible(values, quantity) & (abs(values) != 999) & (abs(values) != 9999) & ~np.isnan(values)
    if odd.mean() > 0.01:
        raise InputError(
            f"{log.origin}: '{log.sources.get(name, name)}' has values like {values[odd][0]:g}, outside {low:g} to "
            f"{high:g}; put its unit in the header, as in (°F) or (hPa)"
        )
    return values


def _plausible(values: np.ndarray, quantity: str) -> np.ndarray:
    return (values >= PLAUSIBLE[quantity][0]) & (values <= PLAUSIBLE[quantity][1])


def _words(quantity: str) -> str:
    return quantity.replace("_", " ")


def _hourly(path: Path, hours: np.ndarray, columns: dict[str, np.ndarray], start: float | None) -> Weather:
    if not 23 <= hours[-1] <= MAX_HOURS:
        raise InputError(f"{path}: spans {hours[-1]:,.0f} hours; give from a day to {MAX_HOURS // 8784} years")
    grid = np.arange(int(hours[-1]) + (start is not None))
    known = {name: _plausible(x, name) for name, x in columns.items()}

    def series(name: str) -> np.ndarray:
        edges = np.concatenate([[0], hours[known[name]], hours[-1:]])
        if (gaps := np.diff(edges)).max() > LONGEST_GAP or not known[name].any():
            raise InputError(
                f"{path}: has no {_words(name)} for {gaps.max():,.0f} hours from hour {edges[gaps.argmax()]:,.0f}; "
                f"fill gaps of more than {LONGEST_GAP} hours"
            )
        return np.interp(grid, edges[1:-1], columns[name][known[name]])

    measure = max((name for name in columns if name not in ("dry_bulb", "pressure")), key=lambda x: known[x].sum())
    rows = known.get("pressure", np.zeros(1, bool))
    pressure = np.interp(grid, hours[rows], columns["pressure"][rows]) if rows.any() else SEA_LEVEL + 0 * grid
    return Weather(series("dry_bulb"), series(measure), pressure, measure, start)
