"""What keeps a run from writing, or ends it: another writer, a latched stop, or a signal."""

import hashlib
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import site_data_path

from coldaisle.firmware_bridge import ModbusConfig
from coldaisle.hil.addresses import Address, Resolver
from coldaisle.hil.holds import Holds
from coldaisle.hil.marks import Marks
from coldaisle.traces import RunError

STOP_SECONDS = 30


def _lock(path: Path) -> BaseFileLock:
    return FileLock(path.with_suffix(".lock"), timeout=0, mode=0o666)


def _is_free(lock: BaseFileLock, seconds: float) -> bool:
    with suppress(Timeout), lock.acquire(seconds):
        return True
    return False


class Stopped(RunError):
    """A run was told to end early."""


class Interlock:
    """Locks and latches belong to the addresses of a site's devices, so copies of a site file share them.

    They are files in a folder that all of the machine's users share; `COLDAISLE_STATE` moves it.
    """

    def __init__(self, modbus: ModbusConfig, ahus: int) -> None:
        default = site_data_path("coldaisle") if os.name == "nt" else "/var/tmp/coldaisle"
        folder = Path(os.environ.get("COLDAISLE_STATE", default))
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        links = sorted({device.rpartition("/")[0] for device in modbus.identity(ahus)})
        self._paths = {link: folder / hashlib.sha256(link.encode()).hexdigest()[:24] for link in links}
        marks = Marks()
        marks.refresh()
        resolver = Resolver(marks.hosts())
        units = [device for group in modbus.layout(ahus).groups if group.profile.commands for device in group.devices]
        devices = resolver.resolved([Address.of(unit.endpoint, [unit.unit_id]) for unit in units])
        self.holds = Holds(marks, resolver, devices, [unit.ahu for unit in units], ahus)

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """Hold the site. The operating system lets go when the process ends, however it ends."""
        with ExitStack() as held:
            for link, path in self._paths.items():
                try:
                    held.enter_context(_lock(path))
                except Timeout:
                    raise RunError(f"another coldaisle is writing to {link}; stop it, or run without --write") from None
            self.check()
            yield

    def check(self) -> None:
        """Raise `Stopped` if the stop is latched."""
        for path in self._paths.values():
            with suppress(FileNotFoundError):
                reason = path.with_suffix(".stop").read_text(encoding="utf-8")
                raise Stopped(f"the site is stopped ({reason}); when it is safe, run `coldaisle stop SITE --reset`")

    def latch(self, reason: str) -> None:
        for path in self._paths.values():
            with suppress(FileExistsError), path.with_suffix(".stop").open("x", encoding="utf-8") as file:
                file.write(reason)

    def stop(self, reason: str) -> bool:
        """Latch the stop, and wait for a run that is writing to hand back. Returns whether there was one."""
        self.latch(reason)
        locks = [_lock(path) for path in self._paths.values()]
        busy = [lock for lock in locks if not _is_free(lock, 0)]
        if not all(_is_free(lock, STOP_SECONDS) for lock in busy):
            raise RunError(f"the stop is latched, but a run has not ended after {STOP_SECONDS} s; kill its process")
        return bool(busy)

    def reset(self) -> None:
        for path in self._paths.values():
            path.with_suffix(".stop").unlink(missing_ok=True)


class Signals:
    """Within this context Ctrl-C, SIGTERM and SIGHUP end a run at its next `check`, so never inside a write.

    A third signal interrupts at once, in case a controller hangs.
    """

    def __init__(self) -> None:
        self._received: list[str] = []

    def __enter__(self) -> "Signals":
        names = (
            ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if threading.current_thread() is threading.main_thread() else ()
        )
        numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
        # Under nohup a hang-up is ignored, and stays so.
        numbers = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
        self._former = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._former.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._received:
            raise Stopped(f"interrupted by {self._received[0]}")

    def _receive(self, number: int, frame: object) -> None:
        self._received.append(signal.Signals(number).name)
        if len(self._received) == 3:
            raise KeyboardInterrupt
