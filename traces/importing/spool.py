"""Readings parked on disk, so that a log can be read by rows and written by columns in little memory."""

import io
import tempfile
from array import array
from pathlib import Path
from typing import cast

import numpy as np

FILES = 32
ARRAYS_IN_TURN = 64
PAGE_BYTES = 2**20  # the system caches large, aligned writes several times as fast as small ones


class _Scratch:
    """A temporary file that is written in whole pages, then read, and deleted when its last user leaves."""

    def __init__(self, folder: Path) -> None:
        self.users = self.size = 0
        self._raw = cast(io.FileIO, tempfile.TemporaryFile(dir=folder, buffering=0))  # noqa: SIM115
        self._writer = io.BufferedWriter(self._raw, PAGE_BYTES)

    def append(self, data: memoryview) -> None:
        room = -self.size % PAGE_BYTES
        self._writer.write(data[:room])
        if len(data) > room:
            self._writer.flush()
            self._writer.write(data[room:])
        self.size += len(data)

    def read(self, place: int, into: np.ndarray) -> None:
        self._writer.flush()
        self._raw.seek(place)
        self._raw.readinto(into.data)

    def close(self) -> None:
        self._raw.close()


class Spool:
    """Scratch files in `folder`. Neighbouring arrays share one, which is deleted once they have all been released.

    The scratch space thus shrinks while the trace grows, and an import needs little more disk than its trace.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: list[_Scratch] = []
        self._arrays = 0

    def join(self) -> _Scratch:
        """The file for one more array."""
        number = self._arrays // ARRAYS_IN_TURN % FILES
        self._arrays += 1
        if number == len(self._files):
            self._files.append(_Scratch(self.folder))
        self._files[number].users += 1
        return self._files[number]

    def close(self) -> None:
        for file in self._files:
            file.close()


class Spooled:
    """An array that grows in pieces on a spool. All arrays are complete before the first is loaded."""

    def __init__(self, spool: Spool, dtype: type) -> None:
        self._file, self._dtype = spool.join(), dtype
        self._pieces = array("q")  # for each piece: its place in the file, its first index and its length

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def put(self, start: int, values: np.ndarray) -> None:
        """Set the elements from `start` on."""
        self._pieces.extend((self._file.size, start, len(values)))
        self._file.append(np.ascontiguousarray(values, self._dtype).view(np.uint8).data)

    def load(self, length: int) -> np.ndarray:
        """The whole array, 0 where nothing was put."""
        values: np.ndarray = np.zeros(length, self._dtype)
        pieces = iter(self._pieces)
        for place, start, count in zip(pieces, pieces, pieces, strict=True):
            self._file.read(place, values[start : start + count])
        return values

    def release(self) -> None:
        """Give up its space. It cannot be loaded again."""
        self._file.users -= 1
        if not self._file.users:
            self._file.close()
