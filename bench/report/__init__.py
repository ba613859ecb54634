"""Reports: self-contained HTML pages, and the pieces that they are built from."""

from coldaisle.bench.report import charts
from coldaisle.bench.report.page import Page, Plot, Section, Table, Tiles
from coldaisle.bench.report.thinning import envelope

__all__ = ["Page", "Plot", "Section", "Table", "Tiles", "charts", "envelope"]
