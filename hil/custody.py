"""Who has each AHU: coldaisle, an operator or the unit's own control; and which command is in force there."""

from typing import NamedTuple

import numpy as np

from coldaisle.firmware_bridge import Readings
from coldaisle.firmware_bridge.points import SHARED_METERS, Quality
from coldaisle.hil.interlock import Stopped
from coldaisle.hil.plant import Plant
from coldaisle.hil.transitions import PATIENCE, Transitions
from coldaisle.mpc import Limits
from coldaisle.traces import RunError, Source


class Alarm(Stopped):
    """The site's alarm input is on, or cannot be read."""


class Status(NamedTuple):
    """One pass over the floor."""

    raw: Readings
    online: np.ndarray
    following: np.ndarray  # will follow this step's command
    idle_source: np.ndarray  # the `Source` of each AHU that will not
    disturbed: np.ndarray  # its actuators may have done something else than `applied` since the last step


class Custody:
    """Takes over the `managed` AHUs of a plant, and commands them. Unless `write` is set, it only reads."""

    def __init__(self, plant: Plant, limits: Limits, managed: np.ndarray, write: bool, log: Transitions) -> None:
        self._plant, self._limits, self._managed, self._write, self._log = plant, limits, managed, write, log
        self.applied = np.full((2, len(managed)), np.nan)
        self.given_up = np.zeros_like(managed)
        self._interrupted = np.zeros_like(managed)  # its link broke or a write failed, so a watchdog may have acted
        self._held = self._taken_back = self._following = self._joining = np.zeros_like(managed)
        self._alarm_unread = 0

    def engage(self) -> None:
        """Take over every free AHU at the command that it has now."""
        raw = self.read(first=True).raw
        for _ in range(PATIENCE):  # nothing is taken over blind to an alarm; the last read raises
            raw = self.read(first=True).raw if raw.alarm_unread else raw
        if not self._plant.take_over(self.applied, self._joining).any():
            raise RunError(
                "no AHU could be taken over: each is offline or with an operator; `coldaisle probe` shows more"
            )

    def paused(self) -> None:
        """The loop has stood still for more than a period."""
        self._interrupted[:] = True

    def read(self, first: bool = False) -> Status:
        """Read the plant, and with it the commands that are really in force."""
        raw = self._plant.read()
        self._check_alarm(raw)
        for row, name in enumerate(("fan", "valve")):
            # A device that cannot show its command has the last one written; before any, its position.
            unknown = np.full((len(raw.online), 1), np.nan)
            shown, position = (together(key, raw.values.get(key, unknown), raw) for key in (f"{name}_command", name))
            remembered = np.where(raw.remote | np.isnan(position), self.applied[row], position)
            self.applied[row] = np.where(np.isnan(shown), remembered, shown)
        for kind, ahu, message in self._plant.events():
            self._log.log(kind, message, ahu)
            self._interrupted[ahu] |= ahu >= 0 and kind.startswith("link")
        online = raw.online & np.isfinite(self.applied).all(0)
        self._admit(online, raw.remote if self._write else online, raw.override, first)
        disturbed, self._interrupted = self._interrupted | ~online, ~online
        source = np.select([~self._managed, ~online], [Source.UNMANAGED, Source.OFFLINE], Source.LOCAL)
        return Status(raw, online, self._following, source, disturbed)

    def send(self, command: np.ndarray) -> np.ndarray:
        """Write. Returns the commands now in force; NaN where a write's outcome is unknown until it is read back."""
        following, joining = self._following & ~self.given_up, self._joining & ~self.given_up
        lost = following & ~self._plant.write(command, *self._limits.window(self.applied), following)
        if joining.any():
            self._plant.take_over(self.applied, joining)
        self._interrupted |= lost
        self.applied = np.where(following & ~lost, command, self.applied)
        return np.where(lost, np.nan, self.applied)

    def give_up(self, mask: np.ndarray) -> None:
        """Return these AHUs to their own control for the rest of the run."""
        self.given_up = self.given_up | mask
        self._held = self._held & ~mask
        if self._write:
            self._plant.hand_back(mask)

    def _check_alarm(self, raw: Readings) -> None:
        if raw.alarm and self._write:
            raise Alarm("the alarm input is on")
        self._alarm_unread = self._alarm_unread + 1 if raw.alarm_unread else 0
        if self._alarm_unread >= PATIENCE and self._write:
            raise Alarm(f"an alarm input could not be read {PATIENCE} times in a row; `coldaisle probe` shows which")

    def _admit(self, online: np.ndarray, remote: np.ndarray, override: np.ndarray, first: bool) -> None:
        """Which AHUs follow the controller in this step, and which to take over at their present command."""
        # A unit that leaves remote control while its link is sound was switched by someone, and stays theirs.
        switched = self._held & online & ~remote & ~self._interrupted
        # Where there is an override switch, its release gives the unit back.
        self._taken_back = (self._taken_back | switched) & ~override
        self._held = remote & ~override & ~self.given_up
        free = self._managed & online & ~override & ~self._taken_back & ~self.given_up
        note = self._log.note
        note("offline", self._managed & ~online, "dropped from the plan", "answers again")
        note("override", override | self._taken_back, "an operator has it", "released by the operator")
        note("remote", self._held & online, "follows coldaisle", "no longer follows coldaisle")
        self._following = free & remote
        self._joining = free & ~remote & ((self._log.in_a_row("free", free) >= PATIENCE) | first)


def together(name: str, values: np.ndarray, raw: Readings) -> np.ndarray:
    """One value for each AHU from those of its several fans or valves, `[ahu, device]`: their mean, or their sum."""
    if values.shape[1] == 1:
        return values[:, 0]
    known = (~np.isnan(values)).sum(1)
    mean = np.nansum(values, 1) / np.where(known, known, np.nan)
    return mean * (raw.quality[name] != Quality.ABSENT).sum(1) if name in SHARED_METERS else mean
