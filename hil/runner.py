"""The one real-time loop: read, screen, decide, write, record."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from coldaisle.controllers import observe
from coldaisle.controllers.closed_loop import FEEDBACK, trace_row
from coldaisle.firmware_bridge import Readings
from coldaisle.firmware_bridge.points import SHARED_METERS, Quality
from coldaisle.hil.clock import Clock
from coldaisle.hil.interlock import Stopped
from coldaisle.hil.outlook import Outlook
from coldaisle.hil.plant import Plant
from coldaisle.hil.screening import WITNESSES, Screen
from coldaisle.hil.site import Site
from coldaisle.hil.stepper import Stepping
from coldaisle.hil.supervisor import PATIENCE, Status, Supervisor
from coldaisle.hil.water import LiveWater
from coldaisle.traces import Event, RunError, Source, TraceWriter
from coldaisle.traces.kpis import Kpis
from coldaisle.twin.faults import SENSED


class Step(NamedTuple):
    """One recorded row, as a view of the run is told of it."""

    time: float
    row: dict[str, np.ndarray]
    events: list[Event]
    progress: float  # share of the phase that is done
    phase: str
    record_seconds: float


Watcher = Callable[[Step], None]


class Outcome(NamedTuple):
    kpis: Kpis
    missed_deadlines: int


class Alarm(Stopped):
    """The site's alarm input is on, or cannot be read."""


