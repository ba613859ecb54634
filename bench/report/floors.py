"""Sections about runs of a floor: KPIs, heat maps and the floor paper's histograms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coldaisle.bench.report import charts
from coldaisle.bench.report.page import Block, Plot, Section, Table, Tiles, cell
from coldaisle.bench.report.signals import TITLES, Runs, having
from coldaisle.bench.report.thinning import extremes, finite
from coldaisle.controllers.closed_loop import FEEDBACK
from coldaisle.hil.plant import check_floor
from coldaisle.hil.site import Site
from coldaisle.identify.arx import FLOOR_SIGNALS
from coldaisle.traces import Source, Trace
from coldaisle.traces.kpis import Kpis, kpis

Labels = Mapping[str, tuple[str, str]]  # a KPI's label and format, by field
Sites = Mapping[str, Site]

HEADLINES = ("in_band", "max_cat", "min_dp", "fan_kwh", "cost")
MAP_STRETCHES, MAP_ROWS = 700, 100  # fewer than a wide plot has pixels, so that every cell shows
ALL_MAP_CELLS = 160_000
SPELLINGS = {"kwh": "kWh", "kw": "kW", "cat": "CAT", "dp": "DP", "it": "IT", "pue": "PUE"}
SOURCES = {
    Source.FALLBACK: "PID, after a failed solve",
    Source.LOCAL: "Local control or an operator",
    Source.UNMANAGED: "Outside the pilot group",
}


class Held(NamedTuple):
    """A signal that control holds at a target."""

    name: str
    error_unit: str


HELD = (Held("cat", "K"), Held("dp", "Pa"))


def is_floor(trace: Trace) -> bool:
    return all(np.ndim(trace.signals.get(held.name, 0)) == 2 for held in HELD)


def figures_of(runs: Runs, sites: Sites) -> dict[str, Kpis]:
    """The KPIs of each run that has the commands to judge."""
    for run, trace in runs.items():
        check_floor(trace, sites[run].ahus)
    commanded = having(having(runs, "fan_command"), "valve_command")
    return {run: kpis(_per_ahu(trace), sites[run].targets, sites[run].costs) for run, trace in commanded.items()}


def _per_ahu(trace: Trace) -> Trace:
    """An AHU's signal that was logged in one column applies to every AHU."""
    shape, signals = trace.signals["cat"].shape, trace.signals
    common = [name for name in (*FLOOR_SIGNALS, *FEEDBACK, "source") if name in signals and signals[name].ndim == 1]
    return replace(trace, signals=signals | {name: np.broadcast_to(signals[name][:, None], shape) for name in common})


