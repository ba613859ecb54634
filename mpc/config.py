"""The `[mpc]` table."""

from typing import Literal

import numpy as np
from pydantic import Field

from coldaisle.mpc.limits import Limits
from coldaisle.mpc.objective import Tracking
from coldaisle.traces.kpis import Targets
from coldaisle.traces.schema import Section
from coldaisle.twin import Layout


class MpcConfig(Section):
    """Errors are measured in bands (`[targets]`), so a weight of 1 makes the edge of either band cost 1."""

    solver: Literal["exact", "adam"] = "exact"
    horizon: int = Field(12, ge=2, le=96, description="steps")
    dp_weight: float = Field(1.0, ge=0)
    cat_weight: float = Field(1.0, ge=0)
    lat_weight: float = Field(0.0, ge=0, description="holds LAT at [pid] lat_offset above EWT")
    fan_effort: float = Field(1.0, gt=0, description="cost of a command one full scale above its lowest")
    valve_effort: float = Field(1.0, gt=0)
    fan_smoothness: float = Field(2000.0, ge=0, description="cost of a move of one full scale")
    valve_smoothness: float = Field(1000.0, ge=0)
    fan_evenness: float = Field(30.0, ge=0, description="cost of neighbours' commands one full scale apart")
    valve_evenness: float = Field(10.0, ge=0)
    bias_time: float = Field(150.0, gt=0, description="s over which the model's recent error is averaged")
    learn: bool = Field(True, description="update the model during control")

    def objective(self, targets: Targets, lat_offset: float, limits: Limits, layout: Layout) -> Tracking:
        temperature = targets.cat_band**-2
        numbers = (
            np.outer([targets.dp, targets.cat, lat_offset], np.ones(layout.ahus)),
            limits.lower,
            [self.dp_weight * targets.dp_band**-2, self.cat_weight * temperature, self.lat_weight * temperature],
            [self.fan_effort, self.valve_effort],
            [self.fan_smoothness, self.valve_smoothness],
            [self.fan_evenness, self.valve_evenness],
        )
        return Tracking._make([*(np.asarray(x, np.float32) for x in numbers), layout])
