"""What can drive a floor, and the compiled loop in which it drives the twin."""

from coldaisle.controllers.closed_loop import Floor, rollout, see, settled
from coldaisle.controllers.explore import Minimum, RandomWalk
from coldaisle.controllers.guard import GuardConfig, Guarded
from coldaisle.controllers.interface import REFRESH_STEPS, Command, Controller, Info, Observation, observe
from coldaisle.controllers.pid import Pid, PidConfig
from coldaisle.controllers.predictive import Mpc
from coldaisle.controllers.shield import ShieldConfig, Shielded

__all__ = [
    "REFRESH_STEPS",
    "Command",
    "Controller",
    "Floor",
    "GuardConfig",
    "Guarded",
    "Info",
    "Minimum",
    "Mpc",
    "Observation",
    "Pid",
    "PidConfig",
    "RandomWalk",
    "ShieldConfig",
    "Shielded",
    "observe",
    "rollout",
    "see",
    "settled",
]