def kpi_section(runs: Runs, sites: Sites, labels: Labels) -> Section:
    """Every field of `Kpis` that some run has a value for, and who commanded the AHUs."""
    figures = figures_of(runs, sites)
    if not figures:
        return Section("Figures", ["There are no KPIs, since they need the fan and valve commands."])
    rows = {}
    for key in dict.fromkeys([*(key for key in labels if key in Kpis._fields), *Kpis._fields]):
        label, style = labelled(key, labels)
        values = [getattr(run, key) for run in figures.values()]
        if any(map(math.isfinite, values)):
            shown = [(style.format(x) if style else cell(x)) if math.isfinite(x) else None for x in values]
            rows[key] = [label, *shown]
    tiles = Tiles({str(rows[key][0]): rows[key][1] for key in HEADLINES if key in rows})
    blocks: list[Block] = [tiles]
    if len(runs) > 1:
        blocks.insert(0, f"The headline figures are those of {next(iter(figures))}.")
    columns, listed = ["", *figures], list(rows.values())
    halves = [listed] if len(columns) > 3 else [listed[: (len(listed) + 1) // 2], listed[(len(listed) + 1) // 2 :]]
    return Section("Figures", [*blocks, *(Table(columns, half) for half in halves), *_commanders(runs)])


def labelled(kpi: str, labels: Labels) -> tuple[str, str]:
    return labels.get(kpi, (_spelt(kpi), ""))


def _spelt(name: str) -> str:
    """A field's name as words."""
    words = " ".join(SPELLINGS.get(word, word) for word in name.split("_"))
    return words[0].upper() + words[1:]


def _commanders(runs: Runs) -> list[Table]:
    """Shown only if something other than the controller ever commanded."""
    sources = {run: trace.signals["source"] for run, trace in having(runs, "source").items()}
    shares = {source: [np.mean(x == source) for x in sources.values()] for source in Source}
    rows = [
        [SOURCES.get(source, _spelt(source.name.lower())), *(f"{100 * x:.4g}%" for x in share)]
        for source, share in shares.items()
        if any(share)
    ]
    overruled = any(any(share) for source, share in shares.items() if source != Source.CONTROLLER)
    return [Table(["", *sources], rows, "Who commanded, as a share of AHU-steps")] if overruled else []


def map_section(runs: Runs, sites: Sites) -> Section:
    """The floor from above, and each AHU through time. All runs share each colour scale."""
    plans, histories = [], []
    for name, unit in HELD:
        errors = _errors(runs, sites, name)
        bands = [getattr(sites[run].targets, f"{name}_band") for run in errors]
        reach = max([2 * band for band in bands] + [float(np.nanmax(abs(x))) for x in errors.values()], default=0)
        for run, error in errors.items():
            suffix = f", {run}" if len(runs) > 1 else ""
            if name == "cat":
                plans.append(_plan(f"Each zone's hottest CAT{suffix}", error, sites[run], reach, len(runs) == 1))
            title = f"{name.upper()} minus its target{suffix}"
            histories.append(_history(title, runs[run].time, error, unit, reach, len(runs)))
    note = "A cell that stands for several rows or AHUs shows the one farthest from the target. Grey has no reading."
    return Section("Floor", [*plans, *histories, note])


def _plan(title: str, error: np.ndarray, site: Site, reach: float, wide: bool) -> Plot:
    aisle, end = site.layout.places()
    depth = site.layout.counts.max(0)
    place = np.arange(site.ahus) - np.searchsorted(2 * aisle + end, 2 * aisle + end)  # among those at its end
    cells, numbers = np.full((2, depth.sum(), site.layout.aisles), np.nan)
    cells[end * depth[0] + place, aisle] = site.targets.cat + np.fmax.reduce(error)
    numbers[end * depth[0] + place, aisle] = 1 + np.arange(site.ahus)
    rows = [side + f" {k + 1}" * int(n > 1) for side, n in zip(("Near", "Far"), depth, strict=True) for k in range(n)]
    span = site.targets.cat - reach, site.targets.cat + reach
    plot = charts.heat_map(cells, 1 + np.arange(site.layout.aisles), rows, ("Aisle", "End", "°C"), span)
    hover = "AHU %{customdata}<br>%{z:.2f} °C<extra></extra>"
    plot.update_traces(xgap=2, ygap=2, customdata=numbers, hovertemplate=hover)
    plot.update_xaxes(dtick=math.ceil(site.layout.aisles / 12))
    if site.layout.aisles <= (24 if wide else 10):
        plot.update_traces(texttemplate="%{z:.1f}")
    return Plot(title, plot.update_layout(height=150 + 15 * len(rows), plot_bgcolor="white"), wide)


def _history(title: str, time: np.ndarray, error: np.ndarray, unit: str, reach: float, runs: int) -> Plot:
    stretches = min(MAP_STRETCHES // min(runs, 2), ALL_MAP_CELLS // (len(HELD) * runs * min(error.shape[1], MAP_ROWS)))
    times, first_ahus, cells = extremes(time, error, stretches, MAP_ROWS)
    x, axis = (charts.dates(times), "") if runs == 1 else ((times - time[0]) / 3600, "Hours from the start")
    plot = charts.heat_map(cells, x, 1 + first_ahus, (axis, "AHU", unit), (-reach, reach))
    plot.update_yaxes(dtick=math.ceil(error.shape[1] / 8))
    return Plot(title, plot.update_xaxes(type="date" if runs == 1 else "linear"), wide=runs == 1)


def histogram_section(runs: Runs, sites: Sites) -> Section:
    """The errors that control left, and the conditions under which it ran."""
    targets, blocks = next(iter(sites.values())).targets, list[Block]()
    for name, unit in HELD:
        band = getattr(targets, f"{name}_band")
        errors = dict.fromkeys(runs, np.zeros(0)) | _errors(runs, sites, name)
        blocks.append(Plot(f"{name.upper()} minus its target", charts.histograms(errors, unit, (-band, band))))
    for name, unit in (("ewt", "°C"), ("load", "kW")):
        if having(runs, name):
            values = {run: trace.signals.get(name, np.zeros(0)) for run, trace in runs.items()}
            blocks.append(Plot(TITLES[name], charts.histograms(values, unit)))
    note = "Every reading of every AHU. The green band counts as on target."
    note += " Runs compare fairly only if they met like water and load." * (len(runs) > 1)
    return Section("Distributions", [note, *blocks])


def guides(site: Site) -> dict[str, dict[str, float]]:
    """The levels to mark on trends."""
    levels = site.targets.model_dump()
    return {name: {"target": levels[name], "limit": levels[f"{name}_limit"]} for name, _ in HELD}


def _errors(runs: Runs, sites: Sites, name: str) -> dict[str, np.ndarray]:
    seen = having(runs, name)
    return {run: finite(trace.signals[name]) - getattr(sites[run].targets, name) for run, trace in seen.items()}
