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
SURE = 4.0  # standard errors, for an effect to be believed
FOLLOWING = 0.1  # share of an input's row-to-row variance


class Rebound(NamedTuple):
    """The logarithm of IT power, as a rising function of one temperature setpoint."""

    index: int
    knots: np.ndarray
    rise: np.ndarray

    def at(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x[..., self.index], self.knots, self.rise)


def it_input(columns: Columns) -> int | None:
    """The input that is the IT power: the target's divisor, the one named so, or the only one in kW."""
    if columns.per in columns.inputs:
        return columns.inputs.index(columns.per)
    words = [name.lower().replace("_", " ") for name in columns.inputs]
    powers = [i for i, name in enumerate(columns.inputs) if columns.units[name] in ("kW", "")]
    named = [i for i in powers if IT.search(words[i]) and not re.search("temp|util", words[i])]
    found = named or [i for i in powers if columns.units[columns.inputs[i]]]
    return found[0] if len(found) == 1 else None


def rebounds(samples: Samples, setpoints: list[int], it: int) -> list[Rebound]:
    """The temperature setpoints whose rises the log shows to raise IT power."""
    x, names, found = samples.x[samples.x[:, it] > 0], samples.columns.inputs, []
    if len(x) < 10 * RAMPS:
        return []
    change = np.diff(np.log(x[:, it]))
    for i in setpoints:
        if np.ptp(x[:, i]) and (samples.columns.units[names[i]] == "°C" or "temp" in names[i].lower()):
            knots = np.linspace(x[:, i].min(), x[:, i].max(), RAMPS + 1)
            ramps = np.diff(np.clip((x[:, i, None] - knots[:-1]) / np.diff(knots), 0, 1), axis=0)
            heights, left = nnls(ramps, change)
            if change @ change - left**2 > SURE**2 * left**2 / len(change):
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
