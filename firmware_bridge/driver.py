"""Commanding one device: take-over, writes, watchdog feeding and hand-back."""

import asyncio
import math
from collections.abc import Sequence
from time import monotonic

from coldaisle.firmware_bridge import codec
from coldaisle.firmware_bridge.blocks import Request, writes
from coldaisle.firmware_bridge.budget import FEEDS_PER_WATCHDOG
from coldaisle.firmware_bridge.channel import Unit
from coldaisle.firmware_bridge.poller import Report
from coldaisle.firmware_bridge.preflight import Unsafe, preflight
from coldaisle.firmware_bridge.wire import LinkError

Words = dict[str, Sequence[int]]  # by point

START_TIMEOUT = 5.0  # seconds for a status flag to follow a step of a start sequence
STATUS_INTERVAL = 0.02
SHORTEST_LAPSE = 0.5  # wall seconds; an accelerated twin's watchdogs are no finer than its steps


class Driver:
    """The only way to write to a unit.

    `taken` means that it is owed a hand-back, and `following` that it obeys us. Once it is seen not to, or its
    watchdog must have fired, only `take_over` writes to it again. Times are in wall seconds.
    """

    def __init__(self, unit: Unit, report: Report, speed: float, least_cooling: Sequence[float]) -> None:
        self.unit, self.channel, self.ahu = unit, unit.channel, unit.device.ahu
        self.profile = unit.group.profile
        self.taken = self.following = False
        self.answering = self.available = False
        self.wanted_until = -math.inf  # feeding stops then
        self._report, self._speed, self._least_cooling = report, speed, least_cooling
        self._running = False
        self._watchdog = math.inf
        self._checked: tuple[int, int] | None = None
        self._words: Words = {}
        self._fed_at = self._tried_at = -math.inf
        self._complaint = ""
        self._busy = asyncio.Lock()

    def observe(self, known: bool, enabled: bool, running: bool, fault: bool, *, override: bool) -> None:
        """Take in what the latest pass read."""
        self.answering, self._running = known, running
        self.available = known and not override and not fault
        if not (self.following and known):
            return
        causes = {
            "an operator has it": override,
            "it has tripped": fault,
            "its enable was cleared": not enabled,
            "it is not running": not running,
            "its watchdog ran out": not self.profile.hands_back and self._lapsed(),
        }
        if cause := next((cause for cause, holds in causes.items() if holds), None):
            self._lose(cause)
            self.taken = enabled or not self.profile.hands_back

    async def check(self) -> None:
        """Preflight, unless it has passed since the device was last out of touch. Raises `Unsafe` or `LinkError`."""
        if self._checked != self.unit.epoch:
            watchdog = await preflight(self.unit, self._least_cooling)
            self._watchdog = watchdog / self._speed if watchdog and math.isfinite(self._speed) else math.inf
            self._checked = self.unit.epoch

    async def take_over(self, words: Words) -> bool:
        async with self._busy:
            try:
                await self.check()
                self.taken = True  # before the write, whose reply may be lost
                await self._engage(words)
            except (Unsafe, LinkError) as error:
                self.following = False
                return self._complain("take_over_failed", error)
            self._words, self.following, self._running, self._complaint = words, True, True, ""
            self._fed_at = self._tried_at = monotonic()
            return True

    async def write(self, words: Words) -> bool:
        async with self._busy:
            self._words = words
            return await self._refresh()

    @property
    def feed_at(self) -> float:
        """When the watchdog should next be fed. An attempt that failed is followed sooner."""
        if not self.following or (self._lapsed() and not self.answering):
            return math.inf
        interval = self._watchdog / FEEDS_PER_WATCHDOG
        return max(self._fed_at + interval, self._tried_at + interval / 4)

    async def feed(self) -> bool:
        async with self._busy:
            return monotonic() < self.feed_at or await self._refresh()

    async def hand_back(self, safe: Words) -> bool:
        """Return the device to its own control or, if it has none, leave it at `safe`."""
        async with self._busy:
            self.following = False
            try:
                await self._send({"enable": [self.profile.points["enable"].off]} if self.profile.hands_back else safe)
            except LinkError as error:
                return self._complain("hand_back_failed", error)
            self.taken = False
            return True

    async def _engage(self, words: Words) -> None:
        """Enable the device without letting it act on an old command."""
        enable = self.profile.points.get("enable")
        if enable is None:
            await self._send(words)
            return
        starting = not self._running
        if starting:
            for step in self.profile.start:
                await self._send({"enable": [step.write]})
                await asyncio.sleep(step.wait)
                if step.until:
                    await self._await_flag(step.until)
        if len(together := self._requests(words | {"enable": [enable.on]})) == 1:
            await self.unit.ask(together[0])
        else:
            await self._send(words)
            await self._send({"enable": [enable.on]})
            await self._send(words)  # some devices ignore commands until they are enabled
        if starting:
            await self._await_flag("running")

    async def _refresh(self) -> bool:
        """Send the newest command, and with it whatever else feeds the watchdog."""
        if self.following and not self.profile.hands_back and self._lapsed():
            self._lose("its watchdog ran out")
        if not self.following:
            return False
        sent_at = self._tried_at = monotonic()
        words = self._words
        try:
            await self.check()
            if self.profile.fed_by == "enable":
                if self.profile.hands_back and not await self._flag("enable"):
                    self._lose("its enable was cleared")
                    return False
                words = words | {"enable": [self.profile.points["enable"].on]}
            await self._send(words)
        except Unsafe as error:
            self._lose(str(error))
            return False
        except LinkError as error:
            return self._complain("write_failed", error)
        self._fed_at, self._complaint = sent_at, ""
        return True

    def _requests(self, words: Words) -> list[Request]:
        points = self.profile.points
        return writes([(points[name], value) for name, value in words.items()], self.profile.write_functions)

    async def _send(self, words: Words) -> None:
        for request in self._requests(words):
            await self.unit.ask(request)

    async def _flag(self, name: str) -> bool:
        point = self.profile.points[name].shown
        return bool(codec.decode_flag(name, point, await self.unit.fetch(point)).all())

    async def _await_flag(self, name: str) -> None:
        deadline = monotonic() + START_TIMEOUT
        while not await self._flag(name):
            if monotonic() > deadline:
                raise Unsafe(f"it was not {name} within {START_TIMEOUT:g} s; check its interlocks and control source")
            await asyncio.sleep(STATUS_INTERVAL)

    def _lapsed(self) -> bool:
        return monotonic() - self._fed_at > max(self._watchdog, SHORTEST_LAPSE)

    def _lose(self, cause: str) -> None:
        self.following = False
        self._report("control_lost", self.ahu, f"{self.unit.device}: {cause}")

    def _complain(self, kind: str, error: Exception) -> bool:
        """Report a failure, once for a run of the same."""
        if self._complaint != (complaint := f"{kind} {error}"):
            self._complaint = complaint
            self._report(kind, self.ahu, f"{self.unit.device}: {error}")
        return False
