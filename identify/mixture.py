"""A mixture of linear models: one for each corner of low and high load and water temperature."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from coldaisle.identify.arx import CAT, DP, Arx
from coldaisle.identify.envelope import measure
from coldaisle.identify.least_squares import LeastSquares
from coldaisle.identify.recording import Recording
from coldaisle.twin.layout import Values

CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]], np.float32)  # load, EWT
LEAST_SPREAD = 0.04, 0.5  # standard deviations, as a share of the load and in K, under which one model must do
LEAST_ROWS = 120  # of each corner, to train on
LEAST_GAIN = 0.05
MAX_EXAMPLES = 200_000  # rows times AHUs; a longer recording gives evenly spaced blocks


class Mixture(NamedTuple):
    """What each corner adds to the weights of the one model. The floor's mean load and EWT decide the blend."""

    offsets: Float[Values, "corner output lag channel"]
    middle: Float[Values, " 2"]
    reach: Float[Values, " 2"]  # from the middle to a corner; infinite if that signal did not vary

    def shares(self, conditions: Float[Values, "... 2"]) -> Float[Values, "... corner"]:
        """Bilinear between the corners, and level beyond them."""
        xp = conditions.__array_namespace__()
        place = xp.clip(xp.nan_to_num((conditions - self.middle) / self.reach), -1, 1)
        return ((1 + place[..., None, :] * CORNERS) / 2).prod(-1)

    def offset(self, conditions: Float[Values, " 2"]) -> Float[Values, "output lag channel"]:
        return (self.shares(conditions)[:, None, None, None] * self.offsets).sum(0)


def fit_mixture(recording: Recording, split: int, trained: Arx, whole: Arx) -> Mixture | None:
    """The mixture, if it cuts the held-out error of CAT or DP by 5 % and adds to neither.

    `trained` is the one model of the rows before `split`, and `whole` that of all rows.
    """
    rows, conditions = len(recording.trace.time), recording.conditions()
    middle, spread = np.nanmedian(conditions, 0), np.nanstd(conditions, 0)
    varied = spread > np.array(LEAST_SPREAD) * [max(abs(middle[0]), 1), 1]
    if not varied.any():
        return None
    sides = np.where(varied, np.sign(conditions - middle), 0)
    corners = {tuple(corner): (sides == corner).all(1) for corner in CORNERS * varied}
    if min(inside[:split].sum() for inside in corners.values()) < LEAST_ROWS:
        return None

    stride = math.ceil(rows * recording.ahus / MAX_EXAMPLES)
    squares, weights = np.zeros((2, 2)), {}
    for corner, inside in corners.items():
        local = LeastSquares(replace(recording, only=inside), whole.signals, whole.predictors, whole.lags)
        local.add(0, split, stride)
        for i, model in enumerate((trained, local.solve())):
            envelope = measure(model, local.recording, split)
            squares[i] += inside[split:].sum() * (envelope.rmse[:, [DP, CAT]] ** 2).mean(0)
        local.add(max(split - local.lags, 0), rows, stride)
        weights[corner] = local.solve().weights
    gain = 1 - np.sqrt(squares[1] / np.maximum(squares[0], 1e-12))
    if not (squares.all() and gain.max() >= LEAST_GAIN and gain.min() >= 0):
        return None
    offsets = np.stack([weights[tuple(corner)] - whole.weights for corner in CORNERS * varied])
    return Mixture(offsets, middle, np.where(varied, np.nanmean(abs(conditions - middle), 0), np.inf))
