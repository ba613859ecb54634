"""Trend exports from building-management systems to traces, and traces to CSV. docs/importing.md is the manual.

A table (`tables`) is first looked at (`layout`, `roles`), then read once, in blocks, into a scratch file (`reading`).
Once all of its stamps are known they become UTC (`clock`, `stamps`). Each point is then joined across files
(`gathering`), loaded on its own, converted (`points`), put on the trace's times (`sampling`, `resample`) and written
where the map says (`signals`, `writing`).
"""

from coldaisle.traces.importing.exporting import export_csv
from coldaisle.traces.importing.pipeline import import_trends
from coldaisle.traces.importing.report import Dropped, ImportReport, PointReport, TableReport

__all__ = ["Dropped", "ImportReport", "PointReport", "TableReport", "export_csv", "import_trends"]
