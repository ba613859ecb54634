"""The paper's accounting, and the command that shows it."""

import numpy as np
import pytest
from floors import site

from coldaisle.bench.floor_paper import paper
from coldaisle.bench.floor_paper.experiments import MODELS, Runs, experiments
from coldaisle.bench.floor_paper.strata import column, stratify
from coldaisle.bench.yardsticks import comparison
from coldaisle.identify import Fit
from coldaisle.traces import Trace

FLOOR = site("[twin]\nspread = 0\n[costs]\npumping = 0.5")


def sample(held="cat", scale=1):
    """An AHU in each stratum, and two more in the last: one too warm, and one short of pressure."""
    row = {
        "cat": [25, 25.2, 24.8, 25, 25.3, 25],
        "dp": [5, 5, 5.9, 5, 5, 3.9],
        "ewt": [20.5, 21, 20, 21, 21, 21],
        "lat": [24.8, 25.3, 25, 25.3, 25.3, 25.3],
        "load": [100, 100, 120, 120, 120, 120],
        "fan_power": scale * np.arange(1, 7),
        "water_flow": [2 * scale] * 6,
    }
    row |= dict.fromkeys(("fan_command", "valve_command", "valve", "source"), np.zeros(6))
    return stratify(FLOOR, Trace(np.arange(2.0), {name: np.array([x, x], float) for name, x in row.items()}), held)


def test_only_steps_in_band_count_and_each_in_its_stratum():
    found = column([[sample(scale=2)]] * 2, [[sample()]] * 2)
    assert list(found["kw"].values()) == pytest.approx([4, 6, 8, 10, 7])
    assert list(found["shares"].values()) == pytest.approx(np.array([1, 1, 1, 1, 4]) / 6)
    assert found["cost"] == {"mean": 2, "within": 0}
    assert [x.sum() for x in found["histograms"].values()] == pytest.approx([1] * 4)
    assert 6 * sample("lat").shares == pytest.approx([1, 1, 0, 2, 4])


def test_the_published_strata_add_up_to_their_totals():
    for cost, shares in paper.PUBLISHED.values():
        assert sum(shares[:4]) == pytest.approx(shares[4], abs=0.004)
        assert np.average(cost[:4], weights=shares[:4]) == pytest.approx(cost[4], rel=0.01)


def test_only_the_explored_model_would_be_approved_and_a_warmer_aisle_is_what_saves():
    samples, fits = experiments(site("[scenario]\newt = 20.5"), seed=0, hours=1, history_hours=6)
    assert [bool(fits[name].refusals) for name in MODELS] == [False, True, True]
    pid, lat, cat = (samples[name] for name in ("pid", "lat", "exploration"))
    assert min(x.shares[-1] for x in (pid, lat, cat)) > 0.95
    assert lat.means["kw"] == pytest.approx(pid.means["kw"], rel=0.005)
    assert cat.means["cat"] > pid.means["cat"] + 0.1
    assert cat.means["kw"] < 0.99 * pid.means["kw"]


def test_the_command_reports_what_the_runs_give(cli, monkeypatch, tmp_path):
    """The runs themselves would take minutes, so they are stood in for."""

    def figures(cost):
        keys = ("total_cost", "hours", *comparison.SHOWN, *comparison.RISK_BUDGET)
        return dict.fromkeys(keys, np.ones(5)) | {"cost": np.full(5, cost), "in_band": np.full(5, 0.97)}

    for name in comparison.CONTENDERS:
        entry = comparison.Entry(figures({"economic": 98, "oracle": 96}.get(name, 100)), {})
        monkeypatch.setitem(comparison.CONTENDERS, name, lambda *_, entry=entry: entry)
    samples = dict.fromkeys(["pid", "lat", *MODELS, *(f"bare {name}" for name in MODELS)], sample())
    fits = {name: Fit(None, None, ["unstable: it grows"] * (name == "history")) for name in MODELS}
    monkeypatch.setattr(paper, "experiments", lambda *_, **__: Runs(samples, fits))
    monkeypatch.setattr(paper, "run_mpc", lambda *_, **__: figures(1))

    result = cli("reproduce", "floor-mpc", "--quick", "--json", "--report", "page.html")
    assert [result[key] for key in ("in_band", "saving", "oracle_saving")] == pytest.approx([0.97, 0.02, 0.04])
    for text in (cli("reproduce", "floor-mpc"), (tmp_path / "page.html").read_text(encoding="utf-8")):
        assert all(part in text for part in ("110.2 (85.8%)", "3.50 (66.7%)", "50 ± 0", "PID history: coldaisle would"))
    assert "already exists" in cli("reproduce", "floor-mpc", "--report", "page.html", status=2)
