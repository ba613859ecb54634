"""Results as tables, and as the objects that `--json` prints."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from coldaisle.cli.common import table

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

    from coldaisle.identify import Fit, Score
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


def kpi_table(title: str, runs: Mapping[str, "Kpis"]) -> "Table":
    rows = [
        [label, *(style.format(getattr(run, key)) for run in runs.values())] for key, (label, style) in KPI_ROWS.items()
    ]
    view = table(title, ["", *runs], rows)
    if any(run.energy_is_estimated for run in runs.values()):
        view.caption, view.caption_justify = "Energy is estimated from [costs].", "left"
    return view


def score_table(title: str, score: "Score", units: Mapping[str, str] = {}) -> "Table":
    rows = [
        [name, units.get(name, ""), steps, ours, score.no_change_rmse[name][steps]]
        for name, errors in score.rmse.items()
        for steps, ours in errors.items()
    ]
    return table(title, ["Signal", "Unit", "Steps ahead", "RMSE", '"No change"'], rows)


def fit_result(fit: "Fit") -> dict[str, Any]:
    verdict = {"usable_for_control": fit.model.is_floor and not fit.refusals, "refusals": fit.refusals}
    return fit.held_out._asdict() | verdict | {"stray_readings": fit.spikes}


def fit_views(fit: "Fit", units: Mapping[str, str]) -> list["RenderableType"]:
    notes = [f"Stray readings left out: {fit.spikes}."] if fit.spikes else []
    if fit.refusals:
        notes += ["Not good enough to control with:", *(f"  - {reason}" for reason in fit.refusals)]
    else:
        notes += ["The model passed its checks" + (" for control." if fit.model.is_floor else ".")]
    return [score_table("Model error on the last 30 %, held out", fit.held_out, units), *notes]
