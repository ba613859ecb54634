"""Readings parked on disk, so that a log can be read by rows and written by columns in little memory."""

import os
from array import array
from typing import BinaryIO

import numpy as np


class Spooled:
    """An array that grows in pieces within a scratch file that it shares with others."""

    def __init__(self, file: BinaryIO, dtype: type) -> None:
        self._file, self._dtype = file, dtype
        self._pieces = array("q")  # for each piece: its place in the file, its first index and its length

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def put(self, start: int, values: np.ndarray) -> None:
        """Set the elements from `start` on."""
        self._pieces.extend((self._file.seek(0, os.SEEK_END), start, len(values)))
        self._file.write(np.ascontiguousarray(values, self._dtype).data)

    def load(self, length: int) -> np.ndarray:
        """The whole array, 0 where nothing was put."""
        values: np.ndarray = np.zeros(length, self._dtype)
        pieces = iter(self._pieces)
        for place, start, count in zip(pieces, pieces, pieces, strict=True):
            self._file.seek(place)
            self._file.readinto(values[start : start + count])  # type: ignore[attr-defined]
        return values
