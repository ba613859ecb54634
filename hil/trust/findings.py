"""What a check has found wrong with an AHU."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A reason to return an AHU to its own control."""

    ahu: int  # from 0
    reason: str
    suspect: tuple[str, ...] = ()  # its signals that control must no longer go by

    def __str__(self) -> str:
        return f"AHU {self.ahu + 1}: {self.reason}"
