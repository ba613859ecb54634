"""The KPIs of an hour whose figures can be worked out by hand."""

import numpy as np
import pytest

from coldaisle.traces import Trace
from coldaisle.traces.kpis import Costs, Tally, Targets, kpis

COSTS = Costs(electricity=(0.1, 0.3) * 24, carbon=0.5, pumping=0.5)  # dearer in the second half of each hour


def hour(period):
    """Zone 1 stays on target while zone 2 warms from 25 to 29 °C. The fans take 10 kW, but 30 in the third quarter."""
    seconds = np.arange(0, 3600, period, dtype=float)
    ones = np.ones((len(seconds), 2))
    signals = {
        "cat": 25 + np.outer(seconds / 900, [0, 1]),
        "dp": 5 * ones,
        "load": 100 * ones,
        "fan_power": np.where((seconds >= 1800) & (seconds < 2700), 15, 5)[:, None] * ones,
        "water_flow": 2 * ones,
        "fan_command": np.where(seconds < 1800, 0.5, 0.8)[:, None] * ones,
        "valve_command": 0.5 * ones,
        "solve_seconds": np.full(len(seconds), 0.002),
    }
    return Trace(1.8e9 + seconds, signals)


@pytest.mark.parametrize("period", [1, 10, 36, 60])
def test_the_figures_are_as_defined_at_any_control_step(period):
    found = kpis(hour(period), Targets(), COSTS)._asdict()
    exact = {"hours": 1, "fan_kwh": 15, "pump_kwh": 2, "it_kwh": 200, "carbon_kg": 8.5, "peak_kw": 32, "in_band": 0.5}
    exact |= {"cost": 0.6 + 3.3, "total_cost": 43.9, "seconds_to_breach": 1800, "fan_travel": 0.3, "valve_travel": 0}
    exact |= {"controller_seconds": 0.002}
    assert {name: found[name] for name in exact} == pytest.approx(exact)
    areas = {"over_limit": 0.5, "out_of_band": 3.75**2 / 8}
    for name, area in areas.items():
        assert found[f"worst_kelvin_hours_{name}"] == pytest.approx(area, abs=period / 1500)
        assert found[f"kelvin_hours_{name}"] == pytest.approx(found[f"worst_kelvin_hours_{name}"] / 2)


@pytest.mark.parametrize("rows", [1, 7])
def test_it_does_not_matter_how_the_rows_arrive(rows):
    trace, tally = hour(70), Tally(Targets(), COSTS, 70)  # so that rows straddle the quarters and the breach
    for start in range(0, len(trace.time), rows):
        part = trace.rows(slice(start, start + rows))
        tally.add(part.time, part.signals)
    assert tally.result() == pytest.approx(kpis(trace, Targets(), COSTS), nan_ok=True)
    assert tally.result().seconds_to_breach == pytest.approx(1800)


def test_a_short_safe_run_has_no_breach_and_its_mean_for_a_peak():
    found = kpis(hour(30).rows(slice(10)), Targets(), COSTS)
    assert (found.seconds_to_breach, found.peak_kw) == (np.inf, pytest.approx(12))
