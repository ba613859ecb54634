"""How well a model predicts a recording, beside predicting no change."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coldaisle.identify.arx import Arx
from coldaisle.identify.recording import Recording, throughout
from coldaisle.traces import InputError, Trace

STEPS = (1, 12)
COMMON_STEPS = 12  # up to this far ahead, all errors are taken over the same windows, so that they compare
MAX_STEPS = 600
MAX_WINDOWS = 400_000  # rows times AHUs; a longer recording is scored on evenly spaced blocks

Errors = dict[str, dict[int, float]]


class Score(NamedTuple):
    """Root-mean-square errors by output and by steps ahead, in the trace's units. NaN if no window was whole."""

    rmse: Errors
    no_change_rmse: Errors
    windows: int  # over all AHUs


def score(model: Arx, trace: Trace, steps: Sequence[int] = STEPS, where: dict[str, float] | None = None) -> Score:
    """Score `model` over a whole trace, feeding it the recorded inputs. No window crosses a gap."""
    return score_rows(model, recording_for(model, trace, where), 0, len(trace.time), steps)


def recording_for(model: Arx, trace: Trace, where: dict[str, float] | None = None) -> Recording:
    """The signals of `trace` that `model` uses."""
    if not model.is_floor:
        columns: list[str | None] = [trace.find(name) for name in model.signals]
        return Recording(trace, columns, len(model.outputs), model.period, where=where or {})
    recording = Recording.of_floor(trace, model.layout, model.period, where or {})
    for signal, name in enumerate(model.signals):
        if recording.columns[signal] is None and (model.predictors == signal).any():
            raise InputError(f"{trace.origin}: has no '{name}' signal, which this model uses; fit a model without it")
    return recording


def check_steps(steps: Sequence[int]) -> None:
    if not 1 <= min(steps) <= max(steps) <= MAX_STEPS:
        raise InputError(f"--steps must lie between 1 and {MAX_STEPS}")


def score_rows(model: Arx, recording: Recording, start: int, stop: int, steps: Sequence[int] = STEPS) -> Score:
    """Score the predictions of rows `start:stop`."""
    check_steps(steps)
    lags, outputs, far = model.lags, len(model.outputs), max(steps)
    squares, counts = np.zeros((2, len(steps), outputs)), np.zeros((len(steps), outputs))
    stride = max(math.ceil((stop - start) * recording.ahus / MAX_WINDOWS), 1)
    for block in recording.blocks(max(start - lags, 0), stop, lags, stride, ahead=far - 1):
        windows = len(block.frames) - lags - far + 1
        frames = np.stack([block.frames[k : k + windows] for k in range(lags + far)])
        with np.errstate(over="ignore", invalid="ignore"):  # an unstable model may overflow; its error is then huge
            predicted = model.forecast(np.nan_to_num(frames))
        complete = ~np.isnan(block.frames).any(1, keepdims=True) & block.selected
        seen = block.measured[:, :outputs]
        for i, ahead in enumerate(steps):
            last = slice(lags + ahead - 1, lags + ahead - 1 + windows)
            span = lags + max(ahead, min(far, COMMON_STEPS))
            good = throughout(complete, span)[:windows] & throughout(seen, lags)[:windows] & seen[last]
            good &= (block.run[span - 1 : span - 1 + windows] == block.run[:windows])[:, None, None]
            for j, guess in enumerate((predicted[ahead - 1], frames[lags - 1, :, :outputs])):
                squares[j, i] += (np.where(good, guess - block.frames[last, :outputs], 0) ** 2).sum((0, 2))
            counts[i] += good.sum((0, 2))
    errors = np.sqrt(squares / np.where(counts > 0, counts, np.nan))
    modelled = [(o, name) for o, name in enumerate(model.outputs) if (model.predictors[o] >= 0).any()]
    ours, held = ({name: dict(zip(steps, e[:, o].tolist(), strict=True)) for o, name in modelled} for e in errors)
    return Score(ours, held, int(counts.max()))
