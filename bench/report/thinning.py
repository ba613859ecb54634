"""Fewer points for a plot, without losing a peak or closing a gap."""

import math
from typing import NamedTuple

import numpy as np

LONGEST_STRIDE = 3  # periods between rows that are still joined by a line


class Envelope(NamedTuple):
    """The lowest, mean and highest value in each stretch of time; NaN where nothing was recorded."""

    time: np.ndarray
    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


def envelope(time: np.ndarray, values: np.ndarray, most: int) -> Envelope:
    """`values`, `[time]` or `[time, ahu]`, over the whole floor in at most `most` stretches, and a NaN in each gap."""
    values = finite(values).reshape(len(time), -1)
    starts, breaks = _stretches(time, most)
    count = np.add.reduceat((~np.isnan(values)).sum(1), starts)
    mean = np.add.reduceat(np.nansum(values, axis=1, dtype=float), starts) / np.where(count, count, np.nan)
    low, high = (pick.reduceat(pick.reduce(values, axis=1), starts) for pick in (np.fmin, np.fmax))
    return Envelope(_times(time, starts, breaks), *(np.insert(x, breaks, np.nan) for x in (low, mean, high)))


def extremes(time: np.ndarray, values: np.ndarray, most: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`[time, ahu]` as at most `most` stretches by `rows` groups of AHUs, each with its value farthest from zero.

    Returns the stretches' times, each group's first AHU, and the values as `[group, stretch]`.
    """
    values = finite(values)
    starts, breaks = _stretches(time, most)
    groups = np.arange(0, values.shape[1], math.ceil(values.shape[1] / rows))
    low, high = (pick.reduceat(pick.reduceat(values, starts), groups, axis=1) for pick in (np.fmin, np.fmax))
    # A blank at each end of a gap, since a heat map's cell reaches halfway to the next.
    blanks = np.repeat(breaks, 2)
    edges = np.stack([time[starts[breaks] - 1], time[starts[breaks]]], axis=1)
    edges += np.diff(edges) * [0.001, -0.001]
    cells = np.insert(np.where(-low > high, low, high), blanks, np.nan, axis=0)
    return np.insert(time[starts], blanks, edges.ravel()), groups, cells.T


def finite(values: np.ndarray) -> np.ndarray:
    """`values` with NaN for infinities."""
    return np.where(np.isfinite(values), values, np.nan)


def _stretches(time: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Each stretch's first row, and the stretches that come after a gap."""
    width = (time[-1] - time[0]) / (most - 1)
    starts = np.arange(len(time))
    if len(time) > most:
        starts = np.unique((time - time[0]) // (width or 1), return_index=True)[1]
    period = np.median(np.diff(time)) if len(time) > 1 else 0.0
    pause = time[starts[1:]] - time[starts[1:] - 1]
    return starts, 1 + np.flatnonzero(pause > max(LONGEST_STRIDE * period, width))


def _times(time: np.ndarray, starts: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    return np.insert(time[starts], breaks, time[starts[breaks] - 1])
