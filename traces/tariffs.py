"""What a kWh costs or emits at a given time: a constant, a daily profile, or a series from a file."""

import re
from datetime import datetime
from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, Tag

from coldaisle.traces.errors import InputError
from coldaisle.traces.series import DAY, SeriesFile
from coldaisle.traces.units import spelling
from coldaisle.traces.zones import named_zone

QUARTER_HOUR = 900  # time zones change their offset at multiples of it
AMOUNTS = {r"g(co2.*)?": 1e-3, r"lbs?(co2.*)?": 0.45359237, r"t(co2.*)?": 1e3, r"c|ct|cents?|¢|p|pence": 0.01}


def _form(value: Any) -> str:
    return "file" if isinstance(value, dict | SeriesFile) else "daily" if isinstance(value, list | tuple) else "number"


Rate = Annotated[
    Annotated[float, Field(ge=0), Tag("number")]
    | Annotated[tuple[float, ...], Field(min_length=1), Tag("daily")]
    | Annotated[SeriesFile, Tag("file")],
    Discriminator(_form),
]


def rate_at(rate: Rate, time: np.ndarray, began: float, timezone: str = "UTC") -> np.ndarray:
    """The rate at each Unix time of a run that `began` at another.

    A profile divides the day in `timezone` into equal parts. A file's own dates apply if they cover the run's start
    and it has no `start`; otherwise the run begins at its first row. It repeats if the run outlasts it.

    >>> rate_at((0.1, 0.3), 3600.0 * np.array([0, 11, 12, 24]), 0).tolist()
    [0.1, 0.1, 0.3, 0.1]
    """
    if isinstance(rate, SeriesFile):
        values, start, spacing, unit = rate.read(hold=True)
        if values.shape[1] > 1:
            raise InputError(f"{rate.path}: a price or a carbon intensity takes one column, not {values.shape[1]}")
        dated = rate.start is None and start <= began < start + spacing * len(values)
        rows = ((time - (start if dated else began)) // spacing).astype(int) % len(values)
        return rate.scaled(values[rows, 0], _per_kwh(unit))
    if isinstance(rate, tuple):
        quarters, which = np.unique(time // QUARTER_HOUR, return_inverse=True)
        zone = named_zone(timezone)
        clocks = [datetime.fromtimestamp(quarter * QUARTER_HOUR, zone) for quarter in quarters]
        local = np.array([3600 * clock.hour + 60 * clock.minute for clock in clocks])[which] + time % QUARTER_HOUR
        return np.array(rate)[(local * len(rate) // DAY).astype(int) % len(rate)]
    return np.full(len(time), rate)


def _per_kwh(unit: str) -> float:
    """What turns a unit such as USD/MWh, ct/kWh or gCO2/kWh into money or kg per kWh."""
    amount, _, energy = spelling(unit).partition("/")
    scale = next((x for pattern, x in AMOUNTS.items() if energy and re.fullmatch(pattern, amount)), 1.0)
    return scale / (1000 if energy == "mwh" else 1)
