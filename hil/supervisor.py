"""Who may command each AHU right now, and when the controller is overruled. docs/commissioning.md has the rules."""

import numpy as np
from pydantic import Field

from coldaisle.controllers import Observation
from coldaisle.hil.transitions import PATIENCE, Transitions
from coldaisle.mpc import Limits
from coldaisle.traces import Source
from coldaisle.traces.kpis import Targets
from coldaisle.traces.schema import Section
from coldaisle.twin import Layout

COOLED = 0.5  # K under the limit at which a hot aisle counts as cool again
QUIET = 20  # steps without a report from the shield before its end is logged


class SupervisorConfig(Section):
    """The `[supervisor]` table, for live runs."""

    safe_fan: float = Field(1.0, ge=0.3, le=1, description="the safe command, within [limits]")
    safe_valve: float = Field(1.0, ge=0.3, le=1)
    least_data: float = Field(0.5, ge=0, le=1, description="share of zones that must have their own CAT and DP")
    frozen_time: float = Field(600.0, gt=0, description="s before an unchanging sensor can count as frozen")

    def safe_command(self, limits: Limits) -> np.ndarray:
        return np.clip([[self.safe_fan], [self.safe_valve]], limits.lower, limits.upper)


class Supervisor:
    """Plain NumPy, apart from the controller and its guard, so that it still stands if they fail."""

    def __init__(
        self,
        config: SupervisorConfig,
        targets: Targets,
        limits: Limits,
        layout: Layout,
        managed: np.ndarray,
        log: Transitions,
    ) -> None:
        self._config, self._targets, self._limits = config, targets, limits
        self._layout, self._managed, self._log = layout, managed, log

    def decide(
        self, seen: Observation, command: np.ndarray, source: np.ndarray, late: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The command to write, within the limits whatever the controller asked for, and who chose it."""
        applied, layout, limit = seen.applied.astype(float), self._layout, self._targets.cat_limit
        valid = ~np.isnan(seen.rows[:2])
        scarce = valid[:, self._managed].all(0).mean() < self._config.least_data
        blind = ~(valid | layout.around(valid).any(1)).all(0) | scarce
        overdue = np.full(layout.ahus, late, bool)
        hottest = np.asarray(seen.cat_max)
        hot = self._latch("hot_aisle", hottest >= limit, ~(hottest > limit - COOLED), f"CAT reached {limit:g} °C")
        safe = hot | layout.around(hot).any(0)
        for kind, trouble, message in (
            ("no_data", blind, "too little good data"),
            ("too_late", overdue, "deadlines missed"),
        ):
            safe |= self._latch(kind, self._log.in_a_row(kind, trouble) >= PATIENCE, ~trouble, message)

        hold = blind | overdue | np.isnan(command).any(0)
        ours = np.where(hold, applied, command)
        ours = np.where(safe, np.maximum(applied, self._config.safe_command(self._limits)), ours)
        source = np.where(safe | hold, Source.SAFE_STATE, source)
        self._log.note(
            "fallback", (source == Source.FALLBACK).any(), "the solve failed; PID commands", "MPC solves again"
        )
        lost = seen.available & (source == Source.NO_SAFE_ACTION)
        lost = lost | (
            self._log.flags.get("no_safe_action", False) & (self._log.in_a_row("some safe action", ~lost) < QUIET)
        )
        self._log.note("no_safe_action", lost, "the shield cannot promise the limit; cooling flat out", "it can again")
        final = np.where(seen.available, self._limits.enforce(ours, applied), applied)
        return final, source

    def note_sensors(self, bad: np.ndarray) -> None:
        """`bad` counts each AHU's sensors that are failed, frozen or implausible."""
        self._log.note("sensors", bad > 0, "a sensor is left out", "none is left out")

    def note_model(self, stale: bool) -> None:
        self._log.note(
            "stale_model",
            np.array([stale]),
            "the floor has changed; explore again",
            "the model is being renewed, or fits again",
        )

    def _latch(self, kind: str, enter: np.ndarray, calm: np.ndarray, message: str) -> np.ndarray:
        stay = self._log.flags.get(kind, False) & (self._log.in_a_row(f"no {kind}", calm) < PATIENCE)
        self._log.note(kind, enter | stay, f"{message}; going to the safe command", "safe state ended")
        return self._log.flags[kind]
