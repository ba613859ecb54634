"""What else moves when a setpoint does, judged from the log's changes between one row and the next.

PUE is a ratio. Warmer air speeds up the servers' own fans, which counts as IT power and so flatters it.
"""

import re
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from coldaisle.identify.pue.leaks import IT
from coldaisle.identify.pue.samples import Columns, Samples

RAMPS = 4
SUDDEN = 5.0  # times the changes just before and after
SMALLEST_STEP = 0.3  # K
SURE = 3.0  # standard errors, for an effect to be believed
FOLLOWING = 0.1  # share of an input's row-to-row variance


class Rebound(NamedTuple):
    """The logarithm of IT power, as a rising function of one temperature setpoint."""

    input: int
    knots: np.ndarray
    rise: np.ndarray

    def at(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x[..., self.input], self.knots, self.rise)


def it_input(columns: Columns) -> int | None:
    """The input that is the IT power: the target's divisor, the one named so, or the only one in kW."""
    if columns.per in columns.inputs:
        return columns.inputs.index(columns.per)
    words = [name.lower().replace("_", " ") for name in columns.inputs]
    powers = [i for i, name in enumerate(columns.inputs) if columns.units[name] in ("kW", "")]
    named = [i for i in powers if IT.search(words[i]) and not re.search("temp|util", words[i])]
    found = named or [i for i in powers if columns.units[columns.inputs[i]]]
    return found[0] if len(found) == 1 else None


def rebounds(samples: Samples, it: int | None) -> list[Rebound]:
    """The temperatures whose rises the log shows to raise IT power.

    Only sudden steps count, as an operator makes them. A gradual change may share a cause with the load, such as
    the time of day.
    """
    if it is None:
        return []
    columns, powered, found = samples.columns, samples.x[:, it] > 0, []
    change = np.diff(np.log(samples.x[powered, it]))
    for i, name in enumerate(columns.inputs):
        if columns.units[name] != "°C" and "temp" not in name.lower():
            continue
        x = samples.x[powered, i]
        moves = abs(np.diff(x))
        steps = 1 + np.flatnonzero(moves[1:-1] > np.maximum(SUDDEN * np.maximum(moves[:-2], moves[2:]), SMALLEST_STEP))
        if len(steps) < 3 * RAMPS:
            continue
        knots = np.linspace(x.min(), x.max(), RAMPS + 1)
        before, after = (np.clip((x[rows, None] - knots[:-1]) / np.diff(knots), 0, 1) for rows in (steps, steps + 1))
        heights, left = nnls(after - before, change[steps])
        if (change[steps] ** 2).sum() - left**2 > SURE**2 * left**2 / len(steps):
            found.append(Rebound(i, knots, np.concatenate([[0], heights.cumsum()])))
    return found


def followers(samples: Samples, setpoints: list[int]) -> list[int]:
    """The other inputs that change in step with the setpoints."""
    changes = np.diff(samples.x, axis=0)
    if len(changes) < 50 * len(setpoints):
        return []
    moves = changes[:, setpoints]
    explained = ((moves @ np.linalg.lstsq(moves, changes)[0]) ** 2).sum(0)
    return [int(i) for i in np.flatnonzero(explained > FOLLOWING * (changes**2).sum(0)) if i not in setpoints]
