"""The floor as a controller sees it over Modbus: read everything, take over, write, hand back."""

import asyncio
import math
from collections import deque
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from coldaisle.firmware_bridge import codec
from coldaisle.firmware_bridge.channel import for_each
from coldaisle.firmware_bridge.config import ModbusConfig
from coldaisle.firmware_bridge.driver import Driver, Words
from coldaisle.firmware_bridge.feeder import Feeder
from coldaisle.firmware_bridge.layout import PLANT, Group, name_ahus
from coldaisle.firmware_bridge.loop import LoopThread
from coldaisle.firmware_bridge.plant import PlantReadings, read_plant, setpoint_words
from coldaisle.firmware_bridge.points import COMMANDS
from coldaisle.firmware_bridge.poller import Poller
from coldaisle.firmware_bridge.preflight import Unsafe
from coldaisle.firmware_bridge.wire import LinkError
from coldaisle.traces.errors import InputError, RunError

T = TypeVar("T")

ATTEMPTS = 3  # at first contact and at preflight
RETRY_INTERVAL = 0.1
OUTDATED = 0.1  # of full scale between a command and its device's position
MOST_EVENTS = 10_000


@dataclass(frozen=True)
class Readings:
    """One pass over the floor. Nothing in it is left from an earlier pass.

    `values` and `quality` are [M, sensors] by signal; a value is NaN unless its `Quality` is good. The rest are [M]:
    `time` is the Unix time of the AHU's last reply, NaN if it gave none; `online` says that its commanded devices
    answered and have not tripped, `remote` that they follow our commands, and `override` that an operator has one.
    `alarm_unread` says that AHUs are online while an alarm input that they depend on cannot be read.
    """

    values: dict[str, np.ndarray]
    quality: dict[str, np.ndarray]
    time: np.ndarray
    online: np.ndarray
    remote: np.ndarray
    override: np.ndarray
    alarm: bool
    alarm_unread: bool = False
    plant: PlantReadings | None = None


