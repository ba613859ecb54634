"""Which AHUs an operator has taken back. Holds outlast our restarts, until someone releases them."""

from datetime import datetime

import numpy as np
from numpy.typing import ArrayLike

from coldaisle.hil.stopping.addresses import Address, Matcher, Resolver
from coldaisle.hil.stopping.folders import listed
from coldaisle.hil.stopping.marks import Mark, Marks
from coldaisle.traces import RunError


class Holds:
    """A hold belongs to an AHU's devices, so it is found from any site file, whatever number that gives the AHU.

    `devices` are resolved addresses of one unit each, and `owners` their AHUs from 0. `site` is for hints.
    """

    def __init__(
        self, marks: Marks, resolver: Resolver, devices: list[Address], owners: list[int], ahus: int, site: str
    ) -> None:
        self.site = site
        self._marks, self._devices, self._owners, self._ahus = marks, devices, np.array(owners, int), ahus
        self._match = Matcher(devices, resolver)
        self._version = -1
        self._entries: list[tuple[int, str, int, Mark]] = []  # the AHU, then as `Marks.standing`
        self._held = np.zeros(ahus, bool)

    def held(self) -> np.ndarray:
        """bool [ahu], with what other processes have held and released. Cheap enough for every step."""
        if (version := self._marks.refresh()) != self._version:
            self._version = version
            self._entries = [
                (int(self._owners[device]), name, n, mark)
                for name, n, mark in self._marks.standing("hold")
                for device in self._match(mark.addresses[n])
            ]
            self._held = np.isin(np.arange(self._ahus), [entry[0] for entry in self._entries])
        return self._held.copy()

    def since(self) -> dict[int, datetime]:
        """When each held AHU, counted from 0, was taken back."""
        self.held()
        return dict(sorted((ahu, mark.time) for ahu, _, _, mark in self._entries))

    def hold(self, mask: ArrayLike) -> None:
        """Remember these AHUs, bool [ahu]. Those that are held already cost nothing."""
        new = np.asarray(mask, bool) & ~self.held()
        devices = [self._devices[n] for n in np.flatnonzero(new[self._owners])]
        if devices and not self._marks.add("hold", Mark(reason="taken back by an operator", addresses=devices)):
            raise self._unsaved("an operator's take-back")

    def release(self, mask: ArrayLike) -> None:
        """Forget these AHUs, bool [ahu]. Those that are not held cost nothing."""
        freed = np.asarray(mask, bool) & self.held()
        if freed.any() and not self._marks.release((name, n) for ahu, name, n, _ in self._entries if freed[ahu]):
            raise self._unsaved("the release")

    def _unsaved(self, what: str) -> RunError:
        return RunError(f"{what} cannot be saved in {listed(self._marks.folders)}; check the space and permissions")
