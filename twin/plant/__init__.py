"""The cooling plant: chillers, towers, pumps, a water-side economiser and electrical losses. See docs/plant.md."""

from coldaisle.twin.plant.air import Air, outside_air
from coldaisle.twin.plant.loop import LoopState, Plant
from coldaisle.twin.plant.operation import Demand, Operation, metered, operate
from coldaisle.twin.plant.parameters import Equipment, PlantConfig, Setpoints
from coldaisle.twin.plant.steady import Conditions, Rest, at_rest

__all__ = [
    "Air",
    "Conditions",
    "Demand",
    "Equipment",
    "LoopState",
    "Operation",
    "Plant",
    "PlantConfig",
    "Rest",
    "Setpoints",
    "at_rest",
    "metered",
    "operate",
    "outside_air",
]
