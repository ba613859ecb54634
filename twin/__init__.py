"""The physics of a data-centre floor, as pure JAX functions."""

from coldaisle.twin.faults import EventConfig
from coldaisle.twin.floor import Drivers, FloorState
from coldaisle.twin.forecast import Forecast, ForecastConfig
from coldaisle.twin.layout import Layout, LayoutConfig
from coldaisle.twin.parameters import Parameters, TwinConfig
from coldaisle.twin.plant import Plant, PlantConfig
from coldaisle.twin.scenario import Scenario, ScenarioConfig
from coldaisle.twin.sensors import SensorsConfig
from coldaisle.twin.simulator import Twin, TwinState

__all__ = [
    "Drivers",
    "EventConfig",
    "FloorState",
    "Forecast",
    "ForecastConfig",
    "Layout",
    "LayoutConfig",
    "Parameters",
    "Plant",
    "PlantConfig",
    "Scenario",
    "ScenarioConfig",
    "SensorsConfig",
    "Twin",
    "TwinConfig",
    "TwinState",
]
