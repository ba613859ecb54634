"""Models learned from data."""

from coldaisle.identify.arx import Arx
from coldaisle.identify.checks import refusals
from coldaisle.identify.fit import Fit, fit_floor, fit_plain
from coldaisle.identify.scoring import Score, score
from coldaisle.identify.state_space import StateSpace, state_space
from coldaisle.identify.store import read_model, write_model

__all__ = [
    "Arx",
    "Fit",
    "Score",
    "StateSpace",
    "fit_floor",
    "fit_plain",
    "read_model",
    "refusals",
    "score",
    "state_space",
    "write_model",
]
