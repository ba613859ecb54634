"""Who may command each AHU right now, and when the controller is overruled. docs/commissioning.md has the rules."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from coldaisle.controllers import Observation
from coldaisle.mpc import Limits
from coldaisle.traces import Event, Source
from coldaisle.traces.kpis import Targets
from coldaisle.traces.schema import Section
from coldaisle.twin import Layout

COOLED = 0.5  # K under the limit at which a hot aisle counts as cool again
QUIET = 20  # steps without a report from the shield before its end is logged
PATIENCE = 3  # steps in a row, both for entering a safe state that is not urgent and for leaving any


class SupervisorConfig(Section):
    """The `[supervisor]` table, for live runs."""

    safe_fan: float = Field(1.0, ge=0.3, le=1, description="the safe command, within [limits]")
    safe_valve: float = Field(1.0, ge=0.3, le=1)
    least_data: float = Field(0.5, ge=0, le=1, description="share of zones that must have their own CAT and DP")
    frozen_time: float = Field(600.0, gt=0, description="s before an unchanging sensor can count as frozen")

    def safe_command(self, limits: Limits) -> np.ndarray:
        return np.clip([[self.safe_fan], [self.safe_valve]], limits.lower, limits.upper)


class Status(NamedTuple):
    """What the devices say about each AHU."""

    online: np.ndarray
    remote: np.ndarray
    override: np.ndarray
    interrupted: np.ndarray  # the link broke or a write failed since the last step, so a watchdog may have acted


class Supervisor:
    """Plain NumPy, apart from the controller and its guard, so that it still stands if they fail."""

    def __init__(
        self, config: SupervisorConfig, targets: Targets, limits: Limits, layout: Layout, managed: np.ndarray
    ) -> None:
        self._config, self._targets, self._limits, self._layout, self._managed = (
            config,
            targets,
            limits,
            layout,
            managed,
        )
        self._events: list[tuple[str, int, str]] = []
        self._flags: dict[str, np.ndarray] = {}
        self._runs: dict[str, np.ndarray] = {}
        self._held = np.zeros(layout.ahus, bool)
        self._taken_back = np.zeros(layout.ahus, bool)
        self._source = np.zeros(layout.ahus, int)

    def admit(self, status: Status, first: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Which AHUs follow the controller in this step, and which to take over at their present command."""
        online, remote, override, interrupted = status
        # A unit that leaves remote control while its link is sound was switched by someone, and stays theirs.
        self._taken_back |= self._held & online & ~remote & ~interrupted & ~override
        self._taken_back &= ~override  # where there is an override switch, its release gives the unit back
        self._held = remote & ~override
        free = self._managed & online & ~override & ~self._taken_back
        self._note("offline", self._managed & ~online, "dropped from the plan", "answers again")
        self._note("override", override | self._taken_back, "an operator has it", "released by the operator")
        self._note("remote", self._held & online, "follows coldaisle", "no longer follows coldaisle")
        self._source = np.select([~self._managed, ~online], [Source.UNMANAGED, Source.OFFLINE], Source.LOCAL)
        return free & remote, free & ~remote & ((self._in_a_row("free", free) >= PATIENCE) | first)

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
            safe |= self._latch(kind, self._in_a_row(kind, trouble) >= PATIENCE, ~trouble, message)

        hold = blind | overdue | np.isnan(command).any(0)
        ours = np.where(hold, applied, command)
        ours = np.where(safe, np.maximum(applied, self._config.safe_command(self._limits)), ours)
        source = np.where(safe | hold, Source.SAFE_STATE, source)
        self._note("fallback", (source == Source.FALLBACK).any(), "the solve failed; PID commands", "MPC solves again")
        lost = seen.available & (source == Source.NO_SAFE_ACTION)
        lost = lost | (self._flags.get("no_safe_action", False) & (self._in_a_row("some safe action", ~lost) < QUIET))
        self._note("no_safe_action", lost, "the shield cannot promise the limit; cooling flat out", "it can again")
        final = np.where(seen.available, self._limits.enforce(ours, applied), applied)
        return final, np.where(seen.available, source, self._source)

    def note_sensors(self, bad: np.ndarray) -> None:
        """`bad` counts each AHU's sensors that are failed, frozen or implausible."""
        self._note("sensors", (bad > 0) & (self._source != Source.OFFLINE), "a sensor is left out", "none is left out")

    def note_model(self, stale: bool) -> None:
        self._note(
            "stale_model",
            np.array([stale]),
            "the floor has changed; explore again",
            "the model is being renewed, or fits again",
        )

    def events(self, time: float) -> list[Event]:
        """The transitions since the last call."""
        events, self._events = self._events, []
        return [Event(time, *event) for event in events]

    def _latch(self, kind: str, enter: np.ndarray, calm: np.ndarray, message: str) -> np.ndarray:
        stay = self._flags.get(kind, False) & (self._in_a_row(f"no {kind}", calm) < PATIENCE)
        self._note(kind, enter | stay, f"{message}; going to the safe command", "safe state ended")
        return self._flags[kind]

    def _in_a_row(self, name: str, flag: np.ndarray) -> np.ndarray:
        self._runs[name] = np.where(flag, self._runs.get(name, 0) + 1, 0)
        return self._runs[name]

    def _note(self, kind: str, flag: np.ndarray, on: str, off: str) -> None:
        """Log each change of a flag: once for the floor if every AHU changed alike."""
        changed = flag != self._flags.get(kind, False)
        self._flags[kind] = flag
        for mask, name, message in ((changed & flag, kind, on), (changed & ~flag, f"{kind}_end", off)):
            self._events += [(name, int(ahu), message) for ahu in ([-1] if mask.all() else np.flatnonzero(mask))]
