"""Sections about runs of a floor: KPIs, heat maps and the floor paper's histograms."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from coldaisle.bench.report import charts
from coldaisle.bench.report.page import Block, Plot, Section, Table, Tiles, cell
from coldaisle.bench.report.signals import TITLES, TREND_POINTS, Runs, having
from coldaisle.bench.report.thinning import envelope, extremes, finite
from coldaisle.hil.dashboard import per_ahu
from coldaisle.hil.plant import check_floor
from coldaisle.hil.site import Site
from coldaisle.traces import Source, Trace
from coldaisle.traces.interventions import KINDS, per_row
from coldaisle.traces.kpis import Kpis, kpis
from coldaisle.traces.terminal import stamp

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
    Source.NO_SAFE_ACTION: "Shield, with no safe action left",
    Source.PROBING: "Controller, exploring again",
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
    return {run: kpis(per_ahu(trace), sites[run].targets, sites[run].costs) for run, trace in commanded.items()}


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


def _named(source: Source) -> str:
    return SOURCES.get(source, _spelt(source.name.lower()))


def _commanders(runs: Runs) -> list[Table]:
    """Shown only if something other than the controller ever commanded."""
    sources = {run: trace.signals["source"] for run, trace in having(runs, "source").items()}
    shares = {source: [np.mean(x == source) for x in sources.values()] for source in Source}
    rows = [[_named(source), *(f"{100 * x:.4g}%" for x in share)] for source, share in shares.items() if any(share)]
    overruled = any(any(share) for source, share in shares.items() if source != Source.CONTROLLER)
    return [Table(["", *sources], rows, "Who commanded, as a share of AHU-steps")] if overruled else []


def intervention_section(runs: Runs) -> Section:
    """How often and when the shield or the guard stepped in, or exploration was renewed. Empty if none ever did."""
    sources = {run: per_ahu(trace).signals["source"] for run, trace in having(runs, "source").items()}
    counts = {run: per_row(sources.get(run, np.full(len(trace.time), np.nan))) for run, trace in runs.items()}
    rows, plots = [], []
    for place, kind in enumerate(KINDS):
        for run in (run for run in sources if counts[run][:, place].any()):
            taken, when = sources[run] == kind, runs[run].time[counts[run][:, place] > 0]
            episodes = taken[0].sum() + (taken[1:] & ~taken[:-1]).sum()
            rows.append([run, _named(kind), taken.sum(), episodes, taken.any(0).sum(), *map(stamp, when[[0, -1]])])
        if any(x[:, place].any() for x in counts.values()):
            series = {run: envelope(runs[run].time, x[:, place], TREND_POINTS // 2) for run, x in counts.items()}
            plots.append(Plot(_named(kind), charts.trends(series, "AHUs").update_layout(height=200), wide=True))
    columns = ["Run", "Who commanded", "AHU-steps", "Episodes", "AHUs", "First, UTC", "Last, UTC"]
    note = "An episode is an unbroken run of steps at one AHU. The plots count the AHUs affected at each moment."
    return Section("Interventions", [note, Table(columns, rows, "", (0, 1)), *plots] if rows else [])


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
