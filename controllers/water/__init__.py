"""Whole-plant control: a slower layer that sets the chilled-water temperature around any floor controller."""

from coldaisle.controllers.water.config import WaterConfig
from coldaisle.controllers.water.layer import WaterLimits, WholePlant

__all__ = ["WaterConfig", "WaterLimits", "WholePlant"]
