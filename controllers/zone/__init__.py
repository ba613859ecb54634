"""Controllers and shields for the single zone."""

from coldaisle.controllers.zone.baselines import Constant, Noisy, ZonePid
from coldaisle.controllers.zone.loop import Filtered, Record, ZoneController, ZoneFilter, run_days
from coldaisle.controllers.zone.objective import Objective
from coldaisle.controllers.zone.predictive import ZoneMpc
from coldaisle.controllers.zone.shield import PaperFilter, ZoneShield

__all__ = [
    "Constant",
    "Filtered",
    "Noisy",
    "Objective",
    "PaperFilter",
    "Record",
    "ZoneController",
    "ZoneFilter",
    "ZoneMpc",
    "ZonePid",
    "ZoneShield",
    "run_days",
]
