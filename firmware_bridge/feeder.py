"""Feeding device watchdogs between control steps, for only as long as the controller shows signs of life."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from coldaisle.firmware_bridge.channel import by_channel
from coldaisle.firmware_bridge.driver import Driver

PERIODS_OF_GRACE = 3
LONGEST_NAP = 1.0
SHORTEST_NAP = 0.002


class Feeder:
    """Re-sends each driver's last command for `PERIODS_OF_GRACE` periods after it was given. Times are wall seconds."""

    def __init__(self, drivers: list[Driver], period: float) -> None:
        self._drivers = drivers
        self._queues = by_channel(drivers)
        self._grace = PERIODS_OF_GRACE * period
        self._holds: list[tuple[float, float]] = []  # start and end
        self._news = asyncio.Event()

    def commanded(self, drivers: list[Driver]) -> None:
        until = monotonic() + self._grace
        for driver in drivers:
            driver.wanted_until = until

    def wake(self) -> None:
        """Look again at when feeding is next due. Call it on the loop's thread."""
        self._news.set()

    @contextmanager
    def hold(self, seconds: float, *, renew: bool) -> Iterator[None]:
        """Go on feeding those who are being fed now, for at most `seconds`. With `renew`, grace follows."""
        start = monotonic()
        hold = start, start + seconds
        self._holds.append(hold)
        try:
            yield
        finally:
            if renew and monotonic() <= hold[1]:
                self.commanded([driver for driver in self._drivers if driver.wanted_until >= start])
            self._holds.remove(hold)

    async def run(self) -> None:
        """Feed until cancelled. Each channel has its own task, so a silent device delays only its own line."""
        tasks: dict[int, asyncio.Task[None]] = {}
        while True:
            now = monotonic()
            soonest = now + LONGEST_NAP
            for n, queue in enumerate(self._queues):
                if n in tasks and not tasks[n].done():
                    continue
                due = min((driver.feed_at for driver in queue if self._wanted(driver, now)), default=math.inf)
                if due <= now:
                    tasks[n] = asyncio.create_task(self._feed(queue))
                else:
                    soonest = min(soonest, due)
            self._news.clear()
            await asyncio.sleep(SHORTEST_NAP)
            with suppress(TimeoutError):
                async with asyncio.timeout(soonest - monotonic()):
                    await self._news.wait()

    async def _feed(self, queue: list[Driver]) -> None:
        for driver in queue:
            if self._wanted(driver, monotonic()):
                await driver.feed()
        self.wake()

    def _wanted(self, driver: Driver, now: float) -> bool:
        until = driver.wanted_until
        return now <= until or any(start <= until and now <= end for start, end in tuple(self._holds))
