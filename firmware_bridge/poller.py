"""One pass over every device's readings, and their decoding."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import numpy as np

from coldaisle.firmware_bridge import codec
from coldaisle.firmware_bridge.blocks import Block
from coldaisle.firmware_bridge.channel import Unit, by_channel, connect
from coldaisle.firmware_bridge.layout import Group, Layout
from coldaisle.firmware_bridge.points import FLAGS, READINGS, Quality
from coldaisle.firmware_bridge.wire import DEVICE_FAILURE, ILLEGAL_ADDRESS, ILLEGAL_VALUE, NoReply, Refused

Report = Callable[[str, int, str], None]  # kind, AHU, message

LONGEST_REST = 8  # a silent unit is left alone for up to this many times as long as asking it took


class Scan:
    """What one group's devices said in the latest pass: `words` and their `status`, [devices, image columns]."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.columns = {name: group.image.columns(point.shown) for name, point in group.profile.points.items()}
        self.words = np.zeros((len(group.devices), group.image.width), np.uint16)
        self.status = np.full(self.words.shape, Quality.NO_REPLY, np.uint8)
        self.time = np.full(len(group.devices), np.nan)
        self.refusals: dict[tuple[int, int], Refused] = {}  # by row and column

    def clear(self) -> None:
        self.status.fill(Quality.NO_REPLY)
        self.time.fill(np.nan)
        self.refusals.clear()

    def signal(self, name: str, rows: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Values and quality, [devices, sensors]. A flag's value is 0 or 1."""
        point, columns = self.group.profile.points[name], self.columns[name]
        status = self.status[rows, columns[:, 0]]
        if name in FLAGS:
            return np.where(status, np.nan, codec.decode_flag(name, point, self.words[rows, columns[:, 0]])), status
        values, quality = codec.decode(point, self.words[rows, columns])
        return np.where(status, np.nan, values), np.maximum(quality, status)

    def flag(self, name: str, default: bool) -> np.ndarray:
        """bool [devices]: a flag, or `default` where it is not mapped or was not read."""
        if name not in self.columns:
            return np.full(len(self.words), default)
        values = self.signal(name)[0][:, 0]
        return values != 0 if default else values == 1

    def state_known(self) -> np.ndarray:
        """bool [devices]: whether its commands and flags were all read."""
        columns = [columns[0, 0] for name, columns in self.columns.items() if name not in READINGS]
        return np.all(self.status[:, columns] == 0, axis=1)

    def states(self) -> list[list[bool]]:
        """For each device: whether its state is known, and whether it is enabled, running and tripped."""
        flags = self.flag("enable", True), self.flag("running", True), self.flag("fault", False)
        return np.stack([self.state_known(), *flags], axis=1).tolist()


@dataclass
class Health:
    """A unit's run of silent passes, and when it is next worth asking."""

    failures: int = 0
    due: float = -math.inf
    cause: str = "not asked, since others on its line were silent"


class Poller:
    """Reads all devices, each channel at once. A silent device costs one timeout, and less often as it stays silent.

    A channel gives up on a pass once silent devices have cost it `patience` seconds and more than one timeout.
    """

    def __init__(self, layout: Layout, report: Report, patience: float = math.inf) -> None:
        self.layout = layout
        self.units = connect(layout)
        self.scans = {group: Scan(group) for group in layout.all_groups}
        self.health = {unit: Health() for unit in self.units}
        self._queues = by_channel(self.units)
        self._report, self._patience = report, patience

    async def poll(self) -> None:
        for scan in self.scans.values():
            scan.clear()
        await asyncio.gather(*map(self._poll_channel, self._queues))

    def signals(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The latest pass as values and quality by signal, [M, sensors]."""
        shapes = {name: (self.layout.ahus, count) for name, count in self.layout.sensors.items()}
        values = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
        quality = {name: np.full(shape, Quality.ABSENT, np.uint8) for name, shape in shapes.items()}
        for group in self.layout.groups:
            for name, slots in group.slots.items():
                where = group.ahus[:, None], slots
                values[name][where], quality[name][where] = self.scans[group].signal(name)
        return values, quality

    def why_silent(self) -> str:
        """The message for a floor where nothing answers."""
        first = self.units[0]
        endpoint = first.device.endpoint
        if endpoint.transport == "rtu":
            remedy = "Check serial_port, baud, parity, stop_bits, the unit ids and the wiring"
        else:
            remedy = "Check host, port and the unit ids, or start the twin with `coldaisle serve`"
        return f"no Modbus device answers at {endpoint}: {self.health[first].cause}. {remedy}"

    def close(self) -> None:
        for queue in self._queues:
            queue[0].channel.close()

    async def _poll_channel(self, queue: list[Unit]) -> None:
        wasted, retrying = 0.0, True
        for unit in sorted(queue, key=lambda unit: self.health[unit].due):  # those that answered last time go first
            health, timeout, start = self.health[unit], unit.group.profile.timeout, monotonic()
            if start < health.due or (health.failures and not retrying):
                continue
            try:
                for block in unit.group.image.blocks:
                    await self._read(unit, block)
            except NoReply as error:
                cost = monotonic() - start
                self._failed(unit, str(error), cost)
                wasted += cost
                retrying = health.failures == 1 or cost < timeout / 2
                if wasted > max(self._patience, 2 * timeout + unit.device.endpoint.quiet):
                    return
            else:
                if health.failures:
                    self._report("link_back", unit.device.ahu, f"{unit.device} answers again")
                    self.health[unit] = Health()

    def _failed(self, unit: Unit, cause: str, cost: float) -> None:
        health = self.health[unit]
        if not health.failures:
            self._report("link_lost", unit.device.ahu, f"{unit.device}: {cause}")
        health.due = monotonic() + cost * min(2 * health.failures, LONGEST_REST)
        health.failures += 1
        health.cause = cause

    async def _read(self, unit: Unit, block: Block) -> None:
        scan = self.scans[unit.group]
        try:
            scan.words[unit.row, block.columns] = await unit.ask(block.request)
            scan.status[unit.row, block.columns] = 0
        except Refused as refusal:
            scan.status[unit.row, block.columns] = Quality.REFUSED
            values = unit.group.image.values_in(block)
            scan.refusals |= {(unit.row, value.column): refusal for value in values}
            if refusal.code in (ILLEGAL_ADDRESS, ILLEGAL_VALUE, DEVICE_FAILURE) and len(values) > 1:
                for value in values:  # one bad point must not hide its neighbours
                    await self._read(unit, value)
        scan.time[unit.row] = time.time()
