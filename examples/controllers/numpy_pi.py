"""A controller in plain NumPy.

coldaisle test standard --controller examples/controllers/numpy_pi.py:Pi
"""

from typing import Any

import numpy as np


class Pi:
    """The fan holds DP and the valve holds CAT. Its state is the last step's LAT, whose change damps the valve."""

    def __init__(self, floor: Any) -> None:
        self.floor = floor

    def init(self, observation: Any, key: np.ndarray) -> np.ndarray:
        return observation.lat

    def step(self, last_lat: np.ndarray, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        floor = self.floor
        air = np.where(np.isnan(observation.cat), observation.lat, observation.cat)
        fan = 0.004 * (floor.dp - observation.dp)
        valve = 0.015 * (air - floor.cat) + 0.05 * np.nan_to_num(observation.lat - last_lat)
        move = np.clip(np.nan_to_num([fan, valve]), -floor.rate, floor.rate)
        return observation.lat, np.clip(observation.applied + move, floor.lower, floor.upper)
