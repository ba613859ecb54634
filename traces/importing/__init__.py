"""Trend exports to traces."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from coldaisle.traces.store import write_trace
from coldaisle.traces.trace import Trace
from coldaisle.traces.units import conversion


def import_trends(files: Iterable[str | Path], out: str | Path, *, force: bool = False) -> None:
    """Import one wide CSV whose first column is dates or elapsed seconds."""
    (path,) = files
    table = pd.read_csv(path)
    stamps = table.pop(table.columns[0])
    if stamps.dtype.kind != "f":
        stamps = (pd.to_datetime(stamps, format="mixed") - pd.Timestamp(0)).dt.total_seconds()
    signals, units, sources = {}, {}, {}
    for column in table:
        label, _, unit = str(column).removesuffix(")").partition("(")
        scale, offset, unit = conversion(unit) or (1, 0, unit)
        name = re.sub(r"\W+", "_", label.lower()).strip("_")
        signals[name] = table[column].to_numpy(float) * scale + offset
        units[name], sources[name] = unit, str(column).strip()
    write_trace(Trace(stamps.to_numpy(float), signals, units, sources), out, force=force)
