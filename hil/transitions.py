"""Flags that are followed from step to step: how long each has held, and an event for each change."""

import numpy as np

from coldaisle.traces import Event

PATIENCE = 3  # steps in a row, both for entering a safe state that is not urgent and for leaving any


class Transitions:
    """The events of a live run, until the loop drains them into its trace."""

    def __init__(self) -> None:
        self.flags: dict[str, np.ndarray] = {}
        self._runs: dict[str, np.ndarray] = {}
        self._events: list[tuple[str, int, str]] = []

    def log(self, kind: str, message: str, ahu: int = -1) -> None:
        self._events.append((kind, ahu, message))

    def note(self, kind: str, flag: np.ndarray, on: str, off: str) -> None:
        """Log each change of a flag: once for the floor if every AHU changed alike."""
        changed = flag != self.flags.get(kind, False)
        self.flags[kind] = flag
        for mask, name, message in ((changed & flag, kind, on), (changed & ~flag, f"{kind}_end", off)):
            self._events += [(name, int(ahu), message) for ahu in ([-1] if mask.all() else np.flatnonzero(mask))]

    def in_a_row(self, name: str, flag: np.ndarray) -> np.ndarray:
        """For how many calls in a row, this one included, the flag has been on."""
        self._runs[name] = np.where(flag, self._runs.get(name, 0) + 1, 0)
        return self._runs[name]

    def drain(self, time: float) -> list[Event]:
        """The events since the last call."""
        events, self._events = self._events, []
        return [Event(time, *event) for event in events]