class Bridge:
    """A context manager that connects to a floor's devices and, on leaving, hands back whatever it took over.

    Commands are fractions, [2, M]: fans, then valves. Only AHUs in the mask `writable` are ever written to.
    `period` and device watchdogs are in simulated seconds, of which `speed` pass each wall second (inf in lock-step).
    A device with no control of its own is left at `safe_command`. A fixed fallback under `least_cooling` is refused.
    Handing back is retried for `patience` wall seconds. The plant is written to only if `normal_water` is given,
    which is the setpoint that it is handed back at.
    """

    def __init__(
        self,
        config: ModbusConfig,
        ahus: int,
        *,
        period: float,
        speed: float = 1.0,
        writable: ArrayLike | None = None,
        safe_command: Sequence[float] = (1.0, 1.0),
        least_cooling: Sequence[float] = (0.3, 0.3),
        patience: float = 5.0,
        normal_water: float | None = None,
    ) -> None:
        self._layout = config.layout(ahus)
        self._writable = self._mask(False if writable is None else writable)
        for name in COMMANDS:
            if len(lacking := np.flatnonzero(self._writable & self._layout.lacking(name))):
                raise InputError(f"modbus: {name} is not mapped for {name_ahus(lacking)}; add it, or do not write")
        self._safe = np.repeat(np.array(safe_command, float)[:, None], ahus, axis=1)
        self._patience = patience
        self._events: deque[tuple[str, int, str]] = deque(maxlen=MOST_EVENTS)
        self._poller = Poller(self._layout, self._report, period / 2)
        self._drivers = [
            Driver(unit, self._report, speed, least_cooling)
            for unit in self._poller.units
            if unit.group.profile.commands and unit.device.ahu != PLANT and self._writable[unit.device.ahu]
        ]
        self._plant: Driver | None = None
        if normal_water is not None:
            if not (self._layout.plant and self._layout.plant.profile.commands):
                raise InputError("modbus.plant: chilled_water_setpoint is not mapped; add it, or do not write")
            self._plant = Driver(self._poller.units[-1], self._report, speed, least_cooling)
            self._normal_water = setpoint_words(self._plant, normal_water)
        self._all_drivers = [*self._drivers, self._plant] if self._plant else self._drivers
        self._feeder = Feeder(self._all_drivers, period / speed)
        self._feeds = bool(self._all_drivers) and math.isfinite(speed)
        self._one_call = asyncio.Lock()  # a call that Ctrl-C abandoned ends before the hand-back begins

    def __enter__(self) -> Self:
        self._thread = LoopThread("coldaisle-bridge")
        try:
            self._call(self._open())
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.hand_back()
        finally:
            self._stop()
        if kept := [driver.ahu for driver in self._all_drivers if driver.taken]:
            raise RunError(
                f"could not hand back {name_ahus(kept)}: no acknowledgement came. They keep the last command until"
                " their watchdogs act; check them on the floor"
            )

    def read(self) -> Readings:
        """Read every point once. A device's failure shows in the result and in `events`, and is never raised."""
        return self._call(self._read())

    def take_over(self, command: ArrayLike, mask: ArrayLike) -> np.ndarray:
        """Take control at `command`, which should be what was just read back. Returns bool [M]: who was taken.

        An AHU is left alone unless the latest `read` found it online and free of operators.
        """
        return self._call(self._take_over(np.asarray(command, float), self._mask(mask)))

    def write(self, command: ArrayLike, lower: ArrayLike, upper: ArrayLike, mask: ArrayLike) -> np.ndarray:
        """Command AHUs that follow us, rounding within [lower, upper]. Returns bool [M]: who acknowledged."""
        command, lower, upper = np.broadcast_arrays(*(np.asarray(x, float) for x in (command, lower, upper)))
        return self._call(self._write(command, lower, upper, self._mask(mask)))

    def hand_back(self, mask: ArrayLike | None = None) -> np.ndarray:
        """Give up control of those AHUs, by default all. Returns bool [M]: which of them are no longer ours.

        A mask gets one attempt, so as not to delay the AHUs still under control; leaving tries again.
        """
        return self._call(
            self._hand_back(self._mask(True if mask is None else mask), insist=mask is None, plant=mask is None)
        )

    def write_plant(self, setpoint: float, lower: float, upper: float) -> bool:
        """Set the chilled water, in °C and rounded within the bounds. Returns whether the plant acknowledged.

        The plant is taken over if need be, provided that the latest `read` found it online and free of operators.
        """
        return self._call(self._write_plant(setpoint, lower, upper))

    def hand_back_plant(self) -> None:
        """One attempt to give the plant back; leaving tries again."""
        self._call(self._hand_back(self._mask(False), insist=False, plant=True))

    @contextmanager
    def holding(self, seconds: float) -> Iterator[None]:
        """Keep feeding watchdogs with the last command during slow work, for at most `seconds` on the wall."""
        with self._feeder.hold(seconds, renew=True):
            yield

    def events(self) -> list[tuple[str, int, str]]:
        """What happened since the last call, as (kind, AHU from 0, message)."""
        return [self._events.popleft() for _ in range(len(self._events))]

    def _report(self, kind: str, ahu: int, message: str) -> None:
        self._events.append((kind, ahu, message))

    def _mask(self, mask: ArrayLike) -> np.ndarray:
        return np.broadcast_to(np.array(mask, bool), (self._layout.ahus,))

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        async def alone() -> T:
            async with self._one_call:
                with self._feeder.hold(math.inf, renew=False):  # one device's timeout must not starve the others
                    return await work

        return self._thread.run(alone())

    def _stop(self) -> None:
        async def close() -> None:
            self._poller.close()

        self._thread.run(close())
        self._thread.stop()

    async def _open(self) -> None:
        for attempt in range(ATTEMPTS):
            await asyncio.sleep(attempt * RETRY_INTERVAL)
            if np.isfinite((await self._read()).time).any():
                break
        else:
            raise RunError(self._poller.why_silent())
        problems: dict[str, list[Driver]] = {}

        async def check(driver: Driver) -> bool:
            if problem := await _first_preflight(driver):
                problems.setdefault(problem, []).append(driver)
            return not problem

        if await for_each(self._all_drivers, check):
            problem, drivers = min(problems.items(), key=lambda item: item[1][0].ahu)
            first = min(drivers, key=lambda driver: driver.ahu).unit.device
            raise RunError(f"will not write to {name_ahus([driver.ahu for driver in drivers])} ({first}): {problem}")
        if self._feeds:
            self._feeding = asyncio.create_task(self._feeder.run())

    async def _read(self) -> Readings:
        await self._poller.poll()
        time = np.full(self._layout.ahus, np.nan)
        online, override = np.ones(len(time), bool), np.zeros(len(time), bool)
        states: dict[Group, list[list[bool]]] = {}
        scans = self._poller.scans
        for group in self._layout.groups:
            scan = scans[group]
            time[group.ahus] = np.fmax(time[group.ahus], scan.time)
            operated, fault = scan.flag("override", False), scan.flag("fault", False)
            override[group.ahus] |= operated
            online[group.ahus] &= ~fault
            if group.profile.commands:
                online[group.ahus] &= scan.state_known()
                states[group] = scan.states()
        for driver in self._drivers:
            answered, enabled, running, tripped = states[driver.unit.group][driver.unit.row]
            driver.observe(answered, enabled, running, tripped, override=bool(override[driver.ahu]))
        remote = self._without(self._writable, [d for d in self._drivers if not (d.following and d.answering)])
        values, quality = self._poller.signals()
        self._show_fallbacks(values, remote)
        online &= np.isfinite(time)
        plant = read_plant(scans[self._layout.plant], self._plant) if self._layout.plant else None
        return Readings(values, quality, time, online, remote, override, *self._alarms(online), plant)

    def _alarms(self, online: np.ndarray) -> tuple[bool, bool]:
        """Whether an alarm is on, and whether one is unread. An offline AHU's is spared if its like still answer."""
        on = unread = False
        for group, scan in self._poller.scans.items():
            if "alarm" in scan.columns:
                alarms = scan.signal("alarm")[0][:, 0]
                on |= bool((alarms == 1).any())
                unread |= bool(online.any() if np.isnan(alarms).all() else online[group.ahus[np.isnan(alarms)]].any())
        return on, unread

    def _show_fallbacks(self, values: dict[str, np.ndarray], remote: np.ndarray) -> None:
        """A device that fell back to a fixed value still shows the last command. Its position is what is in force."""
        for group in self._layout.groups:
            for name in () if group.profile.hands_back else group.profile.points.keys() & set(COMMANDS):
                if (feedback := name.removesuffix("_command")) in values:
                    own = group.ahus, group.slots[name][:, 0]
                    position = values[feedback][
                        group.ahus, group.slots[feedback][:, 0] if feedback in group.slots else 0
                    ]
                    outdated = ~remote[group.ahus] & (abs(values[name][own] - position) > OUTDATED)
                    values[name][own] = np.where(outdated, position, values[name][own])

    async def _take_over(self, command: np.ndarray, mask: np.ndarray) -> np.ndarray:
        mask = mask & self._writable & np.isfinite(command).all(axis=0)
        mask = self._without(mask, [driver for driver in self._drivers if not driver.available])
        words = self._encode(command, np.zeros_like(command), np.ones_like(command), mask)
        self._feeder.commanded(list(words))

        async def take_over(driver: Driver) -> bool:
            taken = await driver.take_over(words[driver])
            self._feeder.wake()
            return taken

        failed = await for_each(words, take_over)
        self._feeder.commanded(list(words))
        return self._without(mask, failed)

    async def _write(self, command: np.ndarray, lower: np.ndarray, upper: np.ndarray, mask: np.ndarray) -> np.ndarray:
        mask = mask & self._writable & (np.isfinite(command) & (lower <= upper)).all(axis=0)
        words = self._encode(command, lower, upper, mask)

        async def write(driver: Driver) -> bool:
            return driver.answering and await driver.write(words[driver])

        self._feeder.commanded(list(words))
        failed = await for_each(words, write)
        self._feeder.commanded(list(words))
        self._feeder.wake()
        return self._without(mask, failed)

    async def _write_plant(self, setpoint: float, lower: float, upper: float) -> bool:
        driver = self._plant
        if not (driver and driver.available and math.isfinite(setpoint) and lower <= upper):
            return False
        self._feeder.commanded([driver])
        done = await (driver.write if driver.following else driver.take_over)(
            setpoint_words(driver, setpoint, lower, upper)
        )
        self._feeder.wake()
        return done

    async def _hand_back(self, mask: np.ndarray, insist: bool, plant: bool) -> np.ndarray:
        safe = {self._plant: self._normal_water} if plant and self._plant else {}
        safe |= self._encode(self._safe, np.zeros_like(self._safe), np.ones_like(self._safe), mask)
        owed = sorted((driver for driver in safe if driver.taken), key=lambda driver: not driver.answering)
        deadline = math.inf
        while owed := await for_each(owed, lambda driver: driver.hand_back(safe[driver])):
            deadline = min(deadline, monotonic() + self._patience)
            if not insist or monotonic() > deadline:
                break
            await asyncio.sleep(RETRY_INTERVAL)
        return self._without(mask, owed)

    def _encode(
        self, command: np.ndarray, lower: np.ndarray, upper: np.ndarray, mask: np.ndarray
    ) -> dict[Driver, Words]:
        """The words for each driver in `mask`."""
        window = np.where(mask, [command, lower, upper], 0.0)
        words = {
            group: {
                name: codec.encode_command(group.profile.points[name], *window[:, row, group.ahus]).tolist()
                for row, name in enumerate(COMMANDS)
                if name in group.profile.points
            }
            for group in self._layout.groups
        }
        return {
            driver: {name: rows[driver.unit.row] for name, rows in words[driver.unit.group].items()}
            for driver in self._drivers
            if mask[driver.ahu]
        }

    @staticmethod
    def _without(mask: np.ndarray, drivers: list[Driver]) -> np.ndarray:
        rest = mask.copy()
        rest[[driver.ahu for driver in drivers if driver.ahu != PLANT]] = False
        return rest


async def _first_preflight(driver: Driver) -> str | None:
    """Why a run must not start. A silent device with a declared fallback is checked when it is taken over instead."""
    for _ in range(ATTEMPTS):
        try:
            await driver.check()
        except Unsafe as error:
            return str(error)
        except LinkError as error:
            cause = error
            await asyncio.sleep(RETRY_INTERVAL)
        else:
            return None
    if driver.profile.fallback is None:
        return f"its fallback cannot be read back ({cause}); restore the link, or leave that AHU out"
    return None
