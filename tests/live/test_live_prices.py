from datetime import UTC, datetime, timedelta

import pytest
from hall import WRITE, serving

from coldaisle import hil
from coldaisle.traces import read_trace
from coldaisle.traces.kpis import kpis


def test_a_run_outlasts_its_price_file_and_its_trace(tmp_path):
    rows = (f"{(datetime.now(UTC) + timedelta(hours=n)).isoformat()},0.25" for n in range(-2, 24))
    (tmp_path / "p.csv").write_text("\n".join(["time,price", *rows]))
    text = 'simulated = true\n[layout]\naisles = 3\n[forecast]\n[costs]\nelectricity = {file = "p.csv"}'
    site = hil.parse_site(text, folder=tmp_path)

    def lose(step):
        if step.progress < 0.1:
            (tmp_path / "p.csv").unlink(missing_ok=True)
            (tmp_path / "run.h5").unlink()

    with serving(site) as hall:
        outcome = hil.run(hall.site, "pid", 0.5, tmp_path / "run.h5", WRITE, watch=lose)
    trace = read_trace(tmp_path / "run.h5")
    assert len(trace.time) == 60
    assert {"prices", "trace", "end"} <= {event.kind for event in trace.events}
    assert outcome.kpis.cost == pytest.approx(0.25 * outcome.kpis.energy_kwh)
    assert kpis(trace, site.targets, site.costs).cost == pytest.approx(outcome.kpis.cost)
