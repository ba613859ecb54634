"""Exports and sensor logs from outside the project."""

import json
from datetime import datetime

import numpy as np
import pytest


def test_exports_give_their_expected_values(shared, load):
    for file, points in json.loads((shared / "exports/expected.json").read_text()).items():
        trace = load(shared / "exports" / file)
        assert len(trace.signals) == len(points)
        for key, values in points.items():
            (name,) = (name for name, source in trace.sources.items() if key in source)
            found = dict(zip(trace.time, trace.signals[name], strict=True))
            for stamp, value in values.items():
                expected = pytest.approx(np.nan if value is None else value, abs=1e-3, nan_ok=True)
                assert found[datetime.fromisoformat(stamp).timestamp()] == expected, (file, key, stamp)
    assert "--date-order" in load.refusal(shared / "exports/ambiguous_dates.csv")


@pytest.mark.parametrize(
    ("file", "rows", "signals", "source", "first", "held"),
    [
        ("tclab_steps.csv", 599, 6, "Temperature 1 (degC)", 20.83, 0),
        ("lbnl_ahu.csv", 21600, 18, "AHU: Supply Air Temperature", 75.92, 0),
        ("openfdd_ahu7.csv", 10213, 20, "SA Static Press (inH₂O)", 6.694, 8),
        ("openfdd_s7", 8643, 8, "S-7_CLG-O", 1, 0),
        ("free_cooling_room_day.csv", 263, 15, "Cluster (kW)", 24.1, 0),
        ("frontier_day_load.csv", 5761, 26, "power[1]", 1013384.988, 0),
        ("california_prices_2023.csv", 8760, 1, "Price (USD/MWh)", 114.945, 0),
        ("azure_llm_requests.csv", 19366, 2, "ContextTokens", 374, 2),
    ],
)
def test_logs_import(shared, load, file, rows, signals, source, first, held):
    trace = load(shared / "data" / file)
    assert (len(trace.time), len(trace.signals)) == (rows, signals)
    assert trace.signals[trace.find(source)][0] == pytest.approx(first, abs=1e-3)
    assert sum(point.change_of_value for point in load.report.points) == held


def test_the_harder_exports(shared, load):
    def harder(name, **options):
        trace = load(shared / "exports/harder" / name, **options)
        return [f"{stamp}" for stamp in trace.time.astype("datetime64[s]")], list(trace.signals.values())

    assert np.isfinite(harder("monthly")[1]).sum(axis=1).tolist() == [6] * 6
    assert np.isfinite(harder("staggered_nulls.csv", period=10)[1][1]).sum() >= 27
    stamps, (status,) = harder("heartbeat_status.csv", period=900)
    assert (np.isfinite(status).sum(), status[stamps.index("2024-06-01T02:00:00")]) == (28, 0)
    np.testing.assert_allclose(harder("zip_times.xlsx")[1], [[7, 7.1, 7.2, 7.3]])
    stamps, _ = harder("swapped_dates.xlsx")
    assert (len(stamps), stamps[0], stamps[-1]) == (20, "2024-04-10T00:00:00", "2024-04-14T18:00:00")
    stamps, signals = harder("logger_units.csv")
    assert stamps[0] == "2024-06-20T17:00:00"
    np.testing.assert_allclose(signals, [[20, 21, 22, 23], [0.415, 0.42, 0.425, 0.43]])
    np.testing.assert_allclose(harder("annotated.csv")[1], [[22.1, 22.2, 22.3], [23.1, 23.2, 23.3]])
    stamps, _ = harder("no_year.csv", year=2024)
    assert (len(stamps), stamps[2]) == (5, "2024-03-15T00:00:00")
    assert "--year" in load.refusal(shared / "exports/harder/no_year.csv")