class Runner:
    """Drives the `managed` AHUs of a plant. Unless `write` is set, it only records what it would have done.

    One runner can run several controllers in turn without letting go of the floor.
    """

    def __init__(
        self, site: Site, plant: Plant, clock: Clock, managed: np.ndarray, write: bool, water: LiveWater | None = None
    ) -> None:
        self._site, self._plant, self._clock, self._write = site, plant, clock, write
        self._water, self._alarm_unread = water, 0
        self._limits = site.limits.build(site.ahus)
        self._screen = Screen(site.supervisor.frozen_time)
        self._supervisor = Supervisor(site.supervisor, site.targets, self._limits, site.graph, managed)
        self._applied = np.full((2, site.ahus), np.nan)
        self._interrupted = np.zeros(site.ahus, bool)
        self._seen_sensors: np.ndarray | bool = False
        self._events: list[Event] = []

    def engage(self) -> None:
        """Take over every free AHU at the command that it has now."""
        status, raw = self._read()
        for _ in range(PATIENCE):  # nothing is taken over blind to an alarm; the last read raises
            status, raw = self._read() if raw.alarm_unread else (status, raw)
        _, joining = self._supervisor.admit(status, first=True)
        if not self._plant.take_over(self._applied, joining).any():
            raise RunError(
                "no AHU could be taken over: each is offline or with an operator; `coldaisle probe` shows more"
            )
        self._clock.wrote()

    def run(
        self,
        stepper: Stepping,
        steps: int,
        out: str | Path,
        *,
        phase: str,
        seed: int,
        force: bool,
        watch: Watcher | None,
        outlook: Outlook | None = None,
    ) -> Outcome:
        """Run for `steps` ticks of the clock, recording to `out`."""
        site, clock = self._site, self._clock
        tally, missed, done = site.tally(), 0, 0
        with TraceWriter(out, site=site.text, seed=seed, force=force) as writer:
            self._log("start", f"{phase}, {'writing' if self._write else 'in shadow'}")
            try:
                while done < steps:
                    skipped = clock.advance()
                    self._interrupted |= skipped > 1  # the bridge feeds watchdogs through a shorter pause
                    skipped *= done > 0  # the pause between two phases is no missed deadline
                    row, late = self._step(stepper, outlook)
                    if skipped or late:
                        missed += skipped or 1
                        self._log(
                            "deadline", f"{skipped} steps were skipped" if skipped else "the command came too late"
                        )
                    done += 1 + skipped
                    began, events = perf_counter(), self._drain()
                    time, rows = (
                        np.array([clock.now]),
                        {name: np.asarray(x, np.float32)[None] for name, x in row.items()},
                    )
                    _record(writer, time, rows, events)
                    tally.add(time, rows)
                    if watch:
                        watch(Step(clock.now, row, events, min(done / steps, 1), phase, perf_counter() - began))
                    stepper.tidy()
                    self._supervisor.note_model(getattr(stepper, "stale", False))
                self._log("end", f"{phase} is complete")
            except BaseException as error:
                self._log("stop", str(error) or type(error).__name__)
                raise
            finally:
                _record(writer, np.zeros(0), {}, self._drain())
        return Outcome(tally.result(), missed)

    def _step(self, stepper: Stepping, outlook: Outlook | None) -> tuple[dict[str, np.ndarray], bool]:
        """One cycle. Returns its row, and whether its command was too old to use."""
        clock, lateness, began = self._clock, self._clock.lateness, perf_counter()
        status, raw = self._read()
        read = perf_counter()
        following, joining = self._supervisor.admit(status)
        readings = self._screen(clock.now, {name: x.T for name, x in raw.values.items()}, self._applied)
        bad_sensors = self._count_bad(readings)
        seen = observe(readings, self._applied, following)
        if self._water:
            seen = self._water.see(seen, raw)
        if outlook:
            seen = outlook(clock.now, seen)
            for message in outlook.events():
                self._log("forecast", message)
        wanted, info = stepper.step(seen)
        late = 0 < clock.interval < perf_counter() - began
        command, source = self._supervisor.decide(seen, wanted, np.asarray(info.source), late)
        solved = perf_counter()
        if self._write:
            clock.wait_to_write()
        waited = perf_counter()
        in_force = self._send(following, command, joining) if self._write else self._applied
        feedback = {name: _together(name, readings[name].T, raw)[None] for name in FEEDBACK if name in readings}
        row = trace_row(seen, readings | feedback, np.where(status.online, in_force, np.nan), source)
        row = {name: x for name, x in row.items() if name in readings or name not in SENSED}  # not mapped at all
        if not self._write:
            row |= {"fan_proposed": command[0], "valve_proposed": command[1]}
        if self._water:
            plant = self._water.act(getattr(stepper, "plant_setpoint", None), (source == Source.SAFE_STATE).any())
            row |= {name: np.array(x) for name, x in plant.items()}
            for message in self._water.events():
                self._log("water", message)
        timing = {"late": lateness, "read": read - began, "solve": solved - read, "write": perf_counter() - waited}
        return row | {"bad_sensors": bad_sensors} | {f"{name}_seconds": np.array(x) for name, x in timing.items()}, late

    def _read(self) -> tuple[Status, Readings]:
        """Read the plant, and with it the commands that are really in force."""
        raw = self._plant.read()
        if raw.alarm and self._write:
            raise Alarm("the alarm input is on")
        self._alarm_unread = self._alarm_unread + 1 if raw.alarm_unread else 0
        if self._alarm_unread >= PATIENCE and self._write:
            raise Alarm(f"an alarm input could not be read {PATIENCE} times in a row; `coldaisle probe` shows which")
        for row, name in enumerate(("fan", "valve")):
            # A device that cannot show its command has the last one written; before any, its position.
            unknown = np.full((len(raw.online), 1), np.nan)
            shown, position = (_together(key, raw.values.get(key, unknown), raw) for key in (f"{name}_command", name))
            remembered = np.where(raw.remote | np.isnan(position), self._applied[row], position)
            self._applied[row] = np.where(np.isnan(shown), remembered, shown)
        for kind, ahu, message in self._plant.events():
            self._events.append(Event(self._clock.now, kind, ahu, message))
            self._interrupted[ahu] |= ahu >= 0 and kind.startswith("link")
        online = raw.online & np.isfinite(self._applied).all(0)
        remote = raw.remote if self._write else online
        status, self._interrupted = Status(online, remote, raw.override, self._interrupted), ~online
        return status, raw

    def _send(self, following: np.ndarray, command: np.ndarray, joining: np.ndarray) -> np.ndarray:
        """Write. Returns the commands now in force; NaN where a write's outcome is unknown until it is read back."""
        lost = following & ~self._plant.write(command, *self._limits.window(self._applied), following)
        if joining.any():
            self._plant.take_over(self._applied, joining)
        self._clock.wrote()
        self._interrupted |= lost
        self._applied = np.where(following & ~lost, command, self._applied)
        return np.where(lost, np.nan, self._applied)

    def _count_bad(self, readings: dict[str, np.ndarray]) -> np.ndarray:
        """Each AHU's DP, CAT and LAT sensors that were good once and are not now."""
        good = np.concatenate([~np.isnan(readings[name]) for name in WITNESSES if name in readings])
        self._seen_sensors = self._seen_sensors | good
        bad = (self._seen_sensors & ~good).sum(0)
        self._supervisor.note_sensors(bad)
        return bad

    def _log(self, kind: str, message: str) -> None:
        self._events.append(Event(self._clock.now, kind, -1, message))

    def _drain(self) -> list[Event]:
        events, self._events = self._events + self._supervisor.events(self._clock.now), []
        return events


def _together(name: str, values: np.ndarray, raw: Readings) -> np.ndarray:
    """One value for each AHU from those of its several fans or valves, `[ahu, device]`: their mean, or their sum."""
    if values.shape[1] == 1:
        return values[:, 0]
    known = (~np.isnan(values)).sum(1)
    mean = np.nansum(values, 1) / np.where(known, known, np.nan)
    return mean * (raw.quality[name] != Quality.ABSENT).sum(1) if name in SHARED_METERS else mean


def _record(writer: TraceWriter, time: np.ndarray, rows: dict[str, np.ndarray], events: list[Event]) -> None:
    try:
        writer.append(time, rows, events)
    except OSError as error:
        raise Stopped(f"{writer.path}: cannot record ({error.strerror}); free some space and start again") from None
