"""Traces on disk, in HDF5. docs/formats.md gives the layout."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from coldaisle.traces.errors import InputError, RunError
from coldaisle.traces.files import claim, create_hdf5, open_hdf5, reading, replacing
from coldaisle.traces.keeping import Keeper
from coldaisle.traces.stored import stored_trace
from coldaisle.traces.trace import FLOOR_UNITS, Event, Trace

MAX_BYTES_IN_MEMORY = 8_000_000_000
RESERVE_BYTES = 8_000_000
CHUNK_VALUES = 4096
# Fixed-length text keeps events out of HDF5's global heap, which a crash can leave half written.
EVENT = np.dtype([("time", "f8"), ("kind", "S24"), ("ahu", "i4"), ("message", "S240")])
_warn = logging.getLogger(__name__).warning


class TraceWriter:
    """Appends rows to a trace and flushes each call, so a reader or a crash sees all but the last.

    A trace that is deleted meanwhile is saved again, whole, with an event that says so. If another file has taken
    its name it is saved beside that, and `close` raises `RunError`, since the trace is not where it was asked for.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        units: Mapping[str, str] = FLOOR_UNITS,
        sources: Mapping[str, str] | None = None,
        site: str = "",
        seed: int = 0,
        force: bool = False,
    ) -> None:
        self.path = claim(path, force)
        self._units, self._sources = units, sources or {}
        self.path.unlink(missing_ok=True)  # a monitor may still hold the old file open
        self._file = create_hdf5(self.path, "trace")
        self._file.attrs.update(site=site, seed=seed)
        _growing(self._file, "time", np.zeros(0)).attrs["units"] = "s since 1970-01-01 UTC"
        self._file.create_dataset("events", (0,), EVENT, maxshape=(None,), chunks=(32,))
        self._file.create_group("signals", track_order=True)
        self._signals: dict[str, h5py.Dataset] = {}
        self._find_datasets()
        self._file.flush()
        self._keeper = Keeper(self.path)
        self._asked_for = self._keeper.path

    def _find_datasets(self) -> None:
        self._time, self._events, self._group = (self._file[name] for name in ("time", "events", "signals"))
        self._signals = {name: self._group[name] for name in self._signals}

    def append(self, time: np.ndarray, signals: Mapping[str, np.ndarray], events: Iterable[Event] = ()) -> None:
        """Add rows. A signal keeps the float type of its first rows, and is NaN in rows that do not give it.

        Raises `OSError`, with the file still whole, when the disk is about to fill.
        """
        self._rescue(time)
        self._check_room(sum(x.nbytes for x in signals.values()))
        self._keeper.writing()
        start, stop = len(self._time), len(self._time) + len(time)
        for name in [name for name in signals if name not in self._signals]:
            self._signals[name] = self._described(name, _growing(self._group, name, signals[name]))
        for name, dataset in self._signals.items():
            dataset.resize(stop, axis=0)
            if name in signals:
                dataset[start:stop] = signals[name]
        _extend(self._time, time)
        self._log(events)

    def _log(self, events: Iterable[Event]) -> None:
        _extend(self._events, np.array([(e.time, e.kind.encode(), e.ahu, e.message.encode()) for e in events], EVENT))
        self._file.flush()
        self._keeper.wrote()

    def _rescue(self, coming: np.ndarray) -> None:
        """Save the trace again if it has lost its name. `coming` are the times of the rows that are to follow."""
        if not self._keeper.lost():
            return
        self._file.flush()
        former = self._keeper.path
        self._keeper.save_again()
        self._file.close()
        self._file = h5py.File(self._keeper.path, "r+", locking=False)
        self._find_datasets()
        if self._keeper.path == former:
            news = "the trace was deleted or moved, and has been saved again whole"
        else:
            self.path = self._keeper.path
            news = f"the trace was replaced by another file, and has been saved again whole as {self.path.name}"
        _warn("warning: %s: %s", former, news)
        self._log([Event(float([*coming[:1], *self._time[-1:], 0][0]), "trace", -1, news)])

    def fill(self, name: str, values: np.ndarray, ahu: int | None = None, ahus: int = 0) -> None:
        """Store a signal for all rows at once, after the last `append`: all of it, or column `ahu` of `ahus`.

        This is for writers that have one signal in memory at a time. Columns that are never filled are NaN.
        """
        self._check_room(values.nbytes)
        self._keeper.writing()
        if ahu is None:
            self._described(name, self._group.create_dataset(name, data=values))
            return
        if name not in self._group:
            shape, chunks = (len(values), ahus), (min(len(values), CHUNK_VALUES), 1)
            self._described(name, self._group.create_dataset(name, shape, "f8", chunks=chunks, fillvalue=np.nan))
        self._group[name][:, ahu] = values

    def annotate(self, name: str, key: str, text: str) -> None:
        """Give a signal that has been stored one more attribute."""
        if name in self._group:
            self._keeper.writing()
            self._group[name].attrs[key] = text

    def _check_room(self, size: int) -> None:
        if shutil.disk_usage(self._keeper.path.parent).free < RESERVE_BYTES + size:
            raise OSError(28, "the disk is full", str(self.path))

    def _described(self, name: str, dataset: h5py.Dataset) -> h5py.Dataset:
        dataset.attrs["units"] = self._units.get(name, "")
        if name in self._sources:
            dataset.attrs["source"] = self._sources[name]
        return dataset

    def close(self) -> None:
        """Finish the trace, and wait until it is on the disk."""
        if not self._file:
            return
        with closing(self._keeper):
            try:
                self._rescue(np.zeros(0))
            finally:
                self._file.close()
        if self._keeper.path != self._asked_for:
            raise RunError(f"{self._asked_for}: was replaced by another file during the run; the trace is {self.path}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close()
        except (RunError, OSError) as fault:
            if error is None:
                raise
            if str(fault) != str(error):  # what ended the run, such as an alarm, must reach the caller
                _warn("warning: %s", fault)


def _growing(group: h5py.Group, name: str, like: np.ndarray) -> h5py.Dataset:
    width = like.shape[1:]
    rows = max(16, CHUNK_VALUES // int(np.prod(width)))
    dtype = np.float64 if like.dtype == np.float64 else np.float32
    return group.create_dataset(
        name, (0, *width), dtype, maxshape=(None, *width), chunks=(rows, *width), fillvalue=np.nan
    )


def _extend(dataset: h5py.Dataset, rows: np.ndarray) -> None:
    if len(rows):
        dataset.resize(len(dataset) + len(rows), axis=0)
        dataset[-len(rows) :] = rows


def write_trace(trace: Trace, path: str | Path, *, force: bool = False) -> None:
    """Save a whole trace. An existing file is replaced only with `force`, and only once the new one is complete."""
    with (
        replacing(path, force) as scratch,
        TraceWriter(scratch, units=trace.units, sources=trace.sources, site=trace.site, seed=trace.seed) as writer,
    ):
        writer.append(trace.time, trace.signals, trace.events)


def read_trace(path: str | Path, names: Iterable[str] | None = None, rows: slice = slice(None)) -> Trace:
    """Load a trace, finished or still growing: all of it, or only some signals (by name or source) or rows."""
    with open_trace(path) as stored:
        wanted = list(stored.signals) if names is None else [stored.find(name) for name in names]
        window = slice(*rows.indices(len(stored.time)))
        time = stored.time[window]
        size = sum(stored.signals[name].nbytes for name in wanted) * len(time) / max(len(stored.time), 1)
        if size > MAX_BYTES_IN_MEMORY:
            raise InputError(
                f"{path}: {size / 1e9:.0f} GB of signals is over the limit of {MAX_BYTES_IN_MEMORY // 10**9} GB; "
                "use a shorter span or fewer signals"
            )
        signals = {name: stored.signals[name][window] for name in wanted}
        return replace(stored, time=time, signals=signals)


@contextmanager
def open_trace(path: str | Path) -> Iterator[Trace]:
    """A trace whose signals stay on disk until they are sliced, so that memory stays flat."""
    # The caller's own faults are not the file's, which has been checked; it can now fail only to be read.
    with open_hdf5(path, "trace", faults=(OSError,)) as file:
        with reading(path):
            trace = stored_trace(file, str(path))
        yield trace
