"""Results as tables, and as the objects that `--json` prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from coldaisle.cli.common import table

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from coldaisle.identify import Fit
    from coldaisle.traces.kpis import Kpis

KPI_ROWS = {
    "in_band": ("In band, after 20 minutes", "{:.1%}"),
    "mean_cat": ("Mean CAT, °C", "{:.2f}"),
    "max_cat": ("Hottest CAT, °C", "{:.2f}"),
    "min_dp": ("Lowest DP, Pa", "{:.1f}"),
    "kelvin_hours_over_limit": ("Over the limit, K h", "{:.3f}"),
    "fan_kwh": ("Fans, kWh", "{:,.1f}"),
    "pump_kwh": ("Pumping, kWh", "{:,.1f}"),
    "cost": ("Cost", "{:,.2f}"),
    "fan_travel": ("Fan travel, strokes/h", "{:.2f}"),
    "valve_travel": ("Valve travel, strokes/h", "{:.2f}"),
    "fallback_share": ("Overruled or out of service", "{:.1%}"),
}
ERROR_COLUMNS = {
    "uncalibrated_rmse": "Before",
    "rmse": "RMSE",
    "corrected_rmse": "Corrected",
    "arx_rmse": "ARX",
    "no_change_rmse": '"No change"',
}


def kpi_table(title: str, runs: Mapping[str, "Kpis"]) -> "Table":
    rows = [
        [label, *(style.format(getattr(run, key)) for run in runs.values())] for key, (label, style) in KPI_ROWS.items()
    ]
    view = table(title, ["", *runs], rows)
    if any(run.energy_is_estimated for run in runs.values()):
        view.caption, view.caption_justify = "Energy is estimated from [costs].", "left"
    return view


def error_table(title: str, errors: Mapping[str, Any], units: Mapping[str, str]) -> "Table":
    """`errors` are by kind (the keys of `ERROR_COLUMNS`), then signal, then steps ahead."""
    kinds = [kind for kind in ERROR_COLUMNS if kind in errors]
    rows = [
        [name, units.get(name, ""), steps, *(errors[kind][name][steps] for kind in kinds)]
        for name, ahead in errors.get("rmse", {}).items()
        for steps in ahead
    ]
    return table(title, ["Signal", "Unit", "Steps", *(ERROR_COLUMNS[kind] for kind in kinds)], rows)


def fit_result(fit: "Fit") -> dict[str, Any]:
    verdict = {"usable_for_control": fit.model.is_floor and not fit.refusals, "refusals": fit.refusals}
    return fit.held_out._asdict() | verdict | {"stray_readings": fit.spikes}


def fit_views(fit: "Fit", units: Mapping[str, str]) -> list["RenderableType"]:
    notes = [f"Stray readings left out: {fit.spikes}."] if fit.spikes else []
    if fit.refusals:
        notes += ["Not good enough to control with:", *(f"  - {reason}" for reason in fit.refusals)]
    else:
        notes += ["The model passed its checks" + (" for control." if fit.model.is_floor else ".")]
    return [error_table("Model error on the last 30 %, held out", fit.held_out._asdict(), units), *notes]
